"""Converting to LiteRT, and running the result."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from tfuda.errors import InputError, first_line, some_of
from tfuda.export.litert_metadata import with_metadata
from tfuda.extras import import_extra
from tfuda.types import Tensor
from tfuda_launcher import no_native_stderr

FILE_NAME = "model.tflite"
_WITH_KERNELS = ("CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")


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
    try:
        with (
            no_native_stderr(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            content = (
                _quantized(converter, calibration) if len(calibration) else converter.convert()
            )
    except Exception as error:
        lacking = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        cause = f"It has no built-in {some_of(lacking)}." if lacking else first_line(error)
        raise InputError(
            f"The model does not convert to LiteRT. {cause} Try --format=onnx or saved_model."
        ) from error
    path.write_bytes(content)


def describe(path: Path, description: dict[str, Any]) -> None:
    names, preprocessing = description["class_names"], description["preprocessing"]
    path.write_bytes(with_metadata(path.read_bytes(), names, preprocessing))


def load(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    interpreter = import_extra("litert", "LiteRT").Interpreter(model_content=path.read_bytes())
    runner = interpreter.get_signature_runner()
    return lambda images: np.concatenate([runner(images=x[None])["probabilities"] for x in images])


def _quantized(converter: tf.lite.TFLiteConverter, calibration: np.ndarray) -> bytes:
    """What follows the last kernel stays in float32.

    An int8 softmax has steps of 1/256 and ends at 255/256, so a higher threshold accepts nothing.
    """
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration)
    # The debugger is TensorFlow's public way to leave nodes out.
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter)
    model = flatbuffer_utils.read_model_from_bytearray(debugger.calibrated_model)
    tensors = model.subgraphs[0].tensors
    names = [tensors[op.outputs[0]].name.decode() for _, op in _after_the_last_kernel(model)]
    debugger.options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=names)
    model = flatbuffer_utils.read_model_from_bytearray(debugger.get_nondebug_quantized_model())
    _remove_last_roundings(model)
    return flatbuffer_utils.convert_object_to_bytearray(model)


def _remove_last_roundings(model: Any) -> None:
    """The converter still rounds the output of a float32 softmax or sigmoid to int8 and back."""
    graph, last = model.subgraphs[0], _after_the_last_kernel(model)
    rounded = {op.outputs[0]: op for name, op in last if name == "QUANTIZE"}
    originals = {}
    for name, op in last:
        if name == "DEQUANTIZE" and op.inputs[0] in rounded:
            originals[op.outputs[0]] = rounded[op.inputs[0]].inputs[0]
        op.inputs = [originals.get(tensor, tensor) for tensor in op.inputs]
    for _, op in reversed(last):
        used = {*graph.outputs, *(tensor for each in graph.operators for tensor in each.inputs)}
        if used.isdisjoint(op.outputs):
            graph.operators.remove(op)


def _after_the_last_kernel(model: Any) -> list[tuple[str, Any]]:
    """The operators in their order of execution, each with the name of its type."""
    operators = model.subgraphs[0].operators
    names = [flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) for op in operators]
    start = max((n + 1 for n, name in enumerate(names) if name in _WITH_KERNELS), default=0)
    return list(zip(names, operators, strict=True))[start:]
