"""The baseline that does not adapt."""

from typing import Unpack

import keras
from keras import ops

from tfuda.layers import DOMAIN_NORMS, DomainNorm
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments
from tfuda.surgery.graph import contains


@keras.saving.register_keras_serializable(package="tfuda")
class SourceOnly(Method):
    """DANN's head and optimizer, trained on the source alone, with batch normalization.

    It fits on `tfuda.pair`'s batches or on plain `(images, labels)`, and never looks at a target
    image unless `entropy_weight` is set, which makes it plain entropy minimization. The
    arguments are those of `tfuda.methods.base.Method`.
    """

    def __init__(
        self, backbone: keras.Model, num_classes: int, **arguments: Unpack[CommonArguments]
    ) -> None:
        needs_target = arguments.get("norm") in DOMAIN_NORMS or contains(backbone, DomainNorm)
        if needs_target and not arguments.get("entropy_weight"):
            raise ValueError(
                "SourceOnly never sees the target, which TransNorm needs. Pass the backbone as it "
                f"was before `replace_batchnorm`, and no `norm`. Received: backbone={backbone.name}"
                f", norm={arguments.get('norm')!r}"
            )
        super().__init__(backbone, num_classes, **arguments)

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        return {"transfer_loss": ops.zeros(())}

    @property
    def _uses_target(self) -> bool:
        return self.options.entropy_weight > 0
