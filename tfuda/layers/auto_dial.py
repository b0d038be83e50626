"""Automatic Domain Alignment Layers (Carlucci et al., ICCV 2017)."""

import keras
from keras import ops

from tfuda.layers.domain_norm import DomainNorm
from tfuda.layers.paired_normalization import moments_of_pair, scale_and_shift
from tfuda.types import DOMAINS, DomainName, Shape, Tensor


class _FromHalfToOne(keras.constraints.Constraint):
    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, 0.5, 1.0)


@keras.saving.register_keras_serializable(package="tfuda")
class AutoDIAL(DomainNorm):
    """Normalizes each domain by the moments of a learned mixture of both.

        mean = a * own_mean + (1 - a) * other_mean
        variance = a * own_variance + (1 - a) * other_variance
                   + a * (1 - a) * (own_mean - other_mean)^2
        y = output_scale * (gamma * (x - mean) / sqrt(variance + epsilon) + beta)

    The batches and the arguments are those of `TransNorm`.

    Attributes:
        own_share: `a`, one scalar. It starts at 1, where the domains are apart, and stays at or
            above 0.5, where the layer is batch normalization.
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.own_share = self.add_weight(
            name="own_share",
            shape=(),
            dtype=self._statistics_dtype,
            initializer="ones",
            constraint=_FromHalfToOne(),
            autocast=False,
        )

    @property
    def kind(self) -> str:
        return "autodial"

    def folded(self, domain: DomainName) -> dict[str, Tensor]:
        row = DOMAINS.index(domain)
        gamma, beta = self._gamma_and_beta()
        mean, variance = self._mixed(ops.copy(self.moving_mean), ops.copy(self.moving_variance))
        return {
            "scale": self.output_scale * gamma,
            "offset": self.output_scale * beta,
            "mean": mean[row],
            "variance": variance[row],
        }

    def _normalize(self, pair: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Automatic differentiation would add up the pair's three gradients in half precision.
        pair = ops.cast(pair, self._statistics_dtype)
        moments = moments_of_pair(pair, self.synchronized)
        mean, variance = self._mixed(*moments)
        gamma, beta = self._gamma_and_beta()
        scale = self.output_scale * gamma * ops.rsqrt(variance + self.epsilon)
        return scale_and_shift(pair, scale, self.output_scale * beta - scale * mean), *moments

    def _mixed(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        own = ops.copy(self.own_share)
        other_mean, other_variance = ops.flip(mean, 0), ops.flip(variance, 0)
        between = own * (1 - own) * ops.square(mean - other_mean)
        return (
            own * mean + (1 - own) * other_mean,
            own * variance + (1 - own) * other_variance + between,
        )
