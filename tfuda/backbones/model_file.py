"""Opening a user's saved model, and bringing RGB pixels to the form that it takes."""

import logging
import math
from typing import NamedTuple, Self

import keras
import numpy as np
from keras import layers

from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.errors import InputError, first_line, some_of
from tfuda.methods import Method
from tfuda.surgery import fold_transnorm
from tfuda.surgery.cut import resizing_point
from tfuda.surgery.graph import all_calls
from tfuda.types import Shape, Tensor

logger = logging.getLogger(__name__)

# The name of the layer that turns RGB to grey, which must never learn.
GREY = "rgb_to_grey"
LUMA = [[0.299], [0.587], [0.114]]


def load_model_file(path: str) -> keras.Model:
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(
            f"{path} cannot be loaded: {first_line(error)} It must be a whole Keras model that "
            "loads in safe mode, so without Lambda layers. Decorate layers of your own with "
            "`@keras.saving.register_keras_serializable()`, save the model again, and import them "
            "by --plugin or before `tfuda.train`."
        ) from error
    return as_stock_model(model, path)


def as_stock_model(model: keras.Model, name: str) -> keras.Model:
    """A copy. Folding makes a model that tfuda has adapted before an ordinary one again."""
    try:
        return model.classifier() if isinstance(model, Method) else fold_transnorm(model)
    except ValueError as error:
        raise InputError(f"{name} cannot be used: {first_line(error)}") from error


class Layout(NamedTuple):
    """How a model takes an image. A side is None where any will do."""

    height: int | None
    width: int | None
    channels: int
    shape: tuple[int | None, ...]

    @classmethod
    def of(cls, model: keras.Model, name: str) -> Self:
        return cls.of_shapes([tensor.shape for tensor in model.inputs], name)

    @classmethod
    def of_shapes(cls, shapes: list[Shape], name: str) -> Self:
        match shapes:
            case [(_, height, width, 1 | 3 as channels)] | [(_, 1 | 3 as channels, height, width)]:
                pass
            case [(_, int(height), int(width))] if min(height, width) > 3:
                channels = 1
            case [(_, int(pixels))] if math.isqrt(pixels) ** 2 == pixels and pixels > 9:
                height, width, channels = math.isqrt(pixels), math.isqrt(pixels), 1
            case _:
                raise InputError(
                    f"{name} must take one batch of grey or RGB images, such as (batch, height, "
                    f"width, 3 or 1), but it takes {some_of(shapes)}."
                )
        return cls(height, width, channels, shapes[0][1:])

    def feed(self, pixels: Tensor, pixel_range: str) -> Tensor:
        """From square RGB images with pixels from 0 to 255, by stock layers."""
        size = pixels.shape[1]
        height, width = self.height or size, self.width or size
        if (height, width) != (size, size):
            pixels = layers.Resizing(height, width)(pixels)
        images = PIXEL_RANGES[pixel_range](pixels)
        if self.channels == 1:
            luma = keras.initializers.Constant([[LUMA]])
            grey = layers.Conv2D(
                1, 1, use_bias=False, kernel_initializer=luma, trainable=False, name=GREY
            )
            images = grey(images)
        if len(self.shape) < 3:
            return layers.Reshape(self.shape)(images)
        return images if self.shape[-1] == self.channels else layers.Permute((3, 1, 2))(images)


def image_size_for(model: keras.Model, name: str, given: int | None) -> int:
    """The side of the squares that are fed to it."""
    height, width, _, _ = Layout.of(model, name)
    if height and width:
        if given not in (None, max(height, width)):
            raise InputError(
                f"{name} takes images of {height}x{width} pixels, not --image_size={given}. "
                "Leave that flag out."
            )
        return max(height, width)
    sides = [max(point.output.shape[1:3])] if (point := resizing_point(model)) else []
    if not (given or sides or height or width):
        logger.info(f"{name} takes any size, and gets 224 pixels. --image_size chooses another.")
    return given or next(iter(sides), height or width or 224)


def own_pixel_range(model: keras.Model) -> str | None:
    """The range that the model's first scaling layer was made for, if it has one."""
    for layer in _front(model):
        if isinstance(layer, layers.Rescaling):
            # Such as `2 x - 1`, which no one applies to bytes.
            return "0,1" if np.min(np.abs(layer.scale)) > 1 else "0,255"
        if isinstance(layer, layers.Normalization):
            mean, variance = (np.max(np.asarray(each)) for each in (layer.mean, layer.variance))
            # One that was never adapted says nothing.
            if (mean, variance) != (0, 1):
                return "0,255" if mean + math.sqrt(variance) > 2 else _unit_range(mean, variance)
    return None


def _unit_range(mean: float, variance: float) -> str:
    # No values from 0 to 1 have a larger variance than this.
    return "0,1" if variance <= mean * (1 - mean) + 1e-3 else "-1,1"


def _front(model: keras.Model) -> list[keras.Operation]:
    """The operations before the first that learns."""
    front = []
    for operation, _, _ in all_calls(model):
        if getattr(operation, "weights", None) and not isinstance(operation, layers.Normalization):
            break
        front.append(operation)
    return front
