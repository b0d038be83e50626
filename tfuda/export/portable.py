"""A single-file model for another runtime, with a description, checked before it appears."""

import json
import statistics
import timeit
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tfuda import progress
from tfuda.backbones.inference import inference_batch_size
from tfuda.errors import InputError
from tfuda.export import litert, onnx
from tfuda.export.servable import Servable
from tfuda.export.versions import next_version
from tfuda.training.resize import ANTIALIASED, RESIZES

FORMAT_VERSION = 1
RUNTIMES: dict[str, ModuleType] = {"litert": litert, "onnx": onnx}
_LEAST_AGREEMENT = 0.5
_TIMED_CALLS = 9


class Written(NamedTuple):
    """`agreement` is the share of the images that get the trained model's class."""

    path: Path
    agreement: float
    seconds_an_image: float


def write_portable(
    servable: Servable,
    export_dir: Path,
    format: str,
    images: np.ndarray,
    calibration: np.ndarray,
    resize: str = ANTIALIASED,
) -> Written:
    """Writes `export_dir/FORMAT[-int8]-<next integer>/`. It is int8 if there is `calibration`."""
    runtime, is_int8 = RUNTIMES[format], bool(len(calibration))
    prefix = f"{format}-int8-" if is_int8 else f"{format}-"
    with next_version(export_dir, prefix) as (version, partial):
        runtime.write(partial / runtime.FILE_NAME, servable, servable.shape, calibration)
        description = _description(servable, is_int8, resize)
        runtime.describe(partial / runtime.FILE_NAME, description)
        (partial / "model.json").write_text(json.dumps(description, indent=2) + "\n")

        run, size = runtime.load(partial / runtime.FILE_NAME), inference_batch_size(images.shape[1])
        if not is_int8:
            servable.check(images[:size], run(images[:size]))
        same = sum(
            np.sum(run(images[rows]).argmax(1) == np.argmax(servable(images[rows]), 1))
            for rows in progress.chunks("Comparing", len(images), size)
        )
        if is_int8 and same < _LEAST_AGREEMENT * len(images):
            raise InputError(
                f"In 8 bits, the model keeps its class for only {same} of {len(images)} images, so "
                "nothing was written. Leave --int8 out."
            )
        times = timeit.repeat(lambda: run(images[:1]), number=1, repeat=_TIMED_CALLS)
    return Written(version / runtime.FILE_NAME, same / len(images), statistics.median(times))


def _description(servable: Servable, is_int8: bool, resize: str) -> dict[str, Any]:
    height, width, _ = servable.shape
    first = ""
    if servable.value_range:
        first = f"Scale raw values from {servable.value_range} to bytes, rounding and clipping. "
    return {
        "format_version": FORMAT_VERSION,
        "input": "images: uint8 [batch, height, width, 3], RGB",
        "height": height,
        "width": width,
        "preprocessing": (
            f"{first}Turn the image upright, and squash all of it to this size, like "
            f"{RESIZES[resize]}. The model crops and scales it."
        ),
        "resize": resize,
        "pixel_range": [0, 255],
        "value_range": servable.value_range,
        "output": "probabilities: float32 [batch, classes], in the order of class_names",
        "precision": "int8" if is_int8 else "float32",
        "class_names": servable.class_names,
    }
