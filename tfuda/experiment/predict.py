"""Labelling new images with a finished run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.data.readers.find import find_images, locate
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import load_images
from tfuda.errors import InputError
from tfuda.experiment.domains import report_bad_images
from tfuda.experiment.folder import RunFolder, write_table
from tfuda.experiment.inference import classify

_HEADER = ("path", "label", "confidence")


def predict(
    run: str, images: str, output: str, data_dir: str | None = None, skip_bad_images: bool = False
) -> int:
    """Writes a table like the run's `predictions.csv`, and returns how many rows it has."""
    folder = RunFolder(run)
    class_names = folder.read_metrics()["class_names"]
    location, path = locate(images, data_dir), Path(output).expanduser()
    _check_output(path, folder, location)
    model = folder.read_model()
    size = model.get_layer("resize").height
    with tempfile.TemporaryDirectory() as scratch:
        # These images are seen once, so they stream instead of filling the cache.
        cache = Cache(Path(scratch), image_limit=0)
        listing = find_images(location, data_dir, cache)
        found = load_images(listing, size, cache, "images")
        report_bad_images(found.problems, skip_bad_images)
        function = compiled(model)
        outcome = classify(
            lambda images: (np.zeros((len(images), 0)), function(images)),
            [found.read],
            np.arange(len(found)),
            inference_batch_size(size),
            "Classifying",
        )
    paths = [listing.paths[index] for index in found.indices]
    write_predictions(path, paths, class_names, outcome.classes, outcome.confidence)
    return len(paths)


def write_predictions(
    path: Path,
    image_paths: Sequence[str],
    class_names: Sequence[str],
    classes: np.ndarray,
    confidence: np.ndarray,
) -> None:
    def natural(index: int) -> tuple[str, int]:
        # Rows of an array, `digits.npz#12`, go by their numbers.
        name, _, row = image_paths[index].rpartition("#")
        return (name, int(row)) if row.isdecimal() else (image_paths[index], 0)

    order = sorted(range(len(image_paths)), key=natural)
    rows = ((image_paths[i], class_names[classes[i]], f"{confidence[i]:.6f}") for i in order)
    write_table(path, _HEADER, rows)


def _check_output(path: Path, folder: RunFolder, images: str) -> None:
    """An earlier table of predictions may be replaced, but nothing else."""
    if not path.exists():
        return
    if path.is_file() and path.resolve() not in (
        folder.predictions.resolve(),
        Path(images).resolve(),
    ):
        with path.open("rb") as file:
            if file.readline(100).strip() in (b"", ",".join(_HEADER).encode()):
                return
    raise InputError(f"--output={path} would write over something else. Name a new .csv file.")
