"""Merging batch normalization into the layer before it, for fast inference."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from tfuda.layers.halving_conv2d import HalvingConv2D
from tfuda.surgery.graph import all_layers, calls, is_graph
from tfuda.surgery.rewrite import Replacement, rewrite

_LINEAR_LAYERS = (layers.Conv2D, layers.DepthwiseConv2D, layers.Dense)


def fuse_for_inference(model: keras.Model) -> keras.Model:
    """Returns a float32 copy of `model` whose convolutions have absorbed the norms after them.

    A norm stays where that would change the result: after an activation, say, or where something
    else reads the convolution's output. A convolution with a group for each channel, as in
    ConvNeXt, becomes the depthwise one that every runtime has a fast kernel for.
    """
    norm_after = fusable_pairs(model)
    absorbed = set(norm_after.values())

    def fuse(layer: keras.Layer) -> Replacement | None:
        if layer in absorbed:
            return Replacement(layers.Identity(name=layer.name))
        replacement = _absorb(layer, norm_after[layer]) if layer in norm_after else None
        if _is_depthwise(layer):
            return _as_depthwise(*replacement or (layer, _kernel_and_bias(layer)))
        if type(layer) is layers.Conv2D and layer.data_format == "channels_last":
            conv, weights = replacement or (layer, _kernel_and_bias(layer))
            return Replacement(HalvingConv2D.from_config(conv.get_config() | _blank(conv)), weights)
        return replacement

    return rewrite(model, fuse, dtype="float32")


def fusable_pairs(model: keras.Model) -> dict[keras.Layer, layers.BatchNormalization]:
    """Each linear layer whose output goes to one batch norm and nowhere else, with that norm."""
    graphs = _reachable_graphs(model)
    every_call = [call for graph in graphs for call in calls(graph)]
    uses = Counter(call.operation for call in every_call)
    uses.update(
        hidden
        for call in every_call
        if isinstance(call.operation, keras.Layer) and not is_graph(call.operation)
        for hidden in all_layers(call.operation)[1:]
    )
    readers = Counter(id(tensor) for call in every_call for tensor in call.inputs)
    readers.update(id(tensor) for graph in graphs for tensor in graph.outputs)
    producers = {id(tensor): call.operation for call in every_call for tensor in call.outputs}

    pairs = {}
    for norm, inputs, _ in every_call:
        if type(norm) is not layers.BatchNormalization:
            continue
        linear = producers.get(id(inputs[0]))
        if (
            linear is not None
            and type(linear) in _LINEAR_LAYERS
            and linear.activation is keras.activations.linear
            and linear.quantization_mode is None
            and not getattr(linear, "lora_enabled", False)
            and getattr(linear, "data_format", "channels_last") == "channels_last"
            and norm.axis in (-1, len(inputs[0].shape) - 1)
            and uses[linear] == uses[norm] == readers[id(inputs[0])] == 1
        ):
            pairs[linear] = norm
    return pairs


def _reachable_graphs(model: keras.Model) -> list[keras.Model]:
    nested = [graph for graph in model.layers if is_graph(graph)]
    found = [model, *(inner for graph in nested for inner in _reachable_graphs(graph))]
    return list(dict.fromkeys(found))


def _blank(linear: keras.Layer) -> dict[str, Any]:
    """The weights are about to be assigned, and drawing random ones would take longer."""
    if isinstance(linear, layers.DepthwiseConv2D):
        return {}
    return {"kernel_initializer": "zeros", "lora_rank": None}


def _kernel_and_bias(conv: keras.Layer) -> list[np.ndarray]:
    return [np.asarray(weight) for weight in (conv.kernel, conv.bias) if weight is not None]


def _is_depthwise(layer: keras.Layer) -> bool:
    return (
        type(layer) is layers.Conv2D
        and layer.groups > layer.kernel.shape[2] == 1
        and layer.strides[0] == layer.strides[1]
    )


def _as_depthwise(grouped: keras.Layer, weights: Sequence[np.ndarray]) -> Replacement:
    kept = ("kernel_size", "strides", "padding", "data_format", "dilation_rate", "activation")
    depthwise = layers.DepthwiseConv2D(
        depth_multiplier=grouped.filters // grouped.groups,
        **{name: getattr(grouped, name) for name in (*kept, "use_bias", "name")},
    )
    kernel, *bias = weights
    return Replacement(depthwise, [kernel.reshape(*kernel.shape[:2], grouped.groups, -1), *bias])


def _absorb(linear: keras.Layer, norm: layers.BatchNormalization) -> Replacement:
    def value(weight: keras.Variable | None, absent: float = 0.0) -> np.ndarray:
        return np.asarray(absent if weight is None else weight.numpy(), "float64")

    scale = value(norm.gamma, absent=1.0) / np.sqrt(value(norm.moving_variance) + norm.epsilon)
    bias = (value(linear.bias) - value(norm.moving_mean)) * scale + value(norm.beta)
    kernel = np.asarray(linear.kernel)
    # A depthwise kernel spreads its output channels over its last two axes.
    channel_axes = 2 if isinstance(linear, layers.DepthwiseConv2D) else 1
    kernel = kernel * scale.reshape(kernel.shape[-channel_axes:]).astype("float32")
    fused = type(linear).from_config(linear.get_config() | {"use_bias": True} | _blank(linear))
    return Replacement(fused, [kernel, bias])
