"""Reading a model's structure. The private attributes of Keras that this takes are all here."""

from typing import NamedTuple

import keras


class Call(NamedTuple):
    """One use of a layer or operation in a graph."""

    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    outputs: list[keras.KerasTensor]


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and every layer inside it, each before its children."""
    return list(layer._flatten_layers())


def contains(layer: keras.Layer, kind: type) -> bool:
    return any(isinstance(inner, kind) for inner in all_layers(layer))


def is_graph(layer: keras.Operation) -> bool:
    """Whether `layer` is a model whose wiring Keras knows: Functional, or a built Sequential."""
    if isinstance(layer, keras.Sequential):
        return hasattr(layer, "inputs")
    return isinstance(layer, keras.Model) and isinstance(layer, keras.Function)


def input_name(model: keras.Sequential) -> str:
    """That of its input layer, which `layers` leaves out."""
    return next(e.name for e in all_layers(model) if isinstance(e, keras.layers.InputLayer))


def calls(model: keras.Model) -> list[Call]:
    """The calls in a graph model, in the order in which they run, without entering nested ones."""
    by_depth = keras.Function(model.inputs, model.outputs)._nodes_by_depth
    return [
        Call(node.operation, list(node.input_tensors), list(node.outputs))
        for depth in sorted(by_depth, reverse=True)
        for node in by_depth[depth]
        if not node.is_input
    ]


def all_calls(model: keras.Model) -> list[Call]:
    """Like `calls`, with each nested graph model replaced by its own calls."""
    return [
        inner
        for call in calls(model)
        for inner in (all_calls(call.operation) if is_graph(call.operation) else [call])
    ]


def copy_lambda(layer: keras.layers.Lambda) -> keras.layers.Lambda:
    """Copies a `Lambda` without its config, which would serialize the function as bytecode."""
    return keras.layers.Lambda(
        layer.function,
        output_shape=layer._output_shape,
        mask=layer.mask,
        arguments=layer.arguments,
        name=layer.name,
        dtype=layer.dtype_policy,
    )
