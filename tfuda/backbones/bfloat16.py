"""bfloat16 on a CPU: whether it has the units, and inference by OpenVINO."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfuda.types import Tensor

logger = logging.getLogger(__name__)

_CPU_INFO = Path("/proc/cpuinfo")
_UNITS = {"amx_bf16", "avx512_bf16"}


def has_bfloat16_units() -> bool:
    """Whether features are computed on a processor that has them. Only Linux tells."""
    return _runs_on_known_cpu() and not _UNITS.isdisjoint(_CPU_INFO.read_text().split())


def warn_if_emulated(precision: str) -> None:
    if precision == "mixed_bfloat16" and _runs_on_known_cpu() and not has_bfloat16_units():
        logger.warning(
            "This processor has no bfloat16 units, and emulating them makes training many times "
            "slower than float32. Leave out --precision=mixed_bfloat16."
        )


def _runs_on_known_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU") and _CPU_INFO.exists()


def precision_key(bfloat16: bool) -> tuple[str, ...]:
    """What a cache adds to its key. Nothing for float32, as before there was a choice."""
    return ("bfloat16",) if bfloat16 else ()


def in_bfloat16(graph: tf.types.experimental.ConcreteFunction) -> Callable[[Tensor], np.ndarray]:
    """`graph`, of one input and one output, for several threads to call.

    OpenVINO takes bfloat16 by itself where the processor has the units. TensorFlow's own is
    slower: it converts the weights for every batch, and leaves element-wise operations unfused.
    """
    # Importing OpenVINO sends telemetry, unless importing this package fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino
    from openvino.frontend.tensorflow.graph_iterator import GraphIteratorTFGraph

    # `openvino.convert_model` would send telemetry if the user's program had imported it first.
    converter = openvino.frontend.FrontEndManager().load_by_framework("tf")
    operations = GraphIteratorTFGraph(graph.graph, share_weights=False)
    model = converter.convert(converter.load(operations))
    # A stream for each of `in_two_halves`' threads. Pinning would put all runs on the same cores.
    options = {"NUM_STREAMS": 2, "ENABLE_CPU_PINNING": False}
    network = openvino.Core().compile_model(model, "CPU", options)
    return lambda inputs: network.create_infer_request().infer(np.asarray(inputs, "float32"))[0]
