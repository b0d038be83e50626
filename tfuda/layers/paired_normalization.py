"""The training pass of per-domain normalization, with its gradient written by hand.

Automatic differentiation would keep several copies of the activations and pass over them a
dozen times. This keeps one, passes over it six times, and never splits or concatenates the batch.
Half-precision activations stay so in memory, and each pass widens them as it reads them.
"""

import functools
from collections.abc import Callable

import keras
from keras import ops

from tfuda.fusion import fused
from tfuda.types import Tensor


def normalize_pair(
    pair: Tensor,
    gamma: Tensor,
    beta: Tensor,
    gain: Callable[[Tensor, Tensor], Tensor],
    epsilon: float,
    synchronized: bool,
    fuse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Computes `gain * (gamma * x_hat + beta)`, each domain normalized by its own moments.

    Args:
        pair: `(2, rows, channels)` or `(2, rows, channels, columns)`.
        gamma, beta: `(channels,)`.
        gain: Maps the means and variances to a factor per channel. It is not differentiated.
        epsilon: Added to the variance.
        synchronized: Whether the moments are those of all replicas together.
        fuse: Whether `pair` is large enough to repay compiling each pass.

    Returns:
        The outputs, and the means and variances, `(2, channels)`, which carry no gradient.
    """
    one_pass = functools.partial(_one_pass, fuse)
    mean, variance = moments_of_pair(ops.stop_gradient(pair), synchronized, fuse)
    inverse_deviation = ops.rsqrt(variance + epsilon)
    factor = gain(mean, variance)

    @ops.custom_gradient
    def normalize(pair: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Callable]:
        scale = factor * gamma * inverse_deviation

        def backward(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
            upstream = args[0] if upstream is None else upstream
            total = one_pass(_sum_rows, upstream)
            # The sum of upstream * x_hat, without forming x_hat.
            products = one_pass(_sum_of_products, upstream, pair)
            projection = (products - total * mean) * inverse_deviation
            through_mean, through_variance = ops.unstack(
                _over_replicas(ops.stack([total, projection]) / _row_count(pair), synchronized)
            )
            slope = -through_variance * inverse_deviation
            intercept = -through_mean - slope * mean
            return (
                one_pass(_input_gradient, pair, upstream, slope, intercept, scale),
                factor * ops.sum(projection, 0),
                factor * ops.sum(total, 0),
            )

        # Detached, or TensorFlow would keep the kernel's intermediates for a gradient of its own.
        operands = map(ops.stop_gradient, (pair, scale, factor * beta - scale * mean))
        return one_pass(scale_and_shift, *operands), backward

    return normalize(pair, gamma, beta), mean, variance


def moments_of_pair(pair: Tensor, synchronized: bool, fuse: bool = False) -> tuple[Tensor, Tensor]:
    """Each domain's mean and biased variance, `(2, channels)`."""
    count = _row_count(pair)
    mean = _over_replicas(_one_pass(fuse, _sum_rows, pair) / count, synchronized)
    # Two passes: E[x^2] - E[x]^2 would save little, and cancels where the mean is large.
    squares = _one_pass(fuse, _sum_of_squares, pair, mean)
    return mean, _over_replicas(squares / count, synchronized)


def scale_and_shift(pair: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Applies a `(2, channels)` factor and summand."""
    return ops.cast(_affine(pair, scale, shift), pair.dtype)


def _affine(pair: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return _widened(pair) * _spread(scale, pair) + _spread(shift, pair)


def _widened(tensor: Tensor) -> Tensor:
    """Half precision is too coarse for statistics."""
    return ops.cast(tensor, _wide_dtype(tensor))


def _wide_dtype(tensor: Tensor) -> str:
    return keras.backend.result_type(tensor.dtype, "float32")


def _one_pass(fuse: bool, function: Callable, *tensors: Tensor) -> Tensor:
    return (fused(function) if fuse else function)(*tensors)


def _over_replicas(local_mean: Tensor, synchronized: bool) -> Tensor:
    if not synchronized:
        return local_mean
    # The only collective in keras.ops. Its variance cancels badly, so only the mean is used.
    return ops.moments(local_mean[None], axes=[0], synchronized=True)[0]


def _sum_rows(pair: Tensor) -> Tensor:
    return ops.sum(_widened(pair), _row_axes(pair))


def _sum_of_squares(pair: Tensor, mean: Tensor) -> Tensor:
    return _sum_rows(ops.square(_widened(pair) - _spread(mean, pair)))


def _sum_of_products(upstream: Tensor, pair: Tensor) -> Tensor:
    return _sum_rows(_widened(upstream) * _widened(pair))


def _input_gradient(
    pair: Tensor, upstream: Tensor, slope: Tensor, intercept: Tensor, scale: Tensor
) -> Tensor:
    gradient = (_affine(pair, slope, intercept) + _widened(upstream)) * _spread(scale, pair)
    return ops.cast(gradient, pair.dtype)


def _row_count(pair: Tensor) -> Tensor:
    return ops.cast(ops.size(pair) // (2 * pair.shape[2]), _wide_dtype(pair))


def _row_axes(pair: Tensor) -> tuple[int, ...]:
    return (1,) if len(pair.shape) == 3 else (1, 3)


def _spread(per_channel: Tensor, pair: Tensor) -> Tensor:
    return ops.expand_dims(per_channel, _row_axes(pair))
