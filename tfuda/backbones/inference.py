"""Running a model fast, for features, predictions and serving."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfuda.backbones.bfloat16 import in_bfloat16
from tfuda.surgery.fuse import fuse_for_inference
from tfuda.types import Shape, Tensor


def inference_batch_size(image_size: int) -> int:
    """Small on a CPU, where activations that stay in its cache make the most difference."""
    pixels = 64 * 224**2 if tf.config.get_visible_devices("GPU") else 4 * 224**2
    return min(max(pixels // image_size**2, 1), 256)


def infer(model: keras.Model, inputs: Tensor) -> Any:
    """Calls `model`. A lone example goes in twice, for the reason that `HalvingConv2D` gives."""
    count = tf.shape(inputs)[0]
    padded = tf.concat([inputs, inputs[: tf.maximum(2 - count, 0)]], axis=0)
    return tf.nest.map_structure(lambda output: output[:count], model(padded, training=False))


def compiled(model: keras.Model, bfloat16: bool = False) -> Callable[[Tensor], Any]:
    """A graph function for `model` with its norms folded away. It takes any numeric dtype.

    Args:
        bfloat16: Whether a CPU multiplies in bfloat16. The outputs are float32 either way.
    """
    fused = fuse_for_inference(model)
    shape = fused.inputs[0].shape
    if bfloat16:
        return in_bfloat16(traced(lambda inputs: fused(inputs, training=False), shape))
    graph = traced(lambda inputs: infer(fused, inputs), shape)
    return lambda inputs: graph(tf.cast(inputs, tf.float32))


def in_two_halves(function: Callable[[Tensor], Tensor], batch: np.ndarray) -> np.ndarray:
    """With two batches at once, one fills the other's waits between layers."""
    with ThreadPoolExecutor(2) as pool:
        return np.concatenate([*pool.map(function, np.array_split(batch, min(len(batch), 2)))])


def traced(function: Callable, shape: Shape) -> tf.types.experimental.ConcreteFunction:
    """One flat graph, for float32 inputs."""
    with _inlining_functions():
        graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    # It holds the model's variables only weakly.
    graph.python_function = function
    return graph


@contextlib.contextmanager
def _inlining_functions() -> Iterator[None]:
    """Keras puts a grouped convolution in a function that only XLA can run."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
