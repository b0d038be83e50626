"""Domain-Adversarial Neural Networks (Ganin et al., JMLR 2016)."""

import dataclasses

from keras import ops

from tfuda.declarations import declare
from tfuda.layers import GradientReversal
from tfuda.losses.domain_adversarial import domain_accuracy, domain_adversarial_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.config import MethodConfig
from tfuda.methods.parts import Parts
from tfuda.methods.schedules import PUBLISHED_RAMP_STEPS, reversal_ramp
from tfuda.types import Tensor


@dataclasses.dataclass(frozen=True)
class AdversarialConfig(MethodConfig):
    adversary_units: int = declare(
        "The adversary's width.", 1024, at_least=1, default_on={"frozen": 256, "dtn": 500}
    )


class DANN(Method, name="dann"):
    """An adversary learns to tell the domains' features apart; the network learns to fool it.

    >>> model = tfuda.DANN(tfuda.replace_batchnorm(backbone), num_classes=3, adversary_units=64)
    >>> model.compile()
    >>> history = model.fit(tfuda.pair(source, target, 8), steps_per_epoch=2, verbose=0).history
    >>> "adversary_accuracy" in history
    True
    """

    Config = AdversarialConfig
    spreads_predictions = True
    extra_log_names = ("adversary_accuracy",)

    def build_extras(self, parts: Parts) -> None:
        hidden = [
            layer
            for _ in range(2)
            for layer in (parts.dense(self.config.adversary_units), parts.relu(), parts.dropout())
        ]
        self.reversal = GradientReversal(dtype="float32")
        self.reversal.build(None)
        self.adversary = parts.sequence([*hidden, parts.dense(1)], name="adversary")
        self.adversary.build((None, self._adversary_input_width))

    def extra_outputs(self, outputs: Outputs) -> Outputs:
        logits = self.adversary(self._adversary_input(outputs), training=True)
        return {"domain_logits": ops.cast(ops.squeeze(logits, -1), "float32")}

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        logits = source["domain_logits"], target["domain_logits"]
        return domain_adversarial_loss(*logits, source.get("weights"), target.get("weights"))

    def extra_logs(self, source: Outputs, target: Outputs) -> Logs:
        logits = source["domain_logits"], target["domain_logits"]
        return {"adversary_accuracy": domain_accuracy(*logits)}

    @property
    def _adversary_input_width(self) -> int:
        return self.config.bottleneck_units

    def _adversary_input(self, outputs: Outputs) -> Tensor:
        return self._reversed(outputs["features"])

    def _reversed(self, tensor: Tensor) -> Tensor:
        strength = reversal_ramp(self.step, self.config.total_steps or PUBLISHED_RAMP_STEPS)
        return self.reversal(tensor, strength=strength)
