"""The training pass of per-domain normalization, with its gradient written by hand.

Automatic differentiation would keep several copies of the activations and pass over them a
dozen times. This keeps one, and never splits or concatenates the batch.
"""

from collections.abc import Callable

from keras import ops

from tfuda.types import Tensor


def normalize_pair(
    pair: Tensor,
    gamma: Tensor,
    beta: Tensor,
    gain: Callable[[Tensor, Tensor], Tensor],
    epsilon: float,
    synchronized: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Computes `gain * (gamma * x_hat + beta)`, each domain normalized by its own moments.

    Args:
        pair: `(2, rows, channels)` or `(2, rows, channels, columns)`.
        gamma, beta: `(channels,)`.
        gain: Maps the means and variances to a factor per channel. It is not differentiated.
        epsilon: Added to the variance.
        synchronized: Whether the moments are those of all replicas together.

    Returns:
        The outputs, and the means and variances, `(2, channels)`, which carry no gradient.
    """
    axes = (1,) if len(pair.shape) == 3 else (1, 3)

    def spread(per_channel: Tensor) -> Tensor:
        return ops.expand_dims(per_channel, axes)

    def over_replicas(local_mean: Tensor) -> Tensor:
        if not synchronized:
            return local_mean
        # The only collective in keras.ops. Its variance cancels badly, so only the mean is used.
        return ops.moments(local_mean[None], axes=[0], synchronized=True)[0]

    constant = ops.stop_gradient(pair)
    mean = over_replicas(ops.mean(constant, axes))
    # Two passes: E[x^2] - E[x]^2 would save little, and cancels where the mean is large.
    variance = over_replicas(ops.mean(ops.square(constant - spread(mean)), axes))
    inverse_deviation = ops.rsqrt(variance + epsilon)
    factor = gain(mean, variance)
    count = ops.cast(ops.size(pair) // ops.size(mean), pair.dtype)

    @ops.custom_gradient
    def scale_and_shift(pair: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Callable]:
        scale = factor * gamma * inverse_deviation

        def backward(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
            upstream = args[0] if upstream is None else upstream
            total = ops.sum(upstream, axes)
            # The sum of upstream * x_hat, without forming x_hat.
            projection = (ops.sum(upstream * pair, axes) - total * mean) * inverse_deviation
            through_mean, through_variance = ops.unstack(
                over_replicas(ops.stack([total, projection]) / count)
            )
            slope = -through_variance * inverse_deviation
            intercept = -through_mean - slope * mean
            # In this order every operation can write over its first operand.
            return (
                (pair * spread(slope) + spread(intercept) + upstream) * spread(scale),
                factor * ops.sum(projection, 0),
                factor * ops.sum(total, 0),
            )

        return pair * spread(scale) + spread(factor * beta - scale * mean), backward

    return scale_and_shift(pair, gamma, beta), mean, variance
