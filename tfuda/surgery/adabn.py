"""Adaptive Batch Normalization (Li et al., 2016)."""

from collections.abc import Iterable

import keras
import numpy as np
from keras.layers import BatchNormalization

from tfuda.surgery.graph import all_layers
from tfuda.surgery.rewrite import Replacement, rewrite
from tfuda.types import Tensor


class _MeasuringNorm(BatchNormalization):
    """Uses and records each batch's own statistics, while dropout around it stays off."""

    def call(self, inputs: Tensor) -> Tensor:
        return super().call(inputs, training=True)


def adabn(model: keras.Model, batches: Iterable[Tensor]) -> keras.Model:
    """Returns a copy of `model` whose batch normalization has the statistics of `batches`.

    Frozen layers keep theirs.

    Args:
        model: A Functional or built Sequential model, such as a method's `classifier()`.
        batches: Finitely many batches of one domain's images. They must be shuffled, because each
            layer sees what the layers before it made of that batch alone.
    """

    def measuring(layer: keras.Layer) -> Replacement | None:
        if not _is_adaptable(layer):
            return None
        config = layer.get_config() | {"momentum": 0.0, "synchronized": False}
        return Replacement(_MeasuringNorm.from_config(config), layer.weights)

    probe = rewrite(model, measuring)
    norms = list(filter(_is_adaptable, all_layers(probe)))
    # Each norm's sums of the batches' means, and of their mean squares.
    sums = [np.zeros((2, *norm.moving_mean.shape)) for norm in norms]
    count = 0
    for batch in batches:
        probe(batch, training=False)
        count += len(batch)
        for norm, total in zip(norms, sums, strict=True):
            mean = norm.moving_mean.numpy().astype("float64")
            total += len(batch) * np.stack([mean, norm.moving_variance.numpy() + mean**2])
    if not count:
        raise ValueError("`batches` must hold some images. Received: none")

    adapted = rewrite(model)
    for norm, total in zip(filter(_is_adaptable, all_layers(adapted)), sums, strict=True):
        mean, mean_square = total / count
        norm.moving_mean.assign(mean)
        norm.moving_variance.assign(np.maximum(mean_square - mean**2, 0))
    return adapted


def _is_adaptable(layer: keras.Layer) -> bool:
    return isinstance(layer, BatchNormalization) and layer.trainable
