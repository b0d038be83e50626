"""The model that a run keeps."""

import dataclasses
import functools

import keras

from tfuda.backbones import Backbone
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.surgery.rewrite import rewrite
from tfuda.training.resize import resize_and_crop_layers


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model of stock layers, with its class names.

    Attributes:
        stored: What `model.keras` holds: `model`, or the user's own architecture.
        own: For the latter, how it takes images.
    """

    stored: keras.Model
    class_names: list[str]
    resize_to: int
    own: OwnClassifier | None = None

    @classmethod
    def assemble(
        cls, front: Backbone | None, rest: keras.Model, resize_to: int, class_names: list[str]
    ) -> "Classifier":
        """Puts the resizing and the frozen `front` before the trained `rest`."""
        return cls(_assembled(front, rest, resize_to), class_names, resize_to)

    @functools.cached_property
    def model(self) -> keras.Model:
        """A float32 model of stock layers, from RGB pixels of any size to probabilities."""
        return _assembled(None, self.own.classifier, self.resize_to) if self.own else self.stored


def _assembled(front: Backbone | None, rest: keras.Model, resize_to: int) -> keras.Model:
    if any(layer.dtype_policy.name != "float32" for layer in (rest, *rest.layers)):
        rest = rewrite(rest, dtype="float32")
    pixels = keras.Input((None, None, 3), name="images")
    size = front.image_size if front else rest.input_shape[1]
    inputs = resize_and_crop_layers(pixels, resize_to, size)
    outputs = rest(front.model(inputs) if front else inputs)
    model = keras.Model(pixels, outputs, name="adapted_classifier")
    # Keras would pick XLA on a GPU, which has no antialiased resize.
    model.compile("sgd", jit_compile=False)
    return model
