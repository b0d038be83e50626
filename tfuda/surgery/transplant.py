"""Putting trained weights back into the architecture that they came from."""

from collections import defaultdict

import keras
import numpy as np
from keras.layers import BatchNormalization

from tfuda.surgery.graph import all_calls
from tfuda.surgery.rewrite import rewrite


def transplant(model: keras.Model, trained: keras.Model) -> keras.Model:
    """Returns a copy of `model` whose layers compute what their namesakes in `trained` do.

    Args:
        trained: A model of stock layers that holds all of `model`'s, or its last ones. Its batch
            norms may have another epsilon, or a gamma or beta that `model`'s lack.
    """
    namesakes = defaultdict(list)
    for layer in _layers_with_weights(trained):
        namesakes[layer.name].append(layer)
    copy = rewrite(model)
    # From the end, because nested models may repeat a name.
    for layer in reversed(_layers_with_weights(copy)):
        if namesakes[layer.name]:
            other = namesakes[layer.name].pop()
            is_norm = isinstance(layer, BatchNormalization)
            layer.set_weights(_equal_norm(layer, other) if is_norm else other.get_weights())
    return copy


def _layers_with_weights(model: keras.Model) -> list[keras.Layer]:
    operations = dict.fromkeys(call.operation for call in all_calls(model))
    return [operation for operation in operations if getattr(operation, "weights", None)]


def _equal_norm(norm: BatchNormalization, other: BatchNormalization) -> list[np.ndarray]:
    """The weights with which `norm` gives `other`'s inference outputs."""
    mean, variance = (np.asarray(each, "float64") for each in other.get_weights()[-2:])
    gamma = other.gamma.numpy() if other.scale else 1.0
    beta = other.beta.numpy() if other.center else np.zeros_like(mean)
    slope = gamma / np.sqrt(variance + other.epsilon)
    if not norm.scale:
        variance = slope**-2 - norm.epsilon
    if not norm.center:
        mean = mean - beta / slope
    parameters = [slope * np.sqrt(variance + norm.epsilon)] * norm.scale + [beta] * norm.center
    return [*parameters, mean, variance]
