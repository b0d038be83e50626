"""The model that a run keeps."""

import dataclasses

import keras

from tfuda.backbones import Backbone
from tfuda.surgery.rewrite import rewrite
from tfuda.training.resize import resize_and_crop_layers


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A float32 model of stock layers, from RGB pixels of any size to probabilities."""

    model: keras.Model
    class_names: list[str]

    @classmethod
    def assemble(
        cls, front: Backbone | None, rest: keras.Model, resize_to: int, class_names: list[str]
    ) -> "Classifier":
        """Puts the resizing and the frozen `front` before the trained `rest`."""
        if rest.dtype_policy.name != "float32" or any(
            layer.dtype_policy.name != "float32" for layer in rest.layers
        ):
            rest = rewrite(rest, dtype="float32")
        pixels = keras.Input((None, None, 3), name="images")
        size = front.image_size if front else rest.input_shape[1]
        inputs = resize_and_crop_layers(pixels, resize_to, size)
        outputs = rest(front.model(inputs) if front else inputs)
        model = keras.Model(pixels, outputs, name="adapted_classifier")
        # Keras would pick XLA on a GPU, which has no antialiased resize.
        model.compile("sgd", jit_compile=False)
        return cls(model, class_names)

    @property
    def resize_to(self) -> int:
        return self.model.get_layer("resize").height
