"""Domain-Adversarial Neural Networks (Ganin et al., JMLR 2016)."""

from typing import ClassVar, Unpack

import keras
from keras import ops

from tfuda.layers import GradientReversal
from tfuda.losses.domain_adversarial import domain_accuracy, domain_adversarial_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments, require_positive
from tfuda.methods.parts import Parts
from tfuda.training.schedules import PUBLISHED_RAMP_STEPS, reversal_ramp
from tfuda.types import Tensor


@keras.saving.register_keras_serializable(package="tfuda")
class DANN(Method):
    """An adversary learns to tell the domains' features apart; the network learns to fool it.

    Args:
        adversary_units: The width of the adversary's two hidden layers.

    The other arguments are those of `tfuda.methods.base.Method`.
    """

    own_arguments: ClassVar[tuple[str, ...]] = ("adversary_units",)
    spreads_predictions = True

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        adversary_units: int = 1024,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(adversary_units=adversary_units)
        self.adversary_units = adversary_units
        super().__init__(backbone, num_classes, **arguments)

    def _build_extras(self, parts: Parts) -> None:
        hidden = [
            layer
            for _ in range(2)
            for layer in (parts.dense(self.adversary_units), parts.relu(), parts.dropout())
        ]
        self.reversal = GradientReversal(dtype="float32")
        self.reversal.build(None)
        self.adversary = parts.sequence([*hidden, parts.dense(1)], name="adversary")
        self.adversary.build((None, self._adversary_input_width))

    def _extra_outputs(self, outputs: Outputs) -> Outputs:
        logits = self.adversary(self._adversary_input(outputs), training=True)
        return {"domain_logits": ops.cast(ops.squeeze(logits, -1), "float32")}

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        logits = source["domain_logits"], target["domain_logits"]
        weights = source.get("weights"), target.get("weights")
        return {
            "transfer_loss": domain_adversarial_loss(*logits, *weights),
            "adversary_accuracy": domain_accuracy(*logits),
        }

    def _log_names(self) -> list[str]:
        return [*super()._log_names(), "adversary_accuracy"]

    @property
    def _adversary_input_width(self) -> int:
        return self.options.bottleneck_units

    def _adversary_input(self, outputs: Outputs) -> Tensor:
        return self._reversed(outputs["features"])

    def _reversed(self, tensor: Tensor) -> Tensor:
        strength = reversal_ramp(self.step, self.options.total_steps or PUBLISHED_RAMP_STEPS)
        return self.reversal(tensor, strength=strength)
