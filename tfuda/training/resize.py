"""The one way in which an image gets to the network's size, in training and in serving."""

import keras
import tensorflow as tf

from tfuda.types import Tensor

# The centre and the four corners, each plain and mirrored.
VIEWS = 10


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Squashes a batch to `size`, bilinearly and antialiased; returns uint8."""
    return tf.cast(tf.round(tf.image.resize(images, size, antialias=True)), tf.uint8)


def crop_view(images: Tensor, size: int, view: int) -> Tensor:
    """View 0 is the centre crop, and each odd view is the mirror image of the one before."""
    margin = images.shape[1] - size
    places = [(margin // 2, margin // 2), (0, 0), (0, margin), (margin, 0), (margin, margin)]
    top, left = places[view // 2]
    crops = images[:, top : top + size, left : left + size]
    return crops[:, :, ::-1] if view % 2 else crops


def resize_and_crop_layers(pixels: Tensor, resize_to: int, size: int) -> Tensor:
    """`resize` and the centre crop as stock Keras layers, for a model that must load without us."""
    resizing = keras.layers.Resizing(resize_to, resize_to, antialias=True, name="resize")
    # This layer's default of True would put the whole classifier behind it into training mode.
    resized = resizing(pixels, training=False)
    before = (resize_to - size) // 2
    margins = (before, resize_to - size - before)
    return keras.layers.Cropping2D((margins, margins), name="center_crop")(keras.ops.round(resized))
