"""The CSV files that runs write."""

import csv
import io
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfuda.data.readers.answers import ANSWERS_HEADER
from tfuda.data.readers.manifests import as_spreadsheet_text
from tfuda.evaluation.representatives import representatives
from tfuda.files import staged
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.outcomes import Outcome
from tfuda.fitting.task import Task
from tfuda.teachers import PseudoLabels

logger = logging.getLogger(__name__)

PREDICTIONS_HEADER = ("path", "label", "confidence")
_TO_LABEL_SIZE = 200

Rows = Iterable[Sequence[object]]


def write_table(path: Path, header: Sequence[str], rows: Rows) -> None:
    """Numbers are written as numbers, None as an empty cell, and text so that it stays text."""
    with staged(path) as partial:
        partial.write_bytes(_encoded(header, rows))


def write_predictions(
    path: Path,
    image_paths: Sequence[str],
    class_names: Sequence[str],
    outcome: Outcome,
    more_columns: Mapping[str, Sequence[str]] | None = None,
    left_out: np.ndarray | None = None,
) -> None:
    def natural(index: int) -> tuple[str, int]:
        # Rows of an array, `digits.npz#12`, go by their numbers.
        name, _, row = image_paths[index].rpartition("#")
        return (name, int(row)) if row.isdecimal() else (image_paths[index], 0)

    more = more_columns or {}
    rows = (
        (
            image_paths[i],
            class_names[outcome.classes[i]],
            f"{outcome.confidence[i]:.6f}",
            *(column[i] for column in more.values()),
        )
        for i in sorted(range(len(image_paths)), key=natural)
        if left_out is None or not left_out[i]
    )
    write_table(path, (*PREDICTIONS_HEADER, *more), rows)


def run_columns(task: Task, pseudo_labels: PseudoLabels | None) -> dict[str, Sequence[str]]:
    """What a run adds to its predictions. The teacher labels only the target's sample."""
    split, names = task.split, np.full(len(task.target), "", object)
    if pseudo_labels:
        classes = pseudo_labels.classes[split.rows_of(split.sample)]
        names[split.sample] = np.array(task.class_names, object)[classes]
    held_out = ["true" if each else "false" for each in split.held_out]
    return {"held_out": held_out, "teacher_label": names.tolist()}


def write_to_label(path: Path, inputs: Inputs, image_paths: Sequence[str]) -> np.ndarray:
    """Returns the positions that it asks for. The labels that the run was given follow them."""
    labels, names = inputs.task.target_labels, inputs.task.class_names
    split = inputs.task.split
    # A held-out image's label would teach nothing.
    rows_seen = np.flatnonzero(~split.distinct_held_out)
    is_labelled = split.of_groups(labels)[rows_seen] >= 0
    best = representatives(inputs.distinct_features()[rows_seen], is_labelled, _TO_LABEL_SIZE)
    best = split.distinct_positions[rows_seen[best]]
    rows = [(image_paths[position], "") for position in best]
    is_own = (labels >= 0) & ~inputs.task.is_earlier
    rows += [(image_paths[i], names[labels[i]]) for i in np.flatnonzero(is_own).tolist()]
    _write_form(path, ANSWERS_HEADER, rows)
    return best


def write_spot_check(path: Path, images: list[dict[str, str]]) -> None:
    header = ("number", "path", "baseline", "adapted", "true_class")
    rows = [
        (number, image["path"], image["baseline"], image["adapted"], "")
        for number, image in enumerate(images, start=1)
    ]
    _write_form(path, header, rows)


def _write_form(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """An earlier file that differs may hold the user's answers, so it is kept under a new name."""
    if path.exists() and path.read_bytes() != _encoded(header, rows):
        names = (path.with_stem(f"{path.stem}_earlier_{n}") for n in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        logger.warning(f"The earlier {path.name} is now {kept}.")
    write_table(path, header, rows)


def _encoded(header: Sequence[str], rows: Rows) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    writer.writerows((as_spreadsheet_text(c) if isinstance(c, str) else c for c in r) for r in rows)
    return text.getvalue().encode("utf-8", "backslashreplace")
