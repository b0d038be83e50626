"""Adaptive Feature Norm (Xu et al., "Larger Norm More Transferable", ICCV 2019)."""

from typing import Any, Unpack

import keras

from tfuda.layers import L2PreservedDropout
from tfuda.losses.feature_norm import hard_feature_norm_loss, stepwise_feature_norm_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments, Options, require_positive
from tfuda.methods.parts import Parts
from tfuda.training.optimizer import MomentumSGD
from tfuda.training.update import unwrapped
from tfuda.types import Tensor


class AFN(Method):
    """The head and the optimizer that the two variants share."""

    defaults = Options(
        bottleneck_units=1000,
        transfer_weight=0.05,
        learning_rate=0.001,
        backbone_rate=1.0,
        weight_decay=5e-4,
    )

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, **kwargs)
        # Set here, so that it also holds for the published optimizer of a loaded model.
        if isinstance(inner := unwrapped(self.optimizer), MomentumSGD):
            inner.variables_without_momentum = lambda: self.backbone.trainable_weights

    def _penalty(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        loss = self._penalty(source["features"]) + self._penalty(target["features"])
        return {"transfer_loss": loss}

    def _bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        return [
            parts.dense(self.options.bottleneck_units, deviation=0.01),
            # At full scale the norms would start near 44, and a radius of 25 would shrink them.
            parts.norm(output_scale=0.5),
            parts.relu(),
            L2PreservedDropout(self.options.dropout, dtype=parts.policy),
        ]

    def _published_optimizer(self) -> keras.Optimizer:
        return MomentumSGD(float(self.options.learning_rate))


@keras.saving.register_keras_serializable(package="tfuda")
class HAFN(AFN):
    """Hard AFN: pulls each domain's mean feature norm to one radius.

    Args:
        radius: The paper's R.

    The other arguments are those of `tfuda.methods.base.Method`; lambda is `transfer_weight`.
    """

    own_arguments = ("radius",)

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        radius: float = 25.0,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(radius=radius)
        self.radius = radius
        super().__init__(backbone, num_classes, **arguments)

    def _penalty(self, features: Tensor) -> Tensor:
        return hard_feature_norm_loss(features, self.radius)


@keras.saving.register_keras_serializable(package="tfuda")
class SAFN(AFN):
    """Stepwise AFN: at every step, asks each example for a slightly larger feature norm.

    Its transfer loss is constant in value; the two logged feature norms show its effect.

    Args:
        delta_r: How much larger.
        max_norm: A norm beyond which features are not pushed; none by default.

    The other arguments are those of `tfuda.methods.base.Method`; lambda is `transfer_weight`.
    """

    own_arguments = ("delta_r", "max_norm")

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        delta_r: float = 1.0,
        max_norm: float | None = None,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(delta_r=delta_r, max_norm=max_norm)
        self.delta_r = delta_r
        self.max_norm = max_norm
        super().__init__(backbone, num_classes, **arguments)

    def _penalty(self, features: Tensor) -> Tensor:
        return stepwise_feature_norm_loss(features, self.delta_r, self.max_norm)
