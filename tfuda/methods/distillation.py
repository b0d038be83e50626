"""Learning a teacher's pseudo-labels on the target's images alone."""

import dataclasses

import keras

from tfuda.methods.base import Method, Outputs, pseudo_label_loss
from tfuda.methods.config import MethodConfig, redeclare
from tfuda.methods.schedules import PUBLISHED_DECAY_STEPS
from tfuda.types import Tensor


def adam_with_warmup(config: MethodConfig) -> keras.Optimizer:
    """Adam's steps do not depend on the scale of an unknown network's gradients."""
    steps = config.total_steps or PUBLISHED_DECAY_STEPS
    warmup = {"warmup_target": config.learning_rate, "warmup_steps": steps // 10}
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps - steps // 10, **warmup)
    return keras.optimizers.Adam(rate)


class Distillation(Method, name="distillation"):
    """The cross-entropy on the target's pseudo-labels. It fits on `(images, guesses)`."""

    @dataclasses.dataclass(frozen=True)
    class Config(MethodConfig):
        learning_rate: float = redeclare("learning_rate", 0.005, default_on={})
        weight_decay: float = redeclare("weight_decay", 0.0, default_on={})

    needs_source = False
    learns_pseudo_labels = True
    unused_parameters = ("dropout", "teacher_weight")

    def default_optimizer(self) -> keras.Optimizer:
        return adam_with_warmup(self.config)

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        return pseudo_label_loss(target)
