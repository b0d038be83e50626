"""Running a model of stock layers fast, for features, predictions and serving."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfuda.surgery.fuse import fuse_for_inference
from tfuda.types import Tensor


def inference_batch_size(image_size: int) -> int:
    """Small on a CPU, where activations that stay in its cache make the most difference."""
    pixels = 64 * 224**2 if tf.config.get_visible_devices("GPU") else 4 * 224**2
    return min(max(pixels // image_size**2, 1), 256)


def infer(model: keras.Model, inputs: Tensor) -> Any:
    """Calls `model` for inference. A lone example goes in twice.

    For a batch of one, TensorFlow pins the kernels' layout, and on AVX2 that leaves oneDNN only
    its reference convolution, which is hundreds of times slower.
    """
    count = tf.shape(inputs)[0]
    padded = tf.concat([inputs, inputs[: tf.maximum(2 - count, 0)]], axis=0)
    return tf.nest.map_structure(lambda output: output[:count], model(padded, training=False))


def compiled(model: keras.Model) -> Callable[[Tensor], Any]:
    """A graph function for `model` with its norms folded away. It takes any numeric dtype."""
    fused = fuse_for_inference(model)
    spec = tf.TensorSpec(fused.inputs[0].shape, tf.float32)
    function = tf.function(lambda inputs: infer(fused, inputs), [spec], autograph=False)
    return lambda inputs: function(tf.cast(inputs, tf.float32))
