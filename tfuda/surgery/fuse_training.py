"""Letting each TransNorm apply the ReLU after it, and any residual sum before that ReLU."""

from collections import Counter, defaultdict
from typing import Any

import keras
from keras import layers

from tfuda.layers import TransNorm
from tfuda.surgery.graph import Call, calls, contains, is_graph


def fuse_for_training(model: keras.Model) -> keras.Model:
    """A view of `model` that shares its layers and computes the same, in fewer passes."""
    if not (is_graph(model) and contains(model, TransNorm) and _is_plain(model)):
        return model
    graph = keras.Model(model.inputs[0], model.outputs[0])
    (norm_of, skipped), recorded = _chains(graph), {}

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        inputs = keras.tree.flatten((args, kwargs.get("inputs")))
        if operation in skipped:
            recorded[operation] = {k: v for k, v in kwargs.items() if k == "training"}
            return inputs[0]
        if operation not in norm_of:
            return fuse_for_training(operation)(*args, **kwargs)
        norm, place = norm_of[operation]
        shortcut = {} if place is None else {"shortcut": inputs[1 - place]}
        return norm(inputs[place or 0], relu=True, **shortcut, **recorded[norm])

    view = keras.models.clone_model(graph, clone_function=lambda same: same, call_function=call)
    view.dtype_policy = model.dtype_policy
    return view


def _is_plain(model: keras.Model) -> bool:
    """It takes and gives one tensor, and its graph is all that it runs."""
    if type(model).call.__module__.split(".")[0] != "keras" or model.activity_regularizer:
        return False
    ends = (model.inputs[0], model.outputs[0])
    is_bare = isinstance(model, keras.Sequential) or (
        model.input is ends[0] and model.output is ends[1]
    )
    return is_bare and len(model.inputs) == len(model.outputs) == 1


def _chains(graph: keras.Model) -> tuple[dict[keras.Layer, tuple[TransNorm, int | None]], set]:
    """By the ReLU or sum that it replaces, a norm and its place in the sum; then the skipped."""
    every_call = calls(graph)
    uses = Counter(call.operation for call in every_call)
    readers: dict[int, list[Call | None]] = defaultdict(list, {id(graph.outputs[0]): [None]})
    for call in every_call:
        for tensor in call.inputs:
            readers[id(tensor)].append(call)

    def is_movable(call: Call) -> bool:
        is_regularized = getattr(call.operation, "activity_regularizer", None)
        return uses[call.operation] == 1 and not is_regularized

    def only_reader(call: Call) -> Call | None:
        found = readers[id(call.outputs[0])]
        reader = found[0] if len(found) == 1 else None
        return reader if reader and is_movable(call) and is_movable(reader) else None

    norm_of: dict[keras.Layer, tuple[TransNorm, int | None]] = {}
    skipped = set()
    for call in every_call:
        norm, reader = call.operation, only_reader(call)
        if not (isinstance(norm, TransNorm) and reader):
            continue
        if _is_relu(reader.operation):
            norm_of[reader.operation] = norm, None
            skipped.add(norm)
            continue
        last = only_reader(reader) if _is_plain_sum(reader) else None
        if last and _is_relu(last.operation) and reader.operation not in norm_of:
            norm_of[reader.operation] = norm, int(reader.inputs[1] is call.outputs[0])
            skipped |= {norm, last.operation}
    return norm_of, skipped


def _is_relu(layer: keras.Operation) -> bool:
    if type(layer) is layers.ReLU:
        return layer.max_value is None and not (layer.negative_slope or layer.threshold)
    return type(layer) is layers.Activation and layer.activation is keras.activations.relu


def _is_plain_sum(call: Call) -> bool:
    shapes = [tensor.shape for tensor in call.inputs]
    return type(call.operation) is layers.Add and shapes == [call.outputs[0].shape] * 2
