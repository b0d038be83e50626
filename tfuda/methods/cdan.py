"""Conditional Adversarial Domain Adaptation (Long et al., NeurIPS 2018)."""

import math
from typing import Unpack

import keras
from keras import ops

from tfuda.losses.entropy import certainty_weights, entropy
from tfuda.methods.base import Outputs
from tfuda.methods.dann import DANN
from tfuda.methods.options import CommonArguments
from tfuda.methods.parts import Parts
from tfuda.types import Tensor

RANDOM_MAP_WIDTH = 1024


@keras.saving.register_keras_serializable(package="tfuda")
class CDAN(DANN):
    """DANN whose adversary sees the outer product of the features and the detached predictions.

    Args:
        adversary_units: The width of the adversary's two hidden layers.
        entropy_conditioning: Whether confident examples count more in the adversary's loss, as
            in the papers' tables. As in the authors' program, the weights pass a reversed
            gradient into the entropy.
        random_map: Whether to replace the outer product, which grows with the number of classes,
            by the product of two fixed random projections to 1,024 dimensions.

    The other arguments are those of `tfuda.methods.base.Method`.
    """

    own_arguments = ("adversary_units", "entropy_conditioning", "random_map")

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        adversary_units: int = 1024,
        entropy_conditioning: bool = True,
        random_map: bool = False,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        self.entropy_conditioning = entropy_conditioning
        self.random_map = random_map
        super().__init__(backbone, num_classes, adversary_units=adversary_units, **arguments)

    def _build_extras(self, parts: Parts) -> None:
        super()._build_extras(parts)
        if self.random_map:
            self.feature_map = self._add_map("feature_map", self.options.bottleneck_units, parts)
            self.class_map = self._add_map("class_map", self.num_classes, parts)

    def _extra_outputs(self, outputs: Outputs) -> Outputs:
        extras = super()._extra_outputs(outputs)
        if self.entropy_conditioning:
            extras["weights"] = certainty_weights(self._reversed(entropy(outputs["logits"])))
        return extras

    @property
    def _adversary_input_width(self) -> int:
        if self.random_map:
            return RANDOM_MAP_WIDTH
        return self.num_classes * self.options.bottleneck_units

    def _adversary_input(self, outputs: Outputs) -> Tensor:
        features = self._reversed(outputs["features"])
        probabilities = ops.stop_gradient(ops.softmax(outputs["logits"]))
        if self.random_map:
            mapped = ops.matmul(features, self.feature_map) * ops.matmul(
                probabilities, self.class_map
            )
            return mapped / math.sqrt(RANDOM_MAP_WIDTH)
        outer_product = probabilities[:, :, None] * features[:, None, :]
        return ops.reshape(outer_product, (-1, self._adversary_input_width))

    def _add_map(self, name: str, width: int, parts: Parts) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=(width, RANDOM_MAP_WIDTH),
            dtype="float32",
            initializer=keras.initializers.RandomNormal(0.0, 1.0, parts.next_seed()),
            trainable=False,
            autocast=False,
        )
