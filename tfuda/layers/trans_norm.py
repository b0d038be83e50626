"""Transferable Normalization (Wang et al., NeurIPS 2019)."""

import keras
from keras import ops

from tfuda.layers.domain_norm import DomainNorm
from tfuda.layers.paired_normalization import normalize_pair
from tfuda.types import DOMAINS, DomainName, Tensor

# Smaller examples stay in the processor's cache, where compiling saves less than it costs.
_FUSED_FROM_ELEMENTS = 8192


@keras.saving.register_keras_serializable(package="tfuda")
class TransNorm(DomainNorm):
    """Batch normalization for a batch whose first half is source and second half target.

    Train it inside a tfuda method, by the `fit` of `tfuda.adaptable(model)`, or on concatenated
    batches in your own loop. Keras's own `fit` is refused, as it would feed one domain.

    Each half is normalized by its own mean and biased variance. Then, per channel,

        d = |mean_s / sqrt(var_s + epsilon) - mean_t / sqrt(var_t + epsilon)|
        alpha = channels * (1 + d)^-1 / sum((1 + d)^-1)
        y = output_scale * (1 + alpha) * (gamma * x_hat + beta)

    with no gradient through `alpha`. At inference, and when frozen, every image is normalized by
    the target's moving statistics, and `alpha` comes from both domains' moving statistics.

    >>> layer = tfuda.TransNorm(momentum=0.0)
    >>> outputs = layer(np.array([[0.0], [2.0], [10.0], [30.0]]), training=True)
    >>> layer.moving_mean.numpy().tolist()
    [[1.0], [20.0]]

    Args:
        axis: The channel axis; any but the batch axis.
        momentum: The share of a moving statistic that each step keeps.
        epsilon: Added to the variance.
        synchronized: Whether to take each domain's statistics over all `tf.distribute` replicas,
            whose batches must be equally large. The moving statistics are averaged either way.
        output_scale: A constant factor. At the paper's 1 the layer doubles its output on
            average; at 0.5 it starts out equal to batch normalization.

    The other arguments are those of `keras.layers.BatchNormalization`.

    Attributes:
        moving_mean, moving_variance: Shape `(2, channels)`; the source's row, then the target's.
    """

    @property
    def kind(self) -> str:
        return "transnorm"

    @property
    def alpha(self) -> Tensor:
        """Each channel's transferability by the moving statistics; the mean is 1."""
        return self._alpha(ops.copy(self.moving_mean), ops.copy(self.moving_variance))

    def folded(self, domain: DomainName) -> dict[str, Tensor]:
        row = DOMAINS.index(domain)
        gamma, beta = self._gamma_and_beta()
        gain = self.output_scale * (1 + self.alpha)
        return {
            "scale": gain * gamma,
            "offset": gain * beta,
            "mean": self.moving_mean[row],
            "variance": self.moving_variance[row],
        }

    def _normalize(self, pair: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return normalize_pair(
            pair,
            *self._gamma_and_beta(),
            gain=lambda mean, variance: self.output_scale * (1 + self._alpha(mean, variance)),
            epsilon=self.epsilon,
            synchronized=self.synchronized,
            fuse=self._example_size >= _FUSED_FROM_ELEMENTS,
        )

    def _alpha(self, mean: Tensor, variance: Tensor) -> Tensor:
        closeness = self._closeness(self._distance(mean, variance))
        return closeness / ops.mean(closeness)

    def _distance(self, mean: Tensor, variance: Tensor) -> Tensor:
        source, target = ops.unstack(mean * ops.rsqrt(variance + self.epsilon))
        return ops.abs(source - target)

    def _closeness(self, distance: Tensor) -> Tensor:
        return 1 / (1 + distance)
