"""The arguments that every method takes."""

import dataclasses
import math
import random
from typing import Any, Self, TypedDict

import keras

from tfuda.layers import DOMAIN_NORMS, DomainNorm
from tfuda.surgery.graph import all_layers

HEAD_NORMS = ("bn", *DOMAIN_NORMS)


@dataclasses.dataclass(frozen=True)
class Options:
    """The keyword arguments common to all methods. A method may have defaults of its own.

    Attributes:
        norm: The head's norm, `"transnorm"`, `"bn"`, or one of `tfuda.experimental`'s. By default
            it follows the backbone's.
        total_steps: The run's length. If given, the schedules stretch to it; otherwise they are
            the published ones, made for 10,000 steps or more.
        bottleneck_units: The width of the features that are adapted.
        dropout: The rate of the head's and the adversary's dropout, where they have any.
        transfer_weight: The weight of the method's own loss beside the source's cross-entropy.
        entropy_weight: The weight of the mean target entropy; the papers' "+ENT" is 0.1.
        learning_rate: The published optimizer's initial rate.
        backbone_rate: The backbone's learning rate as a share of the head's, with any optimizer.
        weight_decay: Coupled weight decay on every trainable weight, with any optimizer.
        synchronized: Whether the head's norm takes its statistics over all replicas. By default
            it does if a norm in the backbone does.
        seed: Decides the head's initial weights and every dropout mask. By default it is drawn
            from Python's generator, which `keras.utils.set_random_seed` sets.
    """

    norm: str | None = None
    total_steps: int | None = None
    bottleneck_units: int = 256
    dropout: float = 0.5
    transfer_weight: float = 1.0
    entropy_weight: float = 0.0
    learning_rate: float = 0.01
    backbone_rate: float = 0.1
    weight_decay: float = 1e-3
    synchronized: bool | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.norm not in (None, *HEAD_NORMS):
            raise ValueError(f"`norm` must be one of {HEAD_NORMS}. Received: norm={self.norm!r}")
        if not 0 <= self.dropout < 1:
            raise ValueError(
                f"`dropout` must be at least 0 and below 1. Received: dropout={self.dropout}"
            )
        require_positive(total_steps=self.total_steps, bottleneck_units=self.bottleneck_units)
        for name in (
            "transfer_weight",
            "entropy_weight",
            "learning_rate",
            "backbone_rate",
            "weight_decay",
        ):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"`{name}` must be 0 or more. Received: {name}={value}")

    def following(self, backbone: keras.Model) -> Self:
        """Fills in the options that were left open, so that a saved model keeps them."""
        layers = all_layers(backbone)
        inherited = {
            "norm": next((layer.kind for layer in layers if isinstance(layer, DomainNorm)), "bn"),
            "synchronized": any(getattr(layer, "synchronized", False) for layer in layers),
            "seed": random.getrandbits(30),
        }
        unset: dict[str, Any] = {k: v for k, v in inherited.items() if getattr(self, k) is None}
        return dataclasses.replace(self, **unset)


class CommonArguments(TypedDict, total=False):
    """`Options` and `keras.Model`'s own arguments, for type checkers."""

    norm: str | None
    total_steps: int | None
    bottleneck_units: int
    dropout: float
    transfer_weight: float
    entropy_weight: float
    learning_rate: float
    backbone_rate: float
    weight_decay: float
    synchronized: bool | None
    seed: int | None
    name: str
    dtype: Any
    trainable: bool


def require_positive(**arguments: float | None) -> None:
    for name, value in arguments.items():
        if value is not None and not value > 0:
            raise ValueError(f"`{name}` must be positive. Received: {name}={value}")
