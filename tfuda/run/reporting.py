"""`pictures.json` and `verification.json`, and drawing a finished run's report from its files."""

import dataclasses
import datetime
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfuda.config.resolve import resolve_leniently
from tfuda.config.settings import Settings
from tfuda.errors import InputError, first_line
from tfuda.evaluation.measurement import run_figures
from tfuda.evaluation.reliability import covers_all
from tfuda.fitting.task import AnswerKey, Task
from tfuda.report import run_page
from tfuda.report.album import (
    Album,
    blind_positions,
    class_examples,
    clearest_of_each_class,
    picture,
    short_paths,
)
from tfuda.report.commands import RunCommands
from tfuda.report.figures import Arrays
from tfuda.report.mistakes import Predictions, shown_positions
from tfuda.run.diagnostics import read_diagnostics
from tfuda.run.folder import RunFolder, read_json, write_json
from tfuda.run.identity import images_digest
from tfuda.run.loader import Loader
from tfuda.run.protocols import apply_protocols

logger = logging.getLogger(__name__)

_VERIFICATION = "verification.json"


def draw_report(folder: RunFolder, metrics: dict[str, Any] | None = None) -> None:
    """`metrics` are those of a run that is about to finish."""
    metrics = metrics or read_whole_run(folder)
    metrics, arrays = _with_figures(metrics, read_diagnostics(folder))
    data_dir = folder.read_data_dir()
    album = read_album(folder) or _album_of_release_1(metrics, arrays, data_dir)
    if "date" in metrics:
        date = datetime.date.fromisoformat(metrics["date"])
    else:
        date = datetime.date.fromtimestamp(folder.metrics.stat().st_mtime)
    commands = RunCommands(Path(os.path.abspath(folder.path)), metrics, data_dir)
    verification = _read_verification(folder, metrics)
    run_page.write_report(folder.report, commands, arrays, album, date, verification)


def read_whole_run(folder: RunFolder) -> dict[str, Any]:
    """The metrics, of a folder that has a report and a spot check of its own."""
    if (metrics := folder.read_metrics()).get("is_runner_up"):
        raise InputError(
            f"{folder.path} holds only a run's runner-up. Pass --run={folder.path.parent}."
        )
    return metrics


def write_verification(folder: RunFolder, metrics: dict[str, Any], record: dict[str, Any]) -> Path:
    write_json(path := folder.path / _VERIFICATION, record | {"spot_check": _digest(metrics)})
    return path


def _read_verification(folder: RunFolder, metrics: dict[str, Any]) -> dict[str, Any] | None:
    """None also if the run was finished again since, with another spot check."""
    if not (path := folder.path / _VERIFICATION).exists():
        return None
    advice = "Delete it, or run tfuda verify again."
    record = read_json(path, ("spot_check", "held_out", "adapted", "worse", "date"), advice)
    return record if record["spot_check"] == _digest(metrics) else None


def _digest(metrics: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(metrics.get("spot_check")).encode()).hexdigest()


def _with_figures(metrics: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The releases stored no intervals, held nothing out, and scored a partly labelled target."""
    if "measured" in metrics:
        return metrics, arrays
    p = run_page.predictions_of(metrics, arrays)
    count, labels = len(p.labels), p.labels
    is_scored = np.arange(count - metrics.get("labelled_images", 0)) < metrics["scored_images"]
    if is_scored.any() and not (covers_all(is_scored) or metrics["unknown_target_classes"]):
        partial = {"images": metrics["scored_images"], "right": int(np.sum(p.classes == labels))}
        metrics, labels = _without_accuracies(metrics), np.full(count, -1)
        metrics |= {"partial_labels": partial, "verdict": None}
    groups, held_out = np.arange(count), np.zeros(count, bool)
    figures = run_figures(
        p.class_names, p.classes, p.other, labels, groups, held_out, p.unknown_class
    )
    return metrics | figures, {**arrays, "target_labels": labels}


def _without_accuracies(record: dict[str, Any]) -> dict[str, Any]:
    blank = dict.fromkeys(("target_accuracy", "mean_class_accuracy", "ten_crop_accuracy", "lambda"))
    return record | blank | {"baseline": record["baseline"] | blank}


def read_album(folder: RunFolder) -> Album | None:
    if not folder.pictures.exists():
        return None
    parts = tuple(field.name for field in dataclasses.fields(Album))
    return Album.from_json(read_json(folder.pictures, parts, folder.repair))


def album_of(
    loader: Loader,
    settings: Settings,
    task: Task,
    key: AnswerKey,
    p: Predictions,
    sheets: Mapping[str, np.ndarray],
    held_out: np.ndarray,
) -> Album:
    source, target = loader.listings(settings)
    names = short_paths(key.paths)
    # The images are in the order of their hashes, so the first of each kind are a random sample.
    unlabelled = np.flatnonzero(task.target_labels < 0)
    sheets = {**sheets, "sample": unlabelled[np.argsort(~held_out[unlabelled], kind="stable")]}
    if p.labels.max() >= 0:
        sheets = {}
    shown = shown_positions(p, blind_positions(sheets))
    album = Album.of_target(lambda i: target.content(task.target.indices[i]), names, sheets, shown)
    labelled = target if settings.labelled_share or source is None else source
    is_own = (task.target_labels >= 0) & ~task.is_earlier
    clearest = clearest_of_each_class(task.source.read, task.source_labels)
    return dataclasses.replace(
        album,
        examples=class_examples(lambda i: labelled.content(task.source.indices[i]), clearest),
        given=[(names[i], task.class_names[task.target_labels[i]]) for i in np.flatnonzero(is_own)],
    )


def _album_of_release_1(metrics: dict[str, Any], arrays: Arrays, data_dir: str | None) -> Album:
    """It kept only a few thumbnails, so the images are read again if they are as they were."""
    spot_check = arrays.get("spot_check_positions", np.zeros(0, int))
    try:
        stored = {"data_dir": data_dir} | metrics["settings"]
        settings, loader = resolve_leniently(stored | {"skip_bad_images": True}), Loader()
        task, key = apply_protocols(settings, *loader.task(settings))
        if images_digest(task.target) != metrics["fingerprints"].get("target's images"):
            raise InputError("The target's images have changed since the run.")
        if task.class_names != metrics["class_names"]:
            raise InputError("The source's classes have changed since the run.")
        p = run_page.predictions_of(metrics, arrays)
        held_out = np.zeros(len(task.target), bool)
        return album_of(loader, settings, task, key, p, {"spot_check": spot_check}, held_out)
    except InputError as error:
        logger.warning(f"{first_line(error)} The report has only the run's own thumbnails.")
    album = Album(sheets={"spot_check": spot_check.tolist()})
    for kind in ("doubtful", "spot_check"):
        parts = (arrays.get(f"{kind}_{part}", ()) for part in ("positions", "names", "thumbnails"))
        for position, name, pixels in zip(*parts, strict=True):
            album.target[int(position)], album.names[int(position)] = picture(pixels), str(name)
    return album
