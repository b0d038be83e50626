"""The adversary's loss in DANN (Ganin et al., JMLR 2016) and CDAN (Long et al., NeurIPS 2018)."""

from keras import ops

from tfuda.types import Tensor


def domain_adversarial_loss(
    source_logits: Tensor,
    target_logits: Tensor,
    source_weights: Tensor = None,
    target_weights: Tensor = None,
) -> Tensor:
    """Binary cross-entropy for telling the source (1) from the target (0).

        L = (sum_s w_s softplus(-z_s) / sum_s w_s + sum_t w_t softplus(z_t) / sum_t w_t) / 2

    As in the program of CDAN's authors, no gradient flows through the two sums of weights.

    Args:
        source_logits, target_logits: The adversary's outputs `z`, `(n,)`.
        source_weights, target_weights: `w`, `(n,)`; all 1 by default.
    """
    source_loss = _weighted_mean(ops.softplus(-source_logits), source_weights)
    target_loss = _weighted_mean(ops.softplus(target_logits), target_weights)
    return (source_loss + target_loss) / 2


def domain_accuracy(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """The share of examples whose domain the adversary gets right; 0.5 is chance."""
    right = ops.concatenate([source_logits > 0, target_logits <= 0])
    return ops.mean(ops.cast(right, "float32"))


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    if weights is None:
        return ops.mean(values)
    return ops.sum(weights * values) / ops.stop_gradient(ops.sum(weights))
