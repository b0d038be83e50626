"""Minimum Class Confusion (Jin et al., ECCV 2020)."""

from typing import Unpack

import keras

from tfuda.losses.class_confusion import class_confusion_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments, require_positive


@keras.saving.register_keras_serializable(package="tfuda")
class MCC(Method):
    """Penalizes target predictions that are torn between classes.

    It spreads predictions over all classes, so it does harm where the target lacks some.

    Args:
        temperature: Divides the logits before the confusion is measured.

    The other arguments are those of `tfuda.methods.base.Method`.
    """

    own_arguments = ("temperature",)
    spreads_predictions = True

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        temperature: float = 2.5,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(temperature=temperature)
        self.temperature = temperature
        super().__init__(backbone, num_classes, **arguments)

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        return {"transfer_loss": class_confusion_loss(target["logits"], self.temperature)}
