"""The penalties of Xu et al., "Larger Norm More Transferable" (ICCV 2019), for one domain."""

from keras import ops

from tfuda.types import Tensor


def feature_norms(features: Tensor) -> Tensor:
    """Each example's L2 norm `h`: `(n, width)` to `(n,)`."""
    # ReLU and dropout can zero a whole row, where the root's gradient would be infinite.
    return ops.sqrt(ops.maximum(ops.sum(ops.square(features), axis=-1), 1e-12))


def hard_feature_norm_loss(features: Tensor, radius: float) -> Tensor:
    """Equation 7: `L = (mean(h) - radius)^2`, for features of shape `(n, width)`."""
    return ops.square(ops.mean(feature_norms(features)) - radius)


def stepwise_feature_norm_loss(
    features: Tensor, delta_r: float, max_norm: float | None = None
) -> Tensor:
    """Equations 9 and 10: `L = mean((h - min(stop_gradient(h) + delta_r, max_norm))^2)`.

    Below the cap the value is always `delta_r^2`, and only the gradient matters. Equation 10
    prints max, but the cap that its text describes needs min. Features are `(n, width)`.
    """
    norms = feature_norms(features)
    goals = ops.stop_gradient(norms) + delta_r
    if max_norm is not None:
        goals = ops.minimum(goals, max_norm)
    return ops.mean(ops.square(norms - goals))
