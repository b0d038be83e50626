"""Adaptive Feature Norm (Xu et al., "Larger Norm More Transferable", ICCV 2019)."""

import dataclasses
import warnings
from typing import Any

import keras
from keras import ops

from tfuda.declarations import declare
from tfuda.layers import DomainNorm, L2PreservedDropout
from tfuda.losses.feature_norm import hard_feature_norm_loss, stepwise_feature_norm_loss
from tfuda.methods.base import Method, MomentumSGD, Outputs
from tfuda.methods.config import MethodConfig, redeclare
from tfuda.methods.parts import Parts
from tfuda.surgery.graph import contains
from tfuda.types import Tensor


@dataclasses.dataclass(frozen=True)
class AFNConfig(MethodConfig):
    bottleneck_units: int = redeclare("bottleneck_units", 1000)
    transfer_weight: float = redeclare("transfer_weight", 0.05)
    learning_rate: float = redeclare("learning_rate", 0.001, default_on={"frozen": 0.003})
    backbone_rate: float = redeclare("backbone_rate", 1.0)
    weight_decay: float = redeclare("weight_decay", 5e-4)
    head_blocks: int = declare(
        "How often the head's Dense, norm, ReLU and dropout repeat; 2 on VisDA.",
        1,
        at_least=1,
        at_most=100,
    )


class AFN(Method):
    """The head and the optimizer that the two variants share.

    With plain batch normalization the domains go through the network in separate passes, as in
    the authors' program, so that each is normalized by its own batch.
    """

    has_schedules = False

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        super().compile(optimizer, loss, **kwargs)
        # Set here, so that it also holds for the published optimizer of a loaded model.
        if isinstance(inner := self.unwrapped_optimizer(), MomentumSGD):
            inner.variables_without_momentum = lambda: self.backbone.trainable_weights

    def _penalty(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        target_penalty = self.target_weight() * self._penalty(target["features"])
        return self._penalty(source["features"]) + target_penalty

    def forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        if contains(self, DomainNorm):
            return super().forward_domains(source, target)
        return self.forward(source, training=True), self.forward(target, training=True)

    def bottleneck_layers(self, parts: Parts) -> list[keras.Layer]:
        members = []
        for block in range(self.config.head_blocks):
            members += [
                parts.dense(self.config.bottleneck_units, deviation=0.01),
                # At full scale the norms would start near 44, and a radius of 25 would shrink them.
                parts.norm(f"head_norm_{block + 1}" if block else "head_norm", transnorm_scale=0.5),
                parts.relu(),
                L2PreservedDropout(self.config.dropout, dtype=parts.policy),
            ]
        return members

    def default_optimizer(self) -> keras.Optimizer:
        if self.config.total_steps:
            warnings.warn(
                "AFN's published learning rate is constant, so `total_steps` changes nothing. For "
                "a rate that decays, pass an optimizer with a schedule to `compile`.",
                stacklevel=2,
            )
        return MomentumSGD(float(self.config.learning_rate))


class HAFN(AFN, name="hafn"):
    """Hard AFN: pulls each domain's mean feature norm to one radius. Lambda is `transfer_weight`.

    >>> tfuda.HAFN(backbone, num_classes=3, radius=20).config.transfer_weight
    0.05
    """

    @dataclasses.dataclass(frozen=True)
    class Config(AFNConfig):
        radius: float = declare("The mean feature norm to reach.", 25.0, above=0)
        warmup_steps: int = declare("How many of the steps come first and see the source alone.", 0)

    def _penalty(self, features: Tensor) -> Tensor:
        return hard_feature_norm_loss(features, self.config.radius)

    def target_weight(self) -> Tensor:
        return ops.cast(ops.greater_equal(self.step, self.config.warmup_steps), "float32")

    def forward_domains(self, source: Tensor, target: Tensor) -> tuple[Outputs, Outputs]:
        if self.config.warmup_steps:
            # The source stands in, so that no statistic and no alpha sees the target either.
            target = ops.where(self.target_weight() > 0, ops.cast(target, source.dtype), source)
        return super().forward_domains(source, target)


class SAFN(AFN, name="safn"):
    """Stepwise AFN: at every step, asks each example for a slightly larger feature norm.

    Its transfer loss is constant in value; the two logged feature norms show its effect.

    >>> model = tfuda.SAFN(backbone, num_classes=3, delta_r=0.5)
    >>> model.compile()
    >>> history = model.fit(tfuda.pair(source, target, 8), steps_per_epoch=2, verbose=0).history
    >>> round(history["transfer_loss"][0], 2)
    0.5
    """

    @dataclasses.dataclass(frozen=True)
    class Config(AFNConfig):
        delta_r: float = declare("The feature norm's growth per step.", 1.0, above=0)
        max_norm: float | None = declare("Where the feature norm stops growing.", above=0)

    def _penalty(self, features: Tensor) -> Tensor:
        return stepwise_feature_norm_loss(features, self.config.delta_r, self.config.max_norm)
