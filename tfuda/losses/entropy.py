"""The entropy of predictions (Grandvalet and Bengio, NeurIPS 2004)."""

from keras import ops

from tfuda.types import Tensor


def entropy(logits: Tensor) -> Tensor:
    """`H = -sum_k p_k log p_k` in nats, with `p = softmax(logits)`: `(n, classes)` to `(n,)`."""
    log_probabilities = ops.log_softmax(logits)
    return -ops.sum(ops.exp(log_probabilities) * log_probabilities, axis=-1)


def certainty_weights(entropies: Tensor) -> Tensor:
    """`w = 1 + exp(-H)`, by which CDAN and MCC favour confident examples: `(n,)` to `(n,)`."""
    return 1 + ops.exp(-entropies)
