"""Augmentations: a crop for each image, and for some choices a layer after it."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfuda.extras import import_extra
from tfuda.training.resize import crop_view
from tfuda.types import DomainName, Tensor

_VALUE_RANGE = (0, 255)
_LEAST_ZOOM_SIDE = 0.65
_TINT_DEVIATION = 35
# Jitter's crop is at most as much smaller than the centre crop as the stored image is larger.
_JITTER_SIDES = (7 / 8, 8 / 7)
_JITTER_LIGHT = 1.4
_KERAS_CV_LAYERS: dict[str, tuple[str, dict]] = {
    "cv_randaugment": ("RandAugment", {"value_range": _VALUE_RANGE}),
    "cv_augmix": ("AugMix", {"value_range": _VALUE_RANGE}),
    "cv_gridmask": ("GridMask", {}),
    "cv_cutout": ("RandomCutout", {"height_factor": 0.5, "width_factor": 0.5}),
    "cv_color_jitter": (
        "RandomColorJitter",
        {
            "value_range": _VALUE_RANGE,
            "brightness_factor": (-0.2, 0.2),
            "contrast_factor": (0.0, 0.4),
            "saturation_factor": (0.3, 0.7),
            "hue_factor": (0.0, 0.1),
        },
    ),
}
# For digits and text: they vary the source towards what a target may look like, and never flip.
_FOR_THE_SOURCE = ("zoom", "recolor")
AUGMENTATIONS = (
    "none",
    "jitter",
    "crop",
    "resized_crop",
    *_FOR_THE_SOURCE,
    "randaugment",
    *_KERAS_CV_LAYERS,
)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Takes stored uint8 images of `stored_size` to float32 ones of `size`."""

    name: str
    stored_size: int
    size: int

    def check_installed(self) -> None:
        if self.name in _KERAS_CV_LAYERS:
            import_extra("cv", needed_for=f"--augment={self.name}")

    def of(self, domain: DomainName) -> "Augmentation":
        is_left_alone = domain == "target" and self.name in _FOR_THE_SOURCE
        return dataclasses.replace(self, name="none") if is_left_alone else self

    def draw_boxes(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Each image's (top, left, bottom, right), from 0 to 1; a flipped one has left > right.

        For `jitter`, a factor for the contrast and one for the brightness follow.
        """
        if self.name == "jitter":
            return _jitter_boxes(random, count, self.size / self.stored_size)
        if self.name == "zoom":
            return _zoom_boxes(random, count)
        if self.name == "resized_crop":
            height, width = _resized_crop_sides(random, count, self.stored_size)
        else:
            height = width = np.full(count, self.size)
        top, left = (random.integers(self.stored_size - side + 1) for side in (height, width))
        boxes = np.stack([top, left, top + height - 1, left + width - 1], axis=1)
        flipped = (random.random(count) < 0.5) & (self.name not in _FOR_THE_SOURCE)
        boxes[flipped] = boxes[flipped][:, [0, 3, 2, 1]]
        return (boxes / max(self.stored_size - 1, 1)).astype("float32")

    def make_transform(self) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """A function of images, their boxes and an integer seed, for use in `tf.data`."""
        after_crop = self._make_layer()

        def transform(images: Tensor, boxes: Tensor, seed: Tensor) -> Tensor:
            if self.name == "none":
                return tf.cast(crop_view(images, self.size, view=0), tf.float32)
            # Rounding must not push a box's edge outside, where the op would paint black.
            corners = tf.clip_by_value(boxes[:, :4], 1e-6, 1 - 1e-6)
            which = tf.range(images.shape[0])
            crops = tf.image.crop_and_resize(images, corners, which, [self.size] * 2)
            return (
                _relight(crops, boxes[:, 4:]) if self.name == "jitter" else after_crop(crops, seed)
            )

        return transform

    def _make_layer(self) -> Callable[[Tensor, Tensor], Tensor]:
        if self.name == "recolor":
            return _recolor
        if self.name == "randaugment":
            return _seeded(keras.layers.RandAugment(_VALUE_RANGE, dtype="float32"), self.size)
        if self.name in _KERAS_CV_LAYERS:
            keras_cv = import_extra("cv", needed_for=f"--augment={self.name}")
            class_name, arguments = _KERAS_CV_LAYERS[self.name]
            layer = getattr(keras_cv.layers, class_name)(**arguments)
            # Several of them branch on tensors in Python, which works only eagerly.
            return lambda images, seed: tf.ensure_shape(
                tf.py_function(layer, [images], tf.float32), images.shape
            )
        return lambda images, seed: images


def _jitter_boxes(random: np.random.Generator, count: int, centre_side: float) -> np.ndarray:
    sides = np.minimum(centre_side * random.uniform(*_JITTER_SIDES, (count, 2)), 1)
    corners = (1 - sides) * random.random((count, 2))
    factors = _JITTER_LIGHT ** random.uniform(-1, 1, (count, 2))
    return np.concatenate([corners, corners + sides, factors], axis=1, dtype="float32")


def _relight(images: Tensor, factors: Tensor) -> Tensor:
    """Changes the contrast and the brightness, and leaves the hues as they are."""
    contrast, brightness = tf.unstack(factors[:, None, None, None], axis=-1)
    mean = tf.reduce_mean(images, (1, 2, 3), keepdims=True)
    return tf.clip_by_value(((images - mean) * contrast + mean) * brightness, *_VALUE_RANGE)


def _zoom_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    """Near the middle, where digits and the like stand."""
    sides = random.uniform(_LEAST_ZOOM_SIDE, 1, (count, 2))
    corners = (1 - sides) * random.uniform(0.25, 0.75, (count, 2))
    return np.concatenate([corners, corners + sides], axis=1, dtype="float32")


def _recolor(images: Tensor, seed: Tensor) -> Tensor:
    """Turns each image's black into a random tinted grey, and its white into the opposite."""
    count = images.shape[0]
    grey = tf.random.stateless_uniform((count, 1, 1, 1), [seed, 0], 0, 255)
    tint = tf.random.stateless_normal((count, 1, 1, 3), [seed, 1], stddev=_TINT_DEVIATION)
    black = tf.clip_by_value(grey + tint, 0, 255)
    return black + (255 - 2 * black) * images / 255


def _resized_crop_sides(
    random: np.random.Generator, count: int, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """8% to 100% of the area, at ratios from 3:4 to 4:3: the first of ten draws that fits."""
    area = random.uniform(0.08, 1.0, (count, 10)) * side**2
    ratio = np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), (count, 10)))
    height, width = np.rint(np.sqrt([area / ratio, area * ratio])).astype(int)
    first = np.arange(count), np.argmax((height <= side) & (width <= side), axis=1)
    return height[first].clip(1, side), width[first].clip(1, side)


def _seeded(layer: keras.Layer, size: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Calls a random layer with its generators' states passed in, which makes it repeatable."""
    layer(tf.zeros((1, size, size, 3)))

    def call(images: Tensor, seed: Tensor) -> Tensor:
        states = [
            tf.cast(tf.stack([seed, tf.constant(index << 16, seed.dtype)]), state.dtype)
            for index, state in enumerate(layer.non_trainable_variables)
        ]
        outputs, _ = layer.stateless_call([], states, images, training=True)
        return tf.ensure_shape(outputs, images.shape)

    return call
