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
        gain = ops.convert_to_numpy(_gain(norm, *moments[norm])) if alpha else 1.0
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


def _gain(norm: BatchNormalization, mean: Tensor, variance: Tensor) -> Tensor:
    """TransNorm's `(1 + alpha) / 2`, between the stored statistics and these."""
    if not norm.scale:
        return ops.ones_like(mean)
    stored = ops.divide(norm.moving_mean, ops.sqrt(ops.add(norm.moving_variance, norm.epsilon)))
    closeness = 1 / (1 + ops.abs(stored - ops.divide(mean, ops.sqrt(variance + norm.epsilon))))
    return (1 + closeness / ops.mean(closeness)) / 2


class _MeasuringNorm(BatchNormalization):
    """Keeps the count, mean and variance of all its inputs so far in `seen`."""

    uses_batch_statistics = uses_alpha = False

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        shape = (3, input_shape[self.axis])
        self.seen = self.add_weight(shape, "zeros", "float32", trainable=False, autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        axes = [axis for axis in range(len(inputs.shape)) if axis != self.axis % len(inputs.shape)]
        mean, variance = ops.moments(ops.cast(inputs, "float32"), axes)
        self._add(ops.cast(ops.shape(inputs)[0], "float32"), mean, variance)
        outputs = super().call(inputs, training=self.uses_batch_statistics)
        if not self.uses_alpha:
            return outputs
        gain = ops.expand_dims(_gain(self, mean, variance), axes)
        return outputs * ops.cast(gain, outputs.dtype)

    def _add(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        """Merges the moments, since sums of squares would lose a small variance in float32."""
        old_count, old_mean, old_variance = ops.unstack(self.seen)
        share, step = count / (old_count + count), mean - old_mean
        variance = (1 - share) * (old_variance + share * step**2) + share * variance
        self.seen.assign(ops.stack([old_count + count, old_mean + share * step, variance]))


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
        nothing_seen = np.zeros((3, *layer.moving_mean.shape))
        return Replacement(probes[layer], [*layer.weights, nothing_seen])

    probe, count = rewrite(model, measuring), 0
    probe.jit_compile = False
    for batch in batches:
        # An eager call would hold every layer's output at once: 12 GB for 64 images in ResNet-50.
        probe.predict_on_batch(batch)
        count += len(batch)
    if not count:
        raise ValueError("`batches` must hold some images. Received: none")
    return {norm: tuple(probes[norm].seen.numpy()[1:]) for norm in probes}
