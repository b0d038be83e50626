"""Adaptive Feature Norm (Xu et al., "Larger Norm More Transferable", ICCV 2019)."""

from typing import Any, Unpack

import keras
from keras import ops

from tfuda.layers import DomainNorm, L2PreservedDropout
from tfuda.losses.feature_norm import hard_feature_norm_loss, stepwise_feature_norm_loss
from tfuda.methods.base import Logs, Method, Outputs
from tfuda.methods.options import CommonArguments, Options, require_positive
from tfuda.methods.parts import Parts
from tfuda.surgery.graph import contains
from tfuda.training.optimizer import MomentumSGD
from tfuda.training.update import unwrapped
from tfuda.types import Tensor


class AFN(Method):
    """The head and the optimizer that the two variants share.

    With plain batch normalization the domains go through the network in separate passes, as in
    the authors' program, so that each is normalized by its own batch.
    """

    defaults = Options(
        bottleneck_units=1000,
        transfer_weight=0.05,
        learning_rate=0.001,
        backbone_rate=1.0,
        weight_decay=5e-4,
    )

    head_blocks: int

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, **kwargs)
        # Set here, so that it also holds for the published optimizer of a loaded model.
        if isinstance(inner := unwrapped(self.optimizer), MomentumSGD):
            inner.variables_without_momentum = lambda: self.backbone.trainable_weights

    def _penalty(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        target_penalty = self._target_weight() * self._penalty(target["features"])
        return {"transfer_loss": self._penalty(source["features"]) + target_penalty}

    def _forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        if contains(self, DomainNorm):
            return super()._forward_domains(source, target)
        return self._forward(source, training=True), self._forward(target, training=True)

    def _bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        members = []
        for block in range(self.head_blocks):
            members += [
                parts.dense(self.options.bottleneck_units, deviation=0.01),
                # At full scale the norms would start near 44, and a radius of 25 would shrink them.
                parts.norm(f"head_norm_{block + 1}" if block else "head_norm", transnorm_scale=0.5),
                parts.relu(),
                L2PreservedDropout(self.options.dropout, dtype=parts.policy),
            ]
        return members

    def _published_optimizer(self) -> keras.Optimizer:
        return MomentumSGD(float(self.options.learning_rate))


@keras.saving.register_keras_serializable(package="tfuda")
class HAFN(AFN):
    """Hard AFN: pulls each domain's mean feature norm to one radius.

    Args:
        radius: The paper's R.
        warmup_steps: How many of the first steps see the source alone, with its norm term. The
            authors give half of a run to this.
        head_blocks: How often the head's Dense, norm, ReLU and dropout repeat; 2 on VisDA.

    The other arguments are those of `tfuda.methods.base.Method`; lambda is `transfer_weight`.
    """

    own_arguments = ("radius", "warmup_steps", "head_blocks")

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        radius: float = 25.0,
        warmup_steps: int = 0,
        head_blocks: int = 1,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(radius=radius, head_blocks=head_blocks)
        if warmup_steps < 0:
            raise ValueError(
                f"`warmup_steps` must be 0 or more. Received: warmup_steps={warmup_steps}"
            )
        self.radius = radius
        self.warmup_steps = warmup_steps
        self.head_blocks = head_blocks
        super().__init__(backbone, num_classes, **arguments)

    def _penalty(self, features: Tensor) -> Tensor:
        return hard_feature_norm_loss(features, self.radius)

    def _target_weight(self) -> Tensor:
        return ops.cast(ops.greater_equal(self.step, self.warmup_steps), "float32")

    def _forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        if self.warmup_steps:
            # The source stands in, so that no statistic and no alpha sees the target either.
            target = ops.where(self._target_weight() > 0, ops.cast(target, source.dtype), source)
        return super()._forward_domains(source, target)


@keras.saving.register_keras_serializable(package="tfuda")
class SAFN(AFN):
    """Stepwise AFN: at every step, asks each example for a slightly larger feature norm.

    Its transfer loss is constant in value; the two logged feature norms show its effect.

    Args:
        delta_r: How much larger.
        max_norm: A norm beyond which features are not pushed; none by default.
        head_blocks: How often the head's Dense, norm, ReLU and dropout repeat; 2 on VisDA.

    The other arguments are those of `tfuda.methods.base.Method`; lambda is `transfer_weight`.
    """

    own_arguments = ("delta_r", "max_norm", "head_blocks")

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        delta_r: float = 1.0,
        max_norm: float | None = None,
        head_blocks: int = 1,
        **arguments: Unpack[CommonArguments],
    ) -> None:
        require_positive(delta_r=delta_r, max_norm=max_norm, head_blocks=head_blocks)
        self.delta_r = delta_r
        self.max_norm = max_norm
        self.head_blocks = head_blocks
        super().__init__(backbone, num_classes, **arguments)

    def _penalty(self, features: Tensor) -> Tensor:
        return stepwise_feature_norm_loss(features, self.delta_r, self.max_norm)
