"""One run, from settings to a finished folder and an exported model."""

import contextlib
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfuda.errors import InputError, first_line
from tfuda.experiment import inference, scoring, spot_check
from tfuda.experiment.diagnostics import write_diagnostics
from tfuda.experiment.domains import TargetKey, describe, find_domains, load_domains
from tfuda.experiment.folder import RunFolder, write_json, write_table
from tfuda.experiment.predict import write_predictions
from tfuda.experiment.protocols import apply_protocols
from tfuda.experiment.resolve import complete, resolve
from tfuda.experiment.selection import train_baseline, train_model
from tfuda.experiment.settings import Settings
from tfuda.experiment.trainer import Trainer
from tfuda.export.export import export_saved_model
from tfuda.files import check_writable, staged
from tfuda.training.devices import Devices
from tfuda.types import DOMAINS

logger = logging.getLogger(__name__)


def train(**settings: Any) -> dict[str, Any]:
    """Runs `tfuda train` from Python, with the flags' names as keywords.

    Returns:
        The contents of `metrics.json`, with the run's folder as `"output_dir"` and its
        SavedModel's as `"saved_model"`. On workers other than the chief, nothing.

    Raises:
        ValueError: If the settings or the files are at fault; the message says how.
    """
    return run(resolve(settings))


def run(settings: Settings) -> dict[str, Any]:
    timings: dict[str, float] = {}
    # A cluster must be joined before TensorFlow runs its first operation.
    devices = Devices(settings.strategy)
    listings = find_domains(settings)
    backbone = settings.load_backbone()
    settings = complete(settings, backbone.image_size, devices.replicas)
    folder = RunFolder(settings.output_dir)
    with contextlib.ExitStack() as stack:
        with _on_all_or_none(devices):
            if devices.is_chief:
                folder.check_settings(settings)
                check_writable("output_dir", folder.path)
                check_writable("export_dir", Path(settings.export_dir))
            with _timed(timings, "images"):
                domains, key = apply_protocols(settings, *load_domains(settings, *listings))
            describe(domains, settings.batch_size)
            trainer = Trainer(settings, backbone, domains, devices, folder)
            fingerprints = trainer.fingerprints
            if devices.is_chief:
                stack.enter_context(folder.locked())
                folder.check_settings(settings)
                folder.check_contents(fingerprints)
        _check_workers_agree(devices, settings, fingerprints)

        if devices.count(devices.is_chief and folder.is_finished):
            logger.info(f"The run in {folder.path} is already finished.")
        else:
            identity = folder.begin(settings, fingerprints) if devices.is_chief else {}
            _train_and_write(trainer, key, identity, timings)
        result = _hand_over(folder, settings) if devices.is_chief else {}
    # A worker that left early would take the cluster down under the chief.
    devices.count(True)
    return result


def _train_and_write(
    trainer: Trainer, key: TargetKey, identity: dict[str, Any], timings: dict[str, float]
) -> None:
    settings, folder, domains = trainer.settings, trainer.folder, trainer.domains
    if settings.freeze_backbone:
        with _timed(timings, "features"):
            for domain in DOMAINS:
                trainer.features(domain)
    with _timed(timings, "training"):
        selection = train_model(trainer)
    model = selection.model
    if trainer.devices.is_chief:
        with staged(folder.model) as partial:
            inference.final_classifier(model.trained, trainer.backbone).save(partial)
    with _timed(timings, "baseline"):
        baseline = train_baseline(selection, trainer)
    if not trainer.devices.is_chief:
        return

    with _timed(timings, "evaluation"):
        target = model.outcomes.target
        write_predictions(
            folder.predictions, key.paths, domains.class_names, target.classes, target.confidence
        )
        skipped = sorted((domains.source.problems | domains.target.problems).items())
        if skipped:
            write_table(folder.skipped, ("path", "reason"), skipped)
        drawn = spot_check.draw(target.classes, baseline.outcomes.target.classes, settings.seed)
        write_diagnostics(folder.diagnostics, model, baseline, key, drawn)
        scores = scoring.score(selection, baseline, key, drawn)
        spot_check.write_spot_check(folder.spot_check, scores["spot_check"])
    with _timed(timings, "export"):
        version = export_saved_model(folder.read_model(), settings.export_dir, domains.class_names)
    details = {
        "skipped_images": [path for path, _ in skipped],
        "saved_model": os.path.abspath(version),
        "timings": timings,
        "versions": scoring.library_versions(),
    }
    write_json(folder.metrics, model.headline | scores | details | identity)


def _hand_over(folder: RunFolder, settings: Settings) -> dict[str, Any]:
    """Adds what a finished run lacks: its report, and a model in the export folder."""
    metrics = folder.read_metrics()
    export_dir, exported = Path(settings.export_dir), Path(metrics["saved_model"])
    saved_model = export_dir / exported.name
    if not (exported.exists() and exported.parent.resolve() == export_dir.resolve()):
        saved_model = export_saved_model(folder.read_model(), export_dir, metrics["class_names"])
    if not folder.report.exists():
        try:
            from tfuda.report.page import write_report

            write_report(metrics, folder.diagnostics, folder.report)
        except Exception as error:
            logger.warning(
                f"The report could not be drawn ({first_line(error)}). The model is safe, and the "
                "same command tries the report again."
            )
    return metrics | {"output_dir": str(folder.path), "saved_model": str(saved_model)}


@contextlib.contextmanager
def _on_all_or_none(devices: Devices) -> Iterator[None]:
    """Stops every worker where one refuses, which the others would otherwise wait for."""
    try:
        yield
    except (InputError, OSError):
        devices.count(True)
        raise
    if devices.count(False):
        raise InputError("Another worker refused to start; its output says why.")


def _check_workers_agree(
    devices: Devices, settings: Settings, fingerprints: dict[str, str]
) -> None:
    portable = {k: v for k, v in settings.identity().items() if not os.path.isabs(str(v))}
    digest = hashlib.sha256(json.dumps([portable, fingerprints]).encode()).hexdigest()
    mine = int(digest[:15], 16)
    if devices.count(devices.from_chief(mine) != mine):
        raise InputError("The workers have different settings, images or weights. Make them equal.")


@contextlib.contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings[f"{name}_seconds"] = round(time.perf_counter() - start, 2)
