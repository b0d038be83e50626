"""The dropout of Xu et al., "Larger Norm More Transferable" (ICCV 2019), section 3.2."""

import math
from typing import Any

import keras

from tfuda.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="tfuda")
class L2PreservedDropout(keras.layers.Layer):
    """Dropout that keeps the expected squared L2 norm, where stock dropout keeps the L1 norm.

    Training zeroes each unit with probability `rate` and scales the others by
    `1 / sqrt(1 - rate)`. At inference the layer is the identity.

    >>> outputs = tfuda.L2PreservedDropout(0.75, seed=0)(np.ones(100), training=True)
    >>> np.unique(outputs).tolist()
    [0.0, 2.0]

    Args:
        rate: The share of units to drop, from 0 up to but excluding 1.
        noise_shape: The mask's shape, broadcast to the input, as in `keras.layers.Dropout`.
        seed: The masks' random seed.
    """

    def __init__(
        self, rate: float, noise_shape: Shape | None = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"`rate` must be at least 0 and below 1. Received: rate={rate}")
        self.rate = rate
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training or self.rate == 0:
            return inputs
        dropped = keras.random.dropout(inputs, self.rate, self.noise_shape, self.seed_generator)
        # Stock dropout has already scaled by 1 / (1 - rate).
        return dropped * math.sqrt(1 - self.rate)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"rate": self.rate, "noise_shape": self.noise_shape, "seed": self.seed}
        return super().get_config() | own
