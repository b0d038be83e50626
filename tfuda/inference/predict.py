"""Labelling new images with a finished run."""

import tempfile
from pathlib import Path

import numpy as np

from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.data.readers.find import find_images, locate
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import load_images
from tfuda.errors import InputError
from tfuda.fitting.outcomes import classify
from tfuda.fitting.task import report_bad_images
from tfuda.run.folder import RunFolder
from tfuda.run.tables import PREDICTIONS_HEADER, write_predictions


def predict(
    run: str, images: str, output: str, data_dir: str | None = None, skip_bad_images: bool = False
) -> int:
    """Writes a table like the run's `predictions.csv`, and returns how many rows it has."""
    folder = RunFolder(run)
    class_names = folder.read_metrics()["class_names"]
    location, path = locate(images, data_dir), Path(output).expanduser()
    _check_output(path, folder, location)
    classifier = folder.read_classifier(class_names)
    with tempfile.TemporaryDirectory() as scratch:
        # These images are seen once, so they stream instead of filling the cache.
        cache = Cache(Path(scratch), image_limit=0)
        listing = find_images(location, data_dir, cache)
        found = load_images(listing, classifier.resize_to, cache, "images")
        report_bad_images(found.problems, skip_bad_images)
        if not found:
            raise InputError(f"None of the images in {location} can be read.")
        function = compiled(classifier.model)
        outcome = classify(
            lambda images: (np.zeros((len(images), 0)), function(images)),
            [found.read],
            np.arange(len(found)),
            inference_batch_size(classifier.resize_to),
            "Classifying",
        )
    write_predictions(path, [listing.paths[i] for i in found.indices], class_names, outcome)
    return len(found)


def _check_output(path: Path, folder: RunFolder, images: str) -> None:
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
