"""The other ways to weigh channels in Table 6 of Wang et al. (NeurIPS 2019)."""

from typing import Any

import keras
from keras import ops

from tfuda.layers.trans_norm import TransNorm
from tfuda.types import Tensor

ABLATIONS = ("one", "means", "wasserstein", "softmax", "gaussian")


@keras.saving.register_keras_serializable(package="tfuda")
class AblatedTransNorm(TransNorm):
    """`TransNorm` with one part of alpha's formula exchanged.

    Args:
        ablation: `"one"` fixes alpha at 1. `"means"` takes `d = |mean_s - mean_t|`, and
            `"wasserstein"` `d = (mean_s - mean_t)^2 + (deviation_s - deviation_t)^2`.
            `"softmax"` and `"gaussian"` put `exp(-d)` and `exp(-d^2)` in place of `(1 + d)^-1`.
    """

    def __init__(self, *, ablation: str, **kwargs: Any) -> None:
        if ablation not in ABLATIONS:
            raise ValueError(
                f"`ablation` must be one of {ABLATIONS}. Received: ablation={ablation!r}"
            )
        super().__init__(**kwargs)
        self.ablation = ablation

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"ablation": self.ablation}

    @property
    def kind(self) -> str:
        return f"transnorm:{self.ablation}"

    def _distance(self, mean: Tensor, variance: Tensor) -> Tensor:
        if self.ablation == "means":
            return ops.abs(mean[0] - mean[1])
        if self.ablation == "wasserstein":
            deviation = ops.sqrt(variance)
            return ops.square(mean[0] - mean[1]) + ops.square(deviation[0] - deviation[1])
        return super()._distance(mean, variance)

    def _closeness(self, distance: Tensor) -> Tensor:
        if self.ablation == "one":
            return ops.ones_like(distance)
        if self.ablation in ("softmax", "gaussian"):
            exponent = distance if self.ablation == "softmax" else ops.square(distance)
            # The shift cancels in alpha, and keeps all channels from underflowing together.
            return ops.exp(ops.min(exponent) - exponent)
        return super()._closeness(distance)
