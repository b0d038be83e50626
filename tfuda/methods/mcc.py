"""Minimum Class Confusion (Jin et al., ECCV 2020)."""

import dataclasses

from tfuda.declarations import declare
from tfuda.losses.class_confusion import class_confusion_loss
from tfuda.methods.base import Method, Outputs
from tfuda.methods.config import MethodConfig
from tfuda.types import Tensor


class MCC(Method, name="mcc"):
    """Penalizes target predictions that are torn between classes.

    It spreads predictions over all classes, so it does harm where the target lacks some.

    >>> tfuda.MCC(tfuda.replace_batchnorm(backbone), num_classes=3, temperature=2).config.norm
    'transnorm'
    """

    @dataclasses.dataclass(frozen=True)
    class Config(MethodConfig):
        temperature: float = declare("Divides the logits in MCC's loss.", 2.5, above=0)

    spreads_predictions = True
    unused_parameters = ("dropout",)

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        return class_confusion_loss(target["logits"], self.config.temperature)
