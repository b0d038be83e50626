"""Converting to ONNX, and running the result."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfuda.errors import InputError, some_of
from tfuda.extras import import_extra
from tfuda.types import Tensor

FILE_NAME = "model.onnx"
_OPSET = 17
_WITH_KERNELS = ("Conv", "MatMul", "Gemm")


def check_installed() -> None:
    import_extra("onnx", "ONNX")


def write(
    path: Path,
    function: Callable[[Tensor], Tensor],
    shape: tuple[int, ...],
    calibration: np.ndarray,
    float_share: float = 0.0,
) -> None:
    """For a batch of uint8 images. With `calibration` images, it computes in 8 bits.

    Args:
        float_share: Of the layers with kernels, counted from the input, that stay in float32.
    """
    check_installed()
    import onnx
    import tf2onnx

    # To be able to undo a pass, tf2onnx would copy all the weights before each of dozens.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    with _quiet():
        model, _ = tf2onnx.convert.from_function(
            tf.function(lambda images: {"probabilities": function(images)}, autograph=False),
            [tf.TensorSpec((None, *shape), tf.uint8, "images")],
            _OPSET,
            custom_op_handlers={"Erfc": (_one_less_erf, [])},
        )
    if lacking := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}:
        raise InputError(
            f"The model does not convert to ONNX, which has no {some_of(sorted(lacking))}. Try "
            "--format=litert or saved_model."
        )
    del model.opset_import[1:]
    path.write_bytes(model.SerializeToString())
    if len(calibration):
        nodes = model.graph.node
        kernels = [place for place, node in enumerate(nodes) if node.op_type in _WITH_KERNELS]
        early = nodes[: kernels[count]] if (count := round(float_share * len(kernels))) else []
        with _quiet():
            _quantize(path, calibration, [node.name for node in early])


def describe(path: Path, description: dict[str, Any]) -> None:
    """Fills `metadata_props`, with JSON for what is not text."""
    import onnx

    model = onnx.load_from_string(path.read_bytes())
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in description.items()}
    onnx.helper.set_model_props(model, texts)
    path.write_bytes(model.SerializeToString())


def load(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    runtime = import_extra("onnx", "ONNX")
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": np.ascontiguousarray(images)})[0]


def _quantize(path: Path, calibration: np.ndarray, excluded: list[str]) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = ({"images": image[None]} for image in calibration)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    quantization.quantize_static(
        path,
        path,
        Reader(),
        op_types_to_quantize=[*_WITH_KERNELS, "Add", "Relu", "MaxPool"],
        nodes_to_exclude=excluded,
        per_channel=True,
        # Without VNNI, an x86 processor's sums of 8-bit products overflow.
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _one_less_erf(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU has a complementary error function, which tf2onnx does not know."""
    erf = graph.make_node("Erf", node.input[:1])
    one = graph.make_const(f"{name}_one", np.array(1, "float32"))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The converters log advice to the root logger."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
