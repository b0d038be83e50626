"""What a user's network takes: a pixel range and a channel order, and what its layers say of it."""

from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
from keras.layers import Normalization

from tfuda.backbones.preprocessing import PIXEL_RANGES, SCALING_LAYER
from tfuda.surgery.cut import resizing_point
from tfuda.surgery.graph import calls, is_graph
from tfuda.training.resize import ANTIALIASED, BILINEAR, NEAREST, RESIZE_LAYERS
from tfuda.types import Tensor

# The values of black and white in each range, in the green channel.
_ENDS = {
    name: np.array([0, 255]) * np.median(scaling.scale) + np.median(scaling.offset)
    for name, scaling in PIXEL_RANGES.items()
}


class InputForm(NamedTuple):
    """`channel_order` is None for the range's own: BGR for caffe, and otherwise RGB."""

    pixel_range: str = "0,255"
    channel_order: str | None = None

    @property
    def is_bgr(self) -> bool:
        if self.channel_order is None:
            return PIXEL_RANGES[self.pixel_range].to_bgr
        return self.channel_order == "bgr"

    def reordered(self, pixels: Tensor) -> Tensor:
        """RGB pixels, in the order from which the range's scaling gives the network's."""
        is_ready = self.is_bgr == PIXEL_RANGES[self.pixel_range].to_bgr
        return pixels if is_ready else keras.ops.flip(pixels, axis=-1)

    def __call__(self, pixels: Tensor) -> Tensor:
        """From RGB pixels between 0 and 255."""
        return PIXEL_RANGES[self.pixel_range](self.reordered(pixels))


RGB_BYTES = InputForm()


def declared_range(model: keras.Model) -> str | None:
    """The range that the arithmetic in front of the model's first kernel was made for, if any.

    It is read off constant images, so layers, operations and functions all count.
    """
    shape = [side or 32 for side in model.inputs[0].shape[1:]]
    probes = np.stack([np.full(shape, value, "float32") for value in (0, 1, 2)])
    guess = None
    for operation, outputs in _front(model, probes):
        if operation is None:
            break
        if operation.name == SCALING_LAYER and guess is None:
            return "0,255"
        offset, one, two = np.median(outputs.reshape(3, -1).astype("float64"), axis=1)
        scale = one - offset
        is_affine = scale > 0 and np.isclose(two - one, scale, rtol=0.02)
        if not is_affine or np.allclose((scale, offset), (1, 0), atol=0.01):
            continue
        if converted := _range_converted_by(scale, offset):
            return converted
        guess = _range_standardized_by(-offset / scale, 1 / scale) or guess
    return guess


def declared_resize(model: keras.Model) -> str | None:
    """How a model that takes images of any size brings them to its own, if that can be told."""
    layer = resizing_point(model) if None in model.inputs[0].shape[1:] else None
    if not isinstance(layer, keras.layers.Resizing):
        return next(
            (way for way, name in RESIZE_LAYERS.items() if layer and layer.name == name), None
        )
    if layer.interpolation == NEAREST:
        return NEAREST
    return ANTIALIASED if layer.antialias else BILINEAR


def is_untrained(model: keras.Model) -> bool:
    """Whether its biases and norms are still at 0 and 1, so that it has learned no range."""
    vectors = [weight.numpy() for weight in model.weights if weight.ndim == 1]
    are_initial = all(np.isin(vector, (0, 1)).all() for vector in vectors)
    return are_initial and (bool(vectors) or not model.weights)


def _front(
    model: keras.Model, images: np.ndarray
) -> Iterator[tuple[keras.Operation | None, np.ndarray]]:
    """Each operation before the first that learns, with its outputs; then None."""

    def value_of(tensor: keras.KerasTensor) -> np.ndarray:
        if tensor is model.inputs[0]:
            return images
        view = keras.Model(model.inputs[0], tensor)
        return np.asarray(view(images, training=False), "float32")

    for operation, inputs, outputs in calls(model):
        if is_graph(operation) and len(inputs) == 1:
            yield from _front(operation, value_of(inputs[0]))
        elif getattr(operation, "weights", None) and not isinstance(operation, Normalization):
            yield None, images
        elif len(outputs[0].shape) > 1 and (values := value_of(outputs[0])).shape[0] == 3:
            yield operation, values


def _range_converted_by(scale: float, offset: float) -> str | None:
    """The range that `scale * x + offset` turns into another, as `255 * x` does 0 to 1."""
    for name, ends in _ENDS.items():
        for other, wanted in _ENDS.items():
            is_met = np.allclose(scale * ends + offset, wanted, rtol=0, atol=0.01 * np.ptp(wanted))
            if other != name and is_met:
                return name
    return None


def _range_standardized_by(mean: float, deviation: float) -> str | None:
    """The range whose pixels `(x - mean) / deviation` suits, where only one does."""
    if mean > 8 or (deviation > 8 and abs(mean) < 1e-3):
        return "0,255"
    # No values from 0 to 1 vary more than this; a deviation of 1 only centres them.
    if 0.02 < mean < 1 and (deviation**2 <= mean * (1 - mean) + 1e-3 or np.isclose(deviation, 1)):
        return "0,1"
    # Under ImageNet's scaling, only images of very low contrast stay within these bounds.
    is_within_one = mean**2 + deviation**2 <= 1 and deviation > 0.05
    return "-1,1" if is_within_one and abs(mean) > 1e-6 else None
