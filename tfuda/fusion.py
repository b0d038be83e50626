"""Running a few element-wise operations and sums as one pass over memory."""

import functools
from collections.abc import Callable

import keras


@functools.cache
def fused(function: Callable) -> Callable:
    """`function` as one XLA kernel on TensorFlow's CPU, and unchanged elsewhere.

    A CPU cannot compile the whole step, because XLA's convolutions are half as fast as oneDNN's.
    A GPU can, and whether it does is the user's choice.
    """
    if keras.backend.backend() != "tensorflow":
        return function
    # Imported here, so that the layers also load on Keras's other backends.
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU"):
        return function
    return tf.function(function, jit_compile=True, autograph=False)
