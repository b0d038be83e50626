"""The one walk that copies a model, with some of its layers exchanged."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras

from tfuda.errors import first_line
from tfuda.surgery.graph import all_layers, copy_lambda, input_name, is_graph
from tfuda.types import Tensor


class Replacement(NamedTuple):
    """A new, unbuilt layer, and the values of the weights that it will have."""

    layer: keras.Layer
    weights: Sequence[Tensor] = ()


# Gives a layer's replacement, or None to have it copied.
Rule = Callable[[keras.Layer], Replacement | None]


class UnreachableLayerError(ValueError):
    """A layer that should be replaced is not part of any graph."""


def rewrite(
    model: keras.Model, rule: Rule = lambda layer: None, dtype: str | None = None
) -> keras.Model:
    """Returns an uncompiled copy of `model` that shares no layer or weight with it.

    Args:
        model: A Functional or built Sequential model; nested ones are entered.
        rule: Chooses and makes the replacements.
        dtype: The dtype policy of all the new layers; by default each keeps its own.

    Raises:
        UnreachableLayerError: If `rule` picks a layer inside a subclassed layer or a wrapper.
    """
    if isinstance(model, keras.Sequential) and not is_graph(model):
        raise ValueError(
            "A Sequential model must be built: start it with `keras.Input`, or call "
            f"`model.build(input_shape)`. Received: model={model.name}"
        )
    if not is_graph(model):
        _refuse_hidden_layers(model, rule)
        raise ValueError(
            "The model must be Functional or Sequential: rebuild it as "
            f"`keras.Model(inputs, outputs)`. Received: model={model}"
        )
    walk = _Walk(rule, dtype)
    # Wrappers rebuild their inner layers by class name, and a user's classes may be unregistered.
    own_classes = {
        type(layer).__name__: type(layer)
        for layer in all_layers(model)
        if not type(layer).__module__.startswith(("keras", "tfuda"))
    }
    with keras.saving.custom_object_scope(own_classes):
        copy = walk.visit(model)
    walk.transfer_state(model)
    return copy


class _Walk:
    """Remembers what became of each layer, so that a shared layer stays shared."""

    def __init__(self, rule: Rule, dtype: str | None) -> None:
        self.rule = rule
        self.dtype = dtype
        self.copies: dict[keras.Operation, keras.Operation] = {}
        self.replacements: dict[keras.Layer, Replacement] = {}

    def visit(self, operation: keras.Operation) -> keras.Operation:
        if operation not in self.copies:
            self.copies[operation] = self._make(operation)
        return self.copies[operation]

    def transfer_state(self, model: keras.Model) -> None:
        # Parents come first, because setting `trainable` overwrites the children's.
        for old in all_layers(model):
            new = self.copies.get(old)
            if new is None:
                continue
            new.trainable = old.trainable
            if old in self.replacements:
                values = self.replacements[old].weights
                for variable, value in zip(new.weights, values, strict=True):
                    variable.assign(value)
            elif not is_graph(old):
                _copy_state(old, new)
        for old, new in self.copies.items():
            if isinstance(old, keras.Layer) and not is_graph(old):
                _copy_frozen_variables(old, new, by_name=old in self.replacements)

    def _make(self, operation: keras.Operation) -> keras.Operation:
        if not isinstance(operation, keras.Layer):
            return type(operation).from_config(operation.get_config())
        if is_graph(operation):
            return self._copy_graph(operation)
        if replacement := self.rule(operation):
            self.replacements[operation] = replacement
            layer = replacement.layer
        else:
            _refuse_hidden_layers(operation, self.rule)
            layer = _copy_layer(operation)
        if self.dtype is not None:
            for inner in all_layers(layer):
                inner.dtype_policy = self.dtype
        return layer

    def _copy_graph(self, model: keras.Model) -> keras.Model:
        if isinstance(model, keras.Sequential):
            (first,) = model.inputs
            dtype = "float32" if self.dtype and "float" in first.dtype else first.dtype
            start = keras.Input(batch_shape=first.shape, dtype=dtype, name=input_name(model))
            copy = keras.Sequential([start, *map(self.visit, model.layers)], name=model.name)
        else:
            # A plain view of the graph leaves behind the model's subclass and compiled state.
            view = keras.Model(model.input, model.output, name=model.name)
            copy = keras.models.clone_model(view, clone_function=self.visit, call_function=_call)
        copy.dtype_policy = self.dtype or model.dtype_policy
        return copy


def _call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
    # Keras 3.15 records each layer's default `training`, and 3.16 imposes a recorded one on every
    # later layer. Only a deliberate True, as in Monte Carlo dropout, is worth keeping.
    if "training" in kwargs:
        parameter = inspect.signature(operation.call).parameters.get("training")
        if not kwargs["training"] or (parameter and parameter.default is True):
            del kwargs["training"]
    if kwargs.get("mask") is None:
        kwargs.pop("mask", None)
    return operation(*args, **kwargs)


def _refuse_hidden_layers(container: keras.Layer, rule: Rule) -> None:
    for layer in all_layers(container)[1:]:
        if rule(layer):
            raise UnreachableLayerError(
                f"The {type(layer).__name__} '{layer.name}' cannot be reached: it is inside "
                f"'{container.name}', a {type(container).__name__}, whose wiring is Python code. "
                "Rebuild that part as a Functional or Sequential model."
            )


def _copy_layer(layer: keras.Layer) -> keras.Layer:
    if isinstance(layer, keras.layers.Lambda):
        return copy_lambda(layer)
    try:
        config = layer.get_config()
        activation = getattr(layer, "activation", None) if "activation" in config else None
        if inspect.isfunction(activation) and not activation.__module__.startswith("keras"):
            # A user's own function cannot be found again by its name.
            config["activation"] = activation
        return type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"The layer '{layer.name}' cannot be copied: {type(layer).__name__} needs a "
            f"`get_config` that `from_config` can read. ({first_line(error)})"
        ) from error


def _copy_state(old: keras.Layer, new: keras.Layer) -> None:
    for old_part, new_part in zip(all_layers(old), all_layers(new), strict=True):
        new_part.trainable = old_part.trainable
        if old_part.weights:
            # Unlike `set_weights`, this lets a layer such as Normalization refresh its constants.
            store: dict[str, Tensor] = {}
            old_part.save_own_variables(store)
            new_part.load_own_variables({key: _as_array(value) for key, value in store.items()})


def _as_array(value: Any) -> Any:
    return keras.ops.convert_to_numpy(value) if isinstance(value, keras.Variable) else value


def _copy_frozen_variables(old: keras.Layer, new: keras.Layer, by_name: bool) -> None:
    """Carries over variables that were frozen one by one, such as a norm's gamma alone."""
    if by_name:
        frozen = {variable.name for variable in old.weights if not variable.trainable}
        for variable in new.weights:
            variable.trainable = variable.trainable and variable.name not in frozen
    else:
        for old_variable, new_variable in zip(old.weights, new.weights, strict=True):
            new_variable.trainable = old_variable.trainable
