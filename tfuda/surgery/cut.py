"""The front part of a model, up to a layer that may lie in a nested model."""

import keras

from tfuda.surgery.graph import all_calls, all_layers, calls, is_graph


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
