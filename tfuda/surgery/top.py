"""Finding the layers by which a model classifies."""

import keras
from keras import layers

from tfuda.surgery.graph import all_calls

NORMS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_SQUASHES = ("softmax", "logsoftmax", "sigmoid")


def activation_of(operation: keras.Operation) -> str:
    """The name of what it applies last, such as `"softmax"`, `"relu"` or `"linear"`."""
    function = getattr(operation, "activation", None)
    name = getattr(function, "__name__", type(function or operation).__name__)
    name = name.lower().replace("_", "")
    return name if function or name in (*_SQUASHES, "relu") else "linear"


def final_activation(model: keras.Model) -> str:
    """The last one, from the model's last layer with weights on."""
    for operation, _, _ in reversed(all_calls(model)):
        activation = activation_of(operation)
        if activation != "linear" or getattr(operation, "weights", None):
            return activation
    return "linear"


def gives_probabilities(model: keras.Model) -> bool:
    return final_activation(model) in _SQUASHES and classifying_layer(model) is not None


def classifying_layer(model: keras.Model) -> keras.Layer | None:
    """The last Dense or Conv2D, if the model's outputs are its logits or probabilities."""
    activation = final_activation(model)
    is_squashed = activation in _SQUASHES
    if len(model.outputs[0].shape) != 2 or not (is_squashed or activation == "linear"):
        return None
    for operation, _, _ in reversed(all_calls(model)):
        # Without a softmax after it, a norm ends features more often than logits.
        if getattr(operation, "weights", None) and not (
            is_squashed and isinstance(operation, NORMS)
        ):
            kinds = (layers.Dense, layers.Conv2D) if is_squashed else layers.Dense
            return operation if isinstance(operation, kinds) else None
    return None
