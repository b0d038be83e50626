"""Giving a model's batch normalization the statistics of other images."""

from collections.abc import Iterable

import keras
import numpy as np
from keras import ops
from keras.layers import BatchNormalization

from tfuda.surgery.rewrite import Replacement, rewrite
from tfuda.types import Tensor


def adabn(model: keras.Model, batches: Iterable[Tensor], *, alpha: bool = False) -> keras.Model:
    """Returns a copy of `model` whose batch normalization has the statistics of `batches`.

    This is Adaptive Batch Normalization (Li et al., 2016). Frozen layers keep their statistics.

    Args:
        model: A Functional or built Sequential model, such as a method's `classifier()`.
        batches: Finitely many batches of one domain's images. They must be shuffled, because each
            layer sees what the layers before it made of that batch alone.
        alpha: Whether to weight the channels as TransNorm does, with the stored statistics for the
            source's. The weights go into gamma and beta, so a layer without a gamma gets none.
    """
    moments = _input_moments(model, batches, uses_batch_statistics=True, uses_alpha=alpha)

    def with_new_statistics(norm: keras.Layer) -> Replacement | None:
        if norm not in moments:
            return None
        gain = _gain(norm, *moments[norm]) if alpha else 1.0
        parameters = [gain * weight for weight in norm.get_weights()[:-2]]
        return Replacement(type(norm).from_config(norm.get_config()), [*parameters, *moments[norm]])

    return rewrite(model, with_new_statistics)


def anchor_batchnorm(model: keras.Model, batches: Iterable[Tensor]) -> keras.Model:
    """Returns a copy of `model` that has the statistics of `batches`, and the same outputs.

    Training normalizes by each batch's statistics, which some pretrained weights do not survive.
    The copy makes up for the difference, so on images like these it is the pretrained network:

        gamma' = gamma * new_deviation / old_deviation
        beta' = beta + gamma * (new_mean - old_mean) / old_deviation

    Frozen layers are left as they are. A layer without a gamma or a beta gets one.

    Args:
        model: A Functional or built Sequential model.
        batches: Finitely many batches of source images; a hundred images are enough.
    """
    moments = _input_moments(model, batches, uses_batch_statistics=False)

    def anchored(norm: keras.Layer) -> Replacement | None:
        if norm not in moments:
            return None
        mean, variance = moments[norm]
        gamma = norm.gamma.numpy() if norm.scale else 1.0
        beta = norm.beta.numpy() if norm.center else 0.0
        slope = gamma / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
        gamma = slope * np.sqrt(variance + norm.epsilon)
        beta = beta + slope * (mean - norm.moving_mean.numpy())
        layer = type(norm).from_config(norm.get_config() | {"scale": True, "center": True})
        return Replacement(layer, [gamma, beta, mean, variance])

    return rewrite(model, anchored)


def _gain(norm: BatchNormalization, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """TransNorm's `(1 + alpha) / 2`, between the stored statistics and these."""
    if not norm.scale:
        return np.ones_like(mean)
    stored = norm.moving_mean.numpy() / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    closeness = 1 / (1 + np.abs(stored - mean / np.sqrt(variance + norm.epsilon)))
    return (1 + closeness / closeness.mean()) / 2


class _MeasuringNorm(BatchNormalization):
    """Adds up the moments of its inputs. It must be called eagerly."""

    uses_batch_statistics = uses_alpha = False
    # The sums of the examples' means, and of their mean squares.
    sums: np.ndarray | float = 0.0

    def call(self, inputs: Tensor) -> Tensor:
        axes = [axis for axis in range(inputs.ndim) if axis != self.axis % inputs.ndim]
        moments = ops.moments(ops.cast(inputs, "float32"), axes)
        mean, variance = (ops.convert_to_numpy(each).astype("float64") for each in moments)
        self.sums = self.sums + len(inputs) * np.stack([mean, variance + mean**2])
        outputs = super().call(inputs, training=self.uses_batch_statistics)
        if not self.uses_alpha:
            return outputs
        gain = np.expand_dims(_gain(self, mean, variance), axes)
        return outputs * ops.cast(gain, outputs.dtype)


def _input_moments(
    model: keras.Model,
    batches: Iterable[Tensor],
    uses_batch_statistics: bool,
    uses_alpha: bool = False,
) -> dict[keras.Layer, tuple[np.ndarray, np.ndarray]]:
    """The mean and variance of what reaches each trainable batch norm, with dropout off."""
    probes = {}

    def measuring(layer: keras.Layer) -> Replacement | None:
        if not (isinstance(layer, BatchNormalization) and layer.trainable):
            return None
        # At this momentum the stored statistics stay as they are.
        changes = {"synchronized": False, "momentum": 1.0}
        probes[layer] = _MeasuringNorm.from_config(layer.get_config() | changes)
        probes[layer].uses_alpha = uses_alpha
        probes[layer].uses_batch_statistics = uses_batch_statistics
        return Replacement(probes[layer], layer.weights)

    probe, count = rewrite(model, measuring), 0
    for batch in batches:
        probe(batch, training=False)
        count += len(batch)
    if not count:
        raise ValueError("`batches` must hold some images. Received: none")
    means = {norm: np.asarray(probes[norm].sums) / count for norm in probes}
    return {norm: (m, np.maximum(square - m**2, 0)) for norm, (m, square) in means.items()}
