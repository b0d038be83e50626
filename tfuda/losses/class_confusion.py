"""Minimum Class Confusion (Jin et al., ECCV 2020)."""

from keras import ops

from tfuda.losses.entropy import certainty_weights, entropy
from tfuda.types import Tensor


def class_confusion_loss(logits: Tensor, temperature: float) -> Tensor:
    """How much pairs of classes share the predictions on a target batch, `(n, classes)`.

        P = softmax(logits / temperature)
        w = stop_gradient(1 + exp(-H(P)))
        C = P^T diag(w) P, each row divided by its sum
        L = (sum(C) - trace(C)) / classes

    The paper scales `w` to sum to `n`; dividing the rows cancels that.
    """
    softened = logits / temperature
    probabilities = ops.softmax(softened)
    weighted = ops.stop_gradient(certainty_weights(entropy(softened)))[:, None] * probabilities
    # The rows of P sum to 1, so C's diagonal and row sums need no classes-by-classes matrix.
    diagonal = ops.sum(weighted * probabilities, axis=0)
    row_sums = ops.sum(weighted, axis=0)
    return 1 - ops.mean(diagonal / ops.maximum(row_sums, 1e-12))
