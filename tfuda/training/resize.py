"""How an image gets to the network's size, in training and in serving."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfuda.types import Tensor

# The centre and the four corners, each plain and mirrored.
VIEWS = 10
CENTER_CROP = "center_crop"
ANTIALIASED, BILINEAR, NEAREST = "antialiased", "bilinear", "nearest"
# Each way to resize, and what else resizes like it.
RESIZES = {
    ANTIALIASED: "Pillow's BILINEAR",
    BILINEAR: "Keras's image_dataset_from_directory and OpenCV's INTER_LINEAR",
    NEAREST: "Keras's load_img and Pillow's NEAREST",
}
# The name of the last of `resize_layers`, which tells how a stored model resizes.
RESIZE_LAYERS = {ANTIALIASED: "resize", BILINEAR: "resize_bilinear", NEAREST: "resize_nearest"}


def resize(images: Tensor, size: tuple[int, int], method: str = ANTIALIASED) -> Tensor:
    """Squashes a batch to `size`, and returns uint8."""
    kind = NEAREST if method == NEAREST else BILINEAR
    resized = tf.image.resize(images, size, kind, antialias=method == ANTIALIASED)
    return tf.cast(tf.round(resized), tf.uint8)


def crop_view(images: Tensor, size: int, view: int) -> Tensor:
    """View 0 is the centre crop, and each odd view is the mirror image of the one before."""
    margin = images.shape[1] - size
    places = [(margin // 2, margin // 2), (0, 0), (0, margin), (margin, 0), (margin, margin)]
    top, left = places[view // 2]
    crops = images[:, top : top + size, left : left + size]
    return crops[:, :, ::-1] if view % 2 else crops


def resize_layers(pixels: Tensor, side: int, method: str = ANTIALIASED) -> Tensor:
    """`resize` as stock Keras operations, for a model that must load without us.

    It is two matrix products, because XLA and LiteRT lack the antialiased `Resizing`'s kernel.
    """
    for _ in ("height", "width"):
        weights = _row_weights(ops.ones_like(pixels[0, :, 0, 0]), side, method)
        pixels = ops.einsum("bhwc,oh->bwoc", pixels, weights)
    return keras.layers.Reshape((side, side, 3), name=RESIZE_LAYERS[method])(ops.round(pixels))


def center_crop_layer(side: int, size: int) -> keras.Layer:
    before = (side - size) // 2
    margins = (before, side - size - before)
    return keras.layers.Cropping2D((margins, margins), name=CENTER_CROP)


def _row_weights(ones: Tensor, side: int, method: str) -> Tensor:
    """`(side, len(ones))`: how much each old row counts in each new one."""
    scale = ops.sum(ones) / side
    old = ops.expand_dims(ops.cumsum(ones, axis=0) - 0.5, 0)
    new = ops.multiply(scale, np.arange(side, dtype="float32")[:, None] + 0.5)
    if method == NEAREST:
        return ops.relu(1 - ops.abs(old - 0.5 - ops.floor(new)))
    reach = ops.maximum(scale, 1) if method == ANTIALIASED else 1
    weights = ops.relu(1 - ops.abs(old - new) / reach)
    return weights / ops.sum(weights, axis=1, keepdims=True)
