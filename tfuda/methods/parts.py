"""The layers from which heads and adversaries are put together."""

import random

import keras
from keras import layers

from tfuda.layers import DOMAIN_NORMS
from tfuda.methods.config import MethodConfig
from tfuda.types import Shape


class Parts:
    """Makes a method's layers with its norm, its dtype policy and seeds drawn from its own."""

    def __init__(self, config: MethodConfig, policy: keras.DTypePolicy) -> None:
        self.config = config
        self.policy = policy
        self._seeds = random.Random(config.seed)

    def next_seed(self) -> int:
        return self._seeds.getrandbits(30)

    def dense(
        self, units: int, deviation: float | None = None, name: str | None = None
    ) -> layers.Dense:
        """A Dense layer that starts at N(0, deviation), or Glorot normal without one."""
        if deviation is None:
            initializer = keras.initializers.GlorotNormal(self.next_seed())
        else:
            initializer = keras.initializers.RandomNormal(0.0, deviation, self.next_seed())
        return layers.Dense(units, kernel_initializer=initializer, name=name, dtype=self.policy)

    def norm(self, name: str = "head_norm", transnorm_scale: float = 1.0) -> keras.Layer:
        kind = self.config.norm or "bn"
        shared = {"synchronized": self.config.synchronized, "dtype": self.policy, "name": name}
        if kind == "bn":
            return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, **shared)
        output_scale = transnorm_scale if kind.startswith("transnorm") else 1.0
        return DOMAIN_NORMS[kind](output_scale=output_scale, **shared)

    def relu(self) -> keras.Layer:
        return layers.Activation("relu", dtype=self.policy)

    def dropout(self) -> keras.Layer:
        return layers.Dropout(self.config.dropout, dtype=self.policy)

    def sequence(self, members: list[keras.Layer], name: str) -> keras.Sequential:
        sequence = keras.Sequential(members, name=name)
        sequence.dtype_policy = self.policy
        return sequence


def pooling_for(feature_shape: Shape, policy: keras.DTypePolicy | str) -> list[keras.Layer]:
    """What turns a backbone's maps or tokens into one vector an image: nothing, or their mean."""
    poolings = {
        2: [],
        3: [layers.GlobalAveragePooling1D],
        4: [layers.GlobalAveragePooling2D],
        5: [layers.GlobalAveragePooling3D],
    }
    return [pooling(dtype=policy) for pooling in poolings[len(feature_shape)]]
