"""Giving a classifier outputs for new classes."""

import keras
import numpy as np
from keras import layers

from tfuda.surgery.graph import all_calls
from tfuda.surgery.rewrite import Replacement, rewrite
from tfuda.surgery.top import activation_of

# A dormant output's logit is this far below the others' mean, where float32 loses its probability.
_DORMANT = 30.0


def grow_outputs(model: keras.Model, position: int, count: int) -> keras.Model:
    """A copy with `count` dormant outputs before `position`, so that its answers stay the same.

    One sigmoid unit first becomes a softmax over its two classes.
    """
    operations = [call.operation for call in all_calls(model)]
    top = [operation for operation in operations if getattr(operation, "weights", None)][-1]
    if type(top) not in (layers.Dense, layers.Conv2D):
        raise ValueError(f"its last weights are those of '{top.name}', which is no Dense or Conv2D")
    kernel = np.asarray(top.kernel)
    bias = np.asarray(top.bias) if top.use_bias else np.zeros(kernel.shape[-1], kernel.dtype)
    if is_binary := len(bias) == 1:
        kernel, bias = (np.concatenate([-each / 2, each / 2], axis=-1) for each in (kernel, bias))
    places = [position] * count
    kernel = np.insert(kernel, places, kernel.mean(axis=-1, keepdims=True), axis=-1)
    bias = np.insert(bias, places, bias.mean() - _DORMANT)

    def grown(layer: keras.Layer) -> Replacement | None:
        is_sigmoid = is_binary and activation_of(layer) == "sigmoid"
        activation = {"activation": "softmax"} if is_sigmoid else {}
        if layer is top:
            width = {"units" if isinstance(top, layers.Dense) else "filters": len(bias)}
            config = top.get_config() | width | activation | {"use_bias": True}
            return Replacement(type(top).from_config(config), [kernel, bias])
        if layer not in operations[operations.index(top) :]:
            return None
        if isinstance(layer, layers.Reshape):
            return Replacement(layers.Flatten(name=layer.name))
        return Replacement(layers.Activation("softmax", name=layer.name)) if is_sigmoid else None

    return rewrite(model, grown)


def wake_outputs(classifier: keras.Layer) -> None:
    """Lifts the dormant outputs of its last layer to the others' mean, where they can learn."""
    if (bias := classifier.weights[-1]).name == "bias":
        values = bias.numpy()
        is_dormant = values < values.max() - 0.9 * _DORMANT
        bias.assign(np.where(is_dormant, values[~is_dormant].mean(), values))
