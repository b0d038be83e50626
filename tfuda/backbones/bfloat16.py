"""bfloat16 on a CPU: whether it has the units, and inference by TensorFlow's graph rewrite."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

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


@functools.cache
def rewrite_takes_effect() -> bool:
    """TensorFlow skips the rewrite in silence on a GPU, and where oneDNN is off."""
    rounds_to_one = tf.fill((2, 2), 1 + 2**-9)
    square = tf.function(lambda x: x @ x, autograph=False).get_concrete_function(rounds_to_one)
    return bool(in_bfloat16(square)(rounds_to_one)[0, 0] == 2)


def precision_key(bfloat16: bool) -> tuple[str, ...]:
    """What a cache adds to its key. Nothing for float32, as before there was a choice."""
    return ("bfloat16",) if bfloat16 else ()


def in_bfloat16(graph: tf.types.experimental.ConcreteFunction) -> Callable[[Tensor], Any]:
    """Rewrites this graph alone. `tf.config.optimizer` would rewrite training and exports too."""
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.auto_mixed_precision_onednn_bfloat16 = options.ON
    graph.add_to_graph()

    def call(inputs: Tensor) -> Any:
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=[inputs, *graph.captured_inputs],
            Tout=[output.dtype for output in graph.outputs],
            f=graph,
            config_proto=config.SerializeToString(),
        )
        return tf.nest.pack_sequence_as(graph.structured_outputs, outputs)

    return call
