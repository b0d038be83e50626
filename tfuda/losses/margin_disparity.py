"""Margin Disparity Discrepancy (Zhang et al., ICML 2019)."""

from keras import ops

from tfuda.types import Tensor


def agreement_loss(logits: Tensor, adversary_logits: Tensor) -> Tensor:
    """`mean(-log p'[argmax(logits)])` with `p' = softmax(adversary_logits)`: `(n, classes)`."""
    predicted = ops.argmax(logits, axis=-1)
    return ops.mean(
        ops.sparse_categorical_crossentropy(predicted, adversary_logits, from_logits=True)
    )


def disagreement_loss(logits: Tensor, adversary_logits: Tensor) -> Tensor:
    """`mean(-log(1 - p'[argmax(logits)]))`, for the same arguments.

    `1 - p'` is the other classes' share, taken from their logits: a difference would round to 0.
    """
    classes = ops.arange(ops.shape(logits)[-1], dtype="int32")
    is_predicted = ops.equal(ops.argmax(logits, axis=-1)[:, None], classes)
    others = ops.where(is_predicted, -1e9, adversary_logits)
    return ops.mean(ops.logsumexp(adversary_logits, axis=-1) - ops.logsumexp(others, axis=-1))
