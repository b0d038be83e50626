"""The parts of a model before and after a layer, which may lie in a nested model."""

import keras

from tfuda.surgery.graph import all_calls, all_layers, calls, is_graph
from tfuda.types import Tensor

_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D)


def graph_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers at which `model` can be cut, in order; a nested model follows its own layers."""
    return [
        inner
        for layer in model.layers
        if not isinstance(layer, keras.layers.InputLayer)
        for inner in [*(graph_layers(layer) if is_graph(layer) else []), layer]
    ]


def cut(model: keras.Model, layer: keras.Layer | None, keep: bool = True) -> keras.Model:
    """A view of a one-input model that ends at `layer`'s output, or at its input unless `keep`.

    It shares the model's layers. Without a layer, it is the whole model.
    """
    end = model.outputs[0]
    for operation, inputs, outputs in calls(model):
        if operation is layer:
            end = outputs[0] if keep else inputs[0]
        elif is_graph(operation) and layer in all_layers(operation):
            starts_with_it = not keep and all_calls(operation)[0].operation is layer
            end = inputs[0] if starts_with_it else cut(operation, layer, keep)(inputs[0])
    return keras.Model(model.inputs[0], end, name=model.name)


def cut_points(model: keras.Model) -> list[keras.Layer]:
    """The layers whose output is all that the rest of a one-input model needs, in order."""
    steps = calls(model)
    last_read = {id(tensor): index for index, step in enumerate(steps) for tensor in step.inputs}
    last_read |= {id(tensor): len(steps) for tensor in model.outputs}
    needed, points = {id(tensor) for tensor in model.inputs}, []
    for index, (operation, inputs, outputs) in enumerate(steps):
        needed = {key for key in needed if last_read.get(key, 0) > index}
        if not needed and len(outputs) == 1 and isinstance(operation, keras.Layer):
            is_entered = is_graph(operation) and len(inputs) == 1
            points += cut_points(operation) if is_entered else [operation]
        needed |= set(map(id, outputs))
    return points


def resizing_point(model: keras.Model) -> keras.Layer | None:
    """In a model that takes images of any size, the first of the `cut_points` to fix their size."""
    for layer in cut_points(model):
        if len(layer.output.shape) != 4 or isinstance(layer, _CONVOLUTIONS):
            break
        if None not in cut(model, layer).output_shape[1:]:
            return layer
    return None


def after(model: keras.Model, layer: keras.Layer) -> keras.Model:
    """A view of what follows `layer`, one of the `cut_points`. It shares the model's layers."""
    start = keras.Input(layer.output.shape[1:])
    return keras.Model(start, apply_after(model, layer, start), name=model.name)


def apply_after(model: keras.Model, layer: keras.Layer, tensor: Tensor) -> Tensor:
    """Calls what follows `layer`, one of the `cut_points`, on a stand-in for its output."""
    operation, _, (output,) = next(
        call
        for call in calls(model)
        if isinstance(call.operation, keras.Layer) and layer in all_layers(call.operation)
    )
    if operation is not layer:
        tensor = apply_after(operation, layer, tensor)
    if output is model.outputs[0]:
        return tensor
    return keras.Model(output, model.outputs[0], name=f"{model.name}_rest")(tensor)
