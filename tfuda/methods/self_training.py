"""Learning a teacher's pseudo-labels beside the source's labels."""

import dataclasses

from tfuda.declarations import declare
from tfuda.methods.base import Method, Outputs, pseudo_label_loss
from tfuda.methods.config import MethodConfig
from tfuda.types import Tensor


class SelfTraining(Method, name="self_training"):
    """Its transfer loss is the cross-entropy on the target's pseudo-labels.

    >>> guesses = np.arange(len(target)) % 3
    >>> model = tfuda.SelfTraining(backbone, num_classes=3)
    >>> model.compile()
    >>> batches = tfuda.pair(source, target, 8, guesses=guesses)
    >>> "transfer_loss" in model.fit(batches, steps_per_epoch=2, verbose=0).history
    True
    """

    @dataclasses.dataclass(frozen=True)
    class Config(MethodConfig):
        even_target: bool = declare(
            "Tell the teacher that the target has every class, in like numbers.", False
        )

    learns_pseudo_labels = True
    unused_parameters = ("dropout", "teacher_weight")

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        return pseudo_label_loss(target)
