"""The baseline that does not adapt."""

from typing import Any

import keras
from keras import ops

from tfuda.layers import DOMAIN_NORMS, DomainNorm
from tfuda.methods.base import Method, Outputs
from tfuda.surgery.graph import contains
from tfuda.types import Tensor


class SourceOnly(Method, name="source_only"):
    """DANN's head and optimizer, trained on the source alone, with batch normalization.

    It fits on `tfuda.pair`'s batches or on plain `(images, labels)`, and never looks at a target
    image unless `entropy_weight` or `teacher_weight` is set.

    >>> model = tfuda.SourceOnly(backbone, num_classes=3)
    >>> model.compile()
    >>> sorted(model.fit(*source, verbose=0).history)
    ['loss', 'source_accuracy', 'source_feature_norm']
    """

    unused_parameters = ("dropout", "transfer_weight", "entropy_weight", "teacher_weight")

    def __init__(self, backbone: keras.Model, num_classes: int, **parameters: Any) -> None:
        super().__init__(backbone, num_classes, **parameters)
        needs_target = self.config.norm in DOMAIN_NORMS or contains(backbone, DomainNorm)
        if needs_target and not self.uses_target:
            raise ValueError(
                "SourceOnly never sees the target, which TransNorm needs. Pass the backbone as it "
                f"was before `replace_batchnorm`, and no `norm`. Received: backbone={backbone.name}"
                f", norm={parameters.get('norm')!r}"
            )

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        return ops.zeros(())

    @property
    def uses_target(self) -> bool:
        return bool(self.config.entropy_weight or self.config.teacher_weight)
