"""Margin Disparity Discrepancy (Zhang et al., ICML 2019)."""

import dataclasses

import keras
from keras import ops

from tfuda.declarations import declare
from tfuda.layers import GradientReversal
from tfuda.losses.margin_disparity import agreement_loss, disagreement_loss
from tfuda.methods.base import Method, MomentumSGD, Outputs
from tfuda.methods.config import redeclare
from tfuda.methods.dann import AdversarialConfig
from tfuda.methods.parts import Parts
from tfuda.methods.schedules import InverseDecay, reversal_ramp
from tfuda.types import Tensor

# The lengths to which the published constants correspond.
_DECAY_STEPS = 50_000
_RAMP_STEPS = 10_000
_FULL_REVERSAL = 0.1


class MDD(Method, name="mdd"):
    """A second classifier learns to agree with the first on the source only; the features resist.

    Each classifier has a hidden layer of `adversary_units`.

    >>> tfuda.MDD(backbone, num_classes=3, margin=3).adversary.output_shape
    (None, 3)
    """

    @dataclasses.dataclass(frozen=True)
    class Config(AdversarialConfig):
        bottleneck_units: int = redeclare("bottleneck_units", 1024)
        learning_rate: float = redeclare("learning_rate", 0.004)
        weight_decay: float = redeclare("weight_decay", 5e-4)
        margin: float = declare(
            "The weight of agreeing on the source, beside disagreeing on the target.", 4.0, above=0
        )

    spreads_predictions = True

    def bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        return [*super().bottleneck_layers(parts), parts.dropout()]

    def classifying_layer(self, parts: Parts, name: str) -> keras.Layer:
        hidden = [
            parts.dense(self.config.adversary_units, deviation=0.01),
            parts.relu(),
            parts.dropout(),
        ]
        return parts.sequence([*hidden, parts.dense(self.num_classes, deviation=0.01)], name)

    def build_extras(self, parts: Parts) -> None:
        self.reversal = GradientReversal(dtype="float32")
        self.reversal.build(None)
        self.adversary = self.classifying_layer(parts, "adversary")
        self.adversary.build((None, self.config.bottleneck_units))

    def extra_outputs(self, outputs: Outputs) -> Outputs:
        ramp = reversal_ramp(self.step, self.config.total_steps or _RAMP_STEPS)
        features = self.reversal(outputs["features"], strength=_FULL_REVERSAL * ramp)
        return {"adversary_logits": ops.cast(self.adversary(features, training=True), "float32")}

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        agreeing = agreement_loss(source["logits"], source["adversary_logits"])
        disagreeing = disagreement_loss(target["logits"], target["adversary_logits"])
        return self.config.margin * agreeing + disagreeing

    def default_optimizer(self) -> keras.Optimizer:
        steps = self.config.total_steps or _DECAY_STEPS
        return MomentumSGD(InverseDecay(self.config.learning_rate, steps), nesterov=True)
