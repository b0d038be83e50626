"""The network that is trained and shipped: a backbone with a new head, or the user's model."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import keras
from keras.layers import BatchNormalization

from tfuda.backbones import Backbone
from tfuda.backbones.model_file import GREY
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.fitting.classifier import Classifier
from tfuda.fitting.task import Task
from tfuda.surgery.graph import all_calls, all_layers
from tfuda.surgery.rewrite import rewrite
from tfuda.surgery.transplant import transplant


class NewHead:
    """A backbone, to which each method adds a head of its own."""

    # Whether `Recipe.target_statistics` changes the frozen, cached layers, or the trained ones.
    adapts_cached_statistics: ClassVar[bool] = True
    has_batch_norm = True

    def network(self, backbone: keras.Model) -> keras.Model:
        """All that exists before a method is built, from the backbone's part that is not cached."""
        return backbone

    def method_arguments(self, network: keras.Model) -> dict[str, Any]:
        """Takes a copy of `network` apart, for a method's constructor."""
        return {"backbone": network}

    def classifier(
        self,
        front: Backbone | None,
        trained: Callable[[], keras.Model],
        is_adapted: bool,
        resize_to: int,
        task: Task,
    ) -> Classifier:
        """The model to store, from the cached `front` and the layers that were `trained`."""
        return Classifier.assemble(front, trained(), resize_to, task.class_names, task.resize)


@dataclasses.dataclass(frozen=True)
class OwnModel(NewHead):
    """The user's finished classifier. It keeps its layers, and gets new weights."""

    own: OwnClassifier
    adapts_cached_statistics: ClassVar[bool] = False

    @property
    def has_batch_norm(self) -> bool:  # type: ignore[override]
        return bool(batch_norms(self.own.model))

    def network(self, backbone: keras.Model) -> keras.Model:
        parts = [backbone, *self.own.head]
        if parts[-1].weights and not parts[-1].trainable_weights:
            parts[1:] = map(thawed, parts[1:])
        start = tensor = keras.Input(backbone.inputs[0].shape[1:])
        for part in parts:
            tensor = part(tensor)
        return keras.Model(start, tensor)

    def method_arguments(self, network: keras.Model) -> dict[str, Any]:
        backbone, *head = network.layers[1:]
        return {"backbone": backbone, "head": head}

    def classifier(
        self,
        front: Backbone | None,
        trained: Callable[[], keras.Model],
        is_adapted: bool,
        resize_to: int,
        task: Task,
    ) -> Classifier:
        own = self.own
        if is_adapted:
            own = dataclasses.replace(own, model=transplant(own.model, trained()))
        return Classifier(own.model, task.class_names, resize_to, own)


Student = NewHead | OwnModel


def thawed(model: keras.Model) -> keras.Model:
    """A trainable copy of a model whose base was saved wholly frozen; any other model as it is.

    The base is the layers that take maps or tokens, so a trainable dense top does not count.
    """
    learning = [
        (layer, len(inputs[0].shape))
        for layer, inputs, _ in all_calls(model)
        if getattr(layer, "weights", None)
        and not (layer.name == GREY or isinstance(layer, keras.layers.Normalization))
    ]
    base = [layer for layer, rank in learning if rank > 2] or [layer for layer, _ in learning]
    if not base or any(layer.trainable_weights for layer in base):
        return model
    copy = rewrite(model)
    for layer in all_layers(copy):
        layer.trainable = layer.name != GREY
    return copy


def batch_norms(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if isinstance(layer, BatchNormalization)]
