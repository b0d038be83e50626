"""Labelling new images with a finished run."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from tfuda.errors import InputError
from tfuda.files import check_writable
from tfuda.inference.opened_run import OpenedRun, location_of, new_images
from tfuda.run.folder import RunFolder
from tfuda.run.tables import PREDICTIONS_HEADER, write_predictions


@dataclasses.dataclass(frozen=True)
class Predicted:
    """An entry for each readable image, in the order in which the images were given.

    Attributes:
        labels: The names of the `classes`, which are the outputs' numbers.
        probabilities: `(images, classes)`.
    """

    paths: list[str]
    labels: list[str]
    classes: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)


def predict(
    run: OpenedRun,
    images: Any,
    output: str | os.PathLike | None = None,
    data_dir: str | os.PathLike | None = None,
    skip_bad_images: bool = False,
    all_probabilities: bool = True,
) -> Predicted:
    """`output` gets a table like the run's `predictions.csv`.

    Args:
        all_probabilities: Off, only the first images' are kept, which bounds the memory.
    """
    location, path = location_of(images, data_dir), Path(output).expanduser() if output else None
    if path:
        check_output(path, run.folder, location if isinstance(location, str) else "")
        check_writable("output", path.parent)
    folder = os.fspath(data_dir) if data_dir else None
    with new_images(location, folder, run.value_range) as (listing, cache):
        found = run.load(listing, cache, skip_bad_images)
        found = found.where(np.argsort(found.indices))
        outcome = run.classify(found, all_probabilities=all_probabilities)
    paths = [listing.paths[index] for index in found.indices]
    if path:
        write_predictions(path, paths, run.class_names, outcome)
    labels = [run.class_names[number] for number in outcome.classes]
    return Predicted(paths, labels, outcome.classes, outcome.confidence, outcome.probabilities)


def check_output(path: Path, folder: RunFolder, images: str) -> None:
    """An earlier table of predictions may be replaced, but nothing else."""
    if not path.exists():
        return
    if path.is_file() and path.resolve() not in (
        folder.predictions.resolve(),
        Path(images).resolve(),
    ):
        with path.open("rb") as file:
            if file.readline(100).strip() in (b"", ",".join(PREDICTIONS_HEADER).encode()):
                return
    raise InputError(f"--output={path} would write over something else. Name a new .csv file.")
