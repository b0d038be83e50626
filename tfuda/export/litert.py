"""Converting to LiteRT, and running the result."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfuda.errors import InputError, first_line, some_of
from tfuda.extras import import_extra
from tfuda.types import Tensor

FILE_NAME = "model.tflite"


def check_installed() -> None:
    import_extra("litert", "LiteRT")


def write(
    path: Path,
    function: Callable[[Tensor], Tensor],
    shape: tuple[int, ...],
    calibration: np.ndarray,
) -> None:
    """For one uint8 image at a time. With `calibration` images, it computes in 8 bits."""
    module = tf.Module()
    module.serve = tf.function(lambda images: {"probabilities": function(images)}, autograph=False)
    signature = module.serve.get_concrete_function(tf.TensorSpec((1, *shape), tf.uint8, "images"))
    module.weights = list(signature.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signature], module)
    if len(calibration):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in calibration)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            content = converter.convert()
    except Exception as error:
        lacking = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        cause = f"It has no built-in {some_of(lacking)}." if lacking else first_line(error)
        raise InputError(
            f"The model does not convert to LiteRT. {cause} Try --format=onnx or saved_model."
        ) from error
    path.write_bytes(content)


def load(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    interpreter = import_extra("litert", "LiteRT").Interpreter(model_content=path.read_bytes())
    runner = interpreter.get_signature_runner()
    return lambda images: np.concatenate([runner(images=x[None])["probabilities"] for x in images])
