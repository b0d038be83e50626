"""The model that a run keeps."""

import dataclasses
import functools

import keras

from tfuda.backbones import Backbone
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.surgery.graph import all_layers
from tfuda.surgery.rewrite import rewrite
from tfuda.training.resize import CENTER_CROP, center_crop_layer, resize_layers
from tfuda.types import Tensor


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model of stock layers, with its class names.

    Attributes:
        stored: What `model.keras` holds: `model` after a resizing, or the user's own architecture.
        own: For the latter, how it takes images.
    """

    stored: keras.Model
    class_names: list[str]
    resize_to: int
    own: OwnClassifier | None = None

    @classmethod
    def assemble(
        cls,
        front: Backbone | None,
        rest: keras.Model,
        resize_to: int,
        class_names: list[str],
        resize: str,
    ) -> "Classifier":
        """Puts the resizing and the frozen `front` before the trained `rest`."""
        pixels = keras.Input((None, None, 3), name="images")
        outputs = _classified(resize_layers(pixels, resize_to, resize), front, rest)
        return cls(keras.Model(pixels, outputs, name="adapted_classifier"), class_names, resize_to)

    @functools.cached_property
    def model(self) -> keras.Model:
        """A float32 model from RGB squares of `resize_to` pixels to probabilities."""
        if not self.own:
            return keras.Model(self.stored.get_layer(CENTER_CROP).input, self.stored.output)
        squares = keras.Input((self.resize_to, self.resize_to, 3))
        return keras.Model(squares, _classified(squares, None, self.own.classifier))


def _classified(squares: Tensor, front: Backbone | None, rest: keras.Model) -> Tensor:
    parts = [_in_float32(part) for part in ([front.model, rest] if front else [rest])]
    tensor = center_crop_layer(squares.shape[1], parts[0].input_shape[1])(squares)
    for part in parts:
        tensor = part(tensor)
    return tensor


def _in_float32(model: keras.Model) -> keras.Model:
    is_already = all(layer.dtype_policy.name == "float32" for layer in all_layers(model))
    return model if is_already else rewrite(model, dtype="float32")
