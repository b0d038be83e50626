"""The gradient reversal layer of Ganin and Lempitsky (ICML 2015)."""

from typing import Any

import keras
from keras import ops

from tfuda.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="tfuda")
class GradientReversal(keras.layers.Layer):
    """Passes its input on unchanged, and multiplies the gradient by `-strength`.

    The layer has no state: whoever owns the schedule passes the strength in.

    >>> tfuda.GradientReversal()(np.array([1.0, 2.0]), strength=0.5).numpy().tolist()
    [1.0, 2.0]

    Call arguments:
        inputs: A tensor of any shape.
        strength: A number or scalar tensor. No gradient flows into it.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.autocast = False

    def call(self, inputs: Tensor, strength: Tensor = 1.0) -> Tensor:
        factor = -ops.stop_gradient(ops.cast(strength, inputs.dtype))
        constant = ops.stop_gradient(inputs)
        # The bracket is exactly zero, so only its gradient counts.
        return constant + factor * (inputs - constant)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
