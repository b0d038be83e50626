"""Margin Disparity Discrepancy (Zhang et al., ICML 2019)."""

from typing import Unpack

import keras
from keras import ops

from tfuda.layers import GradientReversal
from tfuda.losses.margin_disparity import agreement_loss, disagreement_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments, Options, require_positive
from tfuda.methods.parts import Parts
from tfuda.training.optimizer import MomentumSGD
from tfuda.training.schedules import InverseDecay, reversal_ramp

# The lengths to which the published constants correspond.
_DECAY_STEPS = 50_000
_RAMP_STEPS = 10_000
_FULL_REVERSAL = 0.1


@keras.saving.register_keras_serializable(package="tfuda")
class MDD(Method):
    """A second classifier learns to agree with the first on the source only; the features resist.

    Args:
        adversary_units: The width of each classifier's hidden layer.
        margin: The weight of agreeing on the source, beside disagreeing on the target.

    The other arguments are those of `tfuda.methods.base.Method`.
    """

    defaults = Options(bottleneck_units=1024, learning_rate=0.004, weight_decay=5e-4)
    own_arguments = ("adversary_units", "margin")
    spreads_predictions = True

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        adversary_units: int = 1024,
        margin: float = 4.0,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(adversary_units=adversary_units, margin=margin)
        self.adversary_units = adversary_units
        self.margin = margin
        super().__init__(backbone, num_classes, **arguments)

    def _bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        return [*super()._bottleneck_layers(parts), parts.dropout()]

    def _classifying_layer(self, parts: Parts, name: str) -> keras.Layer:
        hidden = [parts.dense(self.adversary_units, deviation=0.01), parts.relu(), parts.dropout()]
        return parts.sequence([*hidden, parts.dense(self.num_classes, deviation=0.01)], name)

    def _build_extras(self, parts: Parts) -> None:
        self.reversal = GradientReversal(dtype="float32")
        self.reversal.build(None)
        self.adversary = self._classifying_layer(parts, "adversary")
        self.adversary.build((None, self.options.bottleneck_units))

    def _extra_outputs(self, outputs: Outputs) -> Outputs:
        ramp = reversal_ramp(self.step, self.options.total_steps or _RAMP_STEPS)
        features = self.reversal(outputs["features"], strength=_FULL_REVERSAL * ramp)
        return {"adversary_logits": ops.cast(self.adversary(features, training=True), "float32")}

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        agreeing = agreement_loss(source["logits"], source["adversary_logits"])
        disagreeing = disagreement_loss(target["logits"], target["adversary_logits"])
        return {"transfer_loss": self.margin * agreeing + disagreeing}

    def _published_optimizer(self) -> keras.Optimizer:
        steps = self.options.total_steps or _DECAY_STEPS
        return MomentumSGD(InverseDecay(self.options.learning_rate, steps), nesterov=True)
