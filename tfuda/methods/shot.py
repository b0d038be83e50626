"""Adapting a finished classifier without its source images."""

import dataclasses
from typing import Any

from keras import ops

from tfuda.declarations import fields_of
from tfuda.losses.entropy import entropy
from tfuda.methods.base import Method, Outputs
from tfuda.methods.config import MethodConfig, redeclare
from tfuda.types import Tensor


class SHOT(Method, name="shot"):
    """Source Hypothesis Transfer (Liang et al., ICML 2020).

    The classifying layer stays as it is, and the features learn low entropy for each image, high
    entropy for the batch's mean, and the pseudo-labels. It fits on `(images, guesses)`.

    >>> trained = tfuda.SourceOnly(backbone, num_classes=3)
    >>> trained.compile()
    >>> history = trained.fit(*source, verbose=0)
    >>> model = tfuda.SHOT(backbone, num_classes=3, teacher_weight=1)
    >>> model.start_from(trained)
    >>> model.compile()
    >>> history = model.fit(target, trained.predict(target, verbose=0).argmax(1), verbose=0)
    >>> model.output_layer.trainable
    False
    """

    @dataclasses.dataclass(frozen=True)
    class Config(MethodConfig):
        # At the paper's 1, beside 0.3 for the pseudo-labels, an uneven target is forced to be even.
        transfer_weight: float = redeclare("transfer_weight", 0.3)

    needs_source = False
    unused_parameters = ("dropout", "entropy_weight")

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if self.backbone.trainable_weights or self.bottleneck.trainable_weights:
            self.output_layer.trainable = False

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        # Logits whose softmax is the batch's mean prediction.
        mean = ops.logsumexp(ops.log_softmax(target["logits"]), axis=0, keepdims=True)
        return ops.mean(entropy(target["logits"])) - ops.mean(entropy(mean))


class Statistics(Method, name="statistics"):
    """Trains nothing: a run only gives the model's batch norms the target's statistics."""

    needs_source = False
    unused_parameters = tuple(fields_of(MethodConfig))
