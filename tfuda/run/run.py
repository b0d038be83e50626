"""One run, from settings to a finished folder and an exported model."""

import contextlib
import datetime
import logging
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tfuda.config.settings import Settings
from tfuda.data.readers.listing import Listing
from tfuda.errors import InputError, first_line
from tfuda.files import check_writable
from tfuda.fitting.calibrate import calibrate
from tfuda.fitting.stages import baseline_of
from tfuda.fitting.task import describe
from tfuda.report.run_page import predictions_of
from tfuda.run import scoring
from tfuda.run.diagnostics import write_diagnostics
from tfuda.run.earlier_labels import write_earlier_labels
from tfuda.run.folder import RunFolder, write_json
from tfuda.run.identity import portable_digest
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.publish import publish
from tfuda.run.reference import write_reference
from tfuda.run.reporting import album_of, draw_report
from tfuda.run.runner_up import write_runner_up
from tfuda.run.spot_check import spot_check_of
from tfuda.run.stored_classifier import write_classifier, write_value_ranges
from tfuda.run.tables import (
    run_columns,
    write_predictions,
    write_spot_check,
    write_table,
    write_to_label,
)
from tfuda.shell import command
from tfuda.training.devices import Devices
from tfuda.types import DOMAINS

logger = logging.getLogger(__name__)


def run(settings: Settings, in_memory: Mapping[str, Listing] | None = None) -> dict[str, Any]:
    timings: dict[str, float] = {}
    output_dir = settings.output_dir
    job = Job(settings, Loader(in_memory), lambda name: RunFolder(output_dir or Path("runs", name)))
    devices, folder = job.devices, job.folder
    devices.announce()
    with contextlib.ExitStack() as stack:
        with _fail_on_every_worker(devices):
            if devices.is_chief:
                job.check_folder()
                check_writable("output_dir", folder.path)
                check_writable(
                    "export_dir", Path(settings.export_dir or "saved_models").expanduser()
                )
            with _timed(timings, "images"):
                job.load()
            describe(job.inputs.task, job.settings.batch_size)
            if devices.is_chief and not folder.is_finished:
                job.teacher()
            if devices.is_chief:
                stack.enter_context(folder.locked())
                job.check_folder()
        mine = portable_digest(job.settings, job.hashes)
        if devices.count(devices.from_chief(mine) != mine):
            raise InputError("The workers differ in settings, images or weights. Make them equal.")

        if devices.count(devices.is_chief and folder.is_finished):
            logger.info(f"The run in {folder.path} is already finished.")
        else:
            _train_and_write(job, timings)
        result = _with_report_and_export(job) if devices.is_chief else {}
    # A worker that left early would take the cluster down under the chief.
    devices.count(True)
    return result


def _train_and_write(job: Job, timings: dict[str, float]) -> None:
    settings, folder, task, key = job.settings, job.folder, job.inputs.task, job.key
    if (first := job.plan.stages[0].recipe).freeze_backbone:
        with _timed(timings, "features"):
            for domain in filter(task.images, DOMAINS):
                job.inputs.reader(first, domain)
    with _timed(timings, "training"):
        choice = job.train()
    model = choice.model
    if job.devices.is_chief:
        calibration = calibrate(model, choice.pseudo_labels)
        classifier = model.classifier(settings.resize_to)
        for_source = model.classifier(settings.resize_to, "source")
        write_classifier(folder, classifier, for_source, task.resize)
        write_value_ranges(folder, job.loader.value_ranges(settings))
    with _timed(timings, "baseline"):
        baseline = baseline_of(choice, job.plan, job.inputs, job.fit_options())
    if not job.devices.is_chief:
        return

    with _timed(timings, "evaluation"):
        columns = run_columns(task, choice.pseudo_labels)
        write_predictions(
            folder.predictions, key.paths, task.class_names, model.target, columns, task.is_earlier
        )
        write_earlier_labels(folder, task, job.loader.listings(settings)[1], settings.resize_to)
        skipped = sorted((task.source.problems | task.target.problems).items())
        if skipped:
            write_table(folder.skipped, ("path", "reason"), skipped)
        # Where the baseline was kept, the question is whether it should have been.
        challenger = choice.runner_up if model is baseline and job.plan.baseline else None
        spot_check = spot_check_of(challenger or model, baseline, key.paths, settings.seed)
        arrays = write_diagnostics(folder.diagnostics, model, baseline, key)
        metrics = model.headline | scoring.score(choice, job.plan, baseline, key, settings.ten_crop)
        metrics |= {"calibration": calibration} | spot_check.record
        write_spot_check(folder.spot_check, metrics["spot_check"])
        metrics |= job.identity | {
            "date": datetime.date.today().isoformat(),
            "skipped_images": [path for path, _ in skipped],
            "versions": scoring.library_versions(),
        }

    if choice.runner_up:
        with _timed(timings, "runner_up"):
            write_runner_up(job, choice, choice.runner_up)

    def write_for_people() -> None:
        write_reference(folder.reference, model, job.earlier_reference)
        to_label = write_to_label(folder.to_label, job.inputs, key.paths)
        sheets = {"spot_check": spot_check.positions, "to_label": to_label}
        predictions = predictions_of(metrics, arrays)
        album = album_of(job.loader, settings, task, key, predictions, sheets, task.split.held_out)
        write_json(folder.pictures, vars(album))
        folder.report.unlink(missing_ok=True)
        # A failure shows when the finished run tries again.
        with contextlib.suppress(Exception):
            draw_report(folder, metrics)

    # Exporting keeps only one core busy.
    with _timed(timings, "export"), ThreadPoolExecutor(1) as pool:
        written = pool.submit(write_for_people)
        version = publish(folder, metrics, settings.export_dir, classifier)
        written.result()
    write_json(folder.metrics, metrics | {"saved_model": version, "timings": timings})


def _with_report_and_export(job: Job) -> dict[str, Any]:
    """Adds what a finished run lacks, and returns its result."""
    folder = job.folder
    metrics = folder.read_metrics()
    folder.check_model_is_whole()
    saved_model = publish(folder, metrics, job.settings.export_dir)
    if not folder.report.exists():
        try:
            draw_report(folder)
        except Exception as error:
            logger.warning(
                f"The report could not be drawn ({first_line(error)}). The model is safe, and "
                f"`{command('report', run=folder.path)}` tries again."
            )
    return metrics | {"output_dir": str(folder.path), "saved_model": saved_model}


@contextlib.contextmanager
def _fail_on_every_worker(devices: Devices) -> Iterator[None]:
    """Stops every worker where one refuses, which the others would otherwise wait for."""
    try:
        yield
    except (InputError, OSError):
        devices.count(True)
        raise
    if devices.count(False):
        raise InputError("Another worker refused to start; its output says why.")


@contextlib.contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings[f"{name}_seconds"] = round(time.perf_counter() - start, 2)
