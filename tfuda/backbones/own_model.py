"""The user's `.keras` file, which may be a finished classifier."""

import difflib
import logging

import keras
from keras import activations, layers

from tfuda.backbones.backbone import Backbone
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.errors import InputError, first_line, some_of
from tfuda.surgery import fold_transnorm
from tfuda.surgery.cut import cut, graph_layers
from tfuda.surgery.graph import all_calls
from tfuda.types import Tensor

logger = logging.getLogger(__name__)

_LUMA = [[0.299], [0.587], [0.114]]


def own_backbone(
    path: str, image_size: int | None, feature_layer: str | None, pixel_range: str | None
) -> Backbone:
    model = _load(path)
    network = _cut_after(model, feature_layer) if feature_layer else _without_top(model, path)
    _, height, width, channels = network.inputs[0].shape
    if image_size and height and width and image_size != max(height, width):
        raise InputError(
            f"{path} takes images of {height}x{width} pixels, not --image_size={image_size}. "
            "Leave that flag out."
        )
    size = image_size or max(height or 0, width or 0) or 224
    scaling = PIXEL_RANGES[pixel_range or _assume_pixel_range(network, path)]

    def features(pixels: Tensor) -> Tensor:
        if (height or size, width or size) != (size, size):
            pixels = layers.Resizing(height or size, width or size)(pixels)
        images = scaling(pixels)
        if channels == 1:
            luma = keras.initializers.Constant([[_LUMA]])
            images = layers.Conv2D(1, 1, use_bias=False, kernel_initializer=luma, trainable=False)(
                images
            )
        return network(images)

    return Backbone.around(features, size)


def _load(path: str) -> keras.Model:
    try:
        # Folding makes a model that tfuda has adapted before an ordinary one again.
        model = fold_transnorm(keras.saving.load_model(path, compile=False, safe_mode=True))
    except Exception as error:
        raise InputError(
            f"{path} cannot be used as a backbone: {first_line(error)} It must be a Functional or "
            "Sequential Keras 3 model of stock layers that loads in safe mode; with layers of "
            "your own, import them and call `tfuda.train`."
        ) from error
    shapes = [tensor.shape for tensor in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][-1] not in (1, 3):
        raise InputError(
            f"{path} must take one batch of images, shaped (batch, height, width, 3 or 1), but it "
            f"takes {some_of(shapes)}."
        )
    return model


def _without_top(model: keras.Model, path: str) -> keras.Model:
    if len(model.outputs) != 1:
        raise InputError(
            f"{path} has {len(model.outputs)} outputs. Name the layer whose output is to be "
            "adapted with --feature_layer."
        )
    top = _classifying_layer(model)
    if top is None:
        return cut(model, None)
    logger.info(
        f"{path} ends in a classifier: cutting it off at '{top.name}'. "
        "--feature_layer chooses another place."
    )
    return cut(model, top, keep=False)


def _classifying_layer(model: keras.Model) -> keras.Layer | None:
    """The last layer with weights, if the model's outputs are its logits or probabilities."""
    gives_probabilities = False
    for operation, _, _ in reversed(all_calls(model)):
        activation = getattr(operation, "activation", activations.linear)
        if isinstance(operation, layers.Softmax) or activation in (
            activations.softmax,
            activations.log_softmax,
            activations.sigmoid,
        ):
            gives_probabilities = True
        elif activation is not activations.linear or isinstance(operation, layers.ReLU):
            return None
        if getattr(operation, "weights", None):
            is_dense = isinstance(operation, layers.Dense)
            is_top = is_dense or (gives_probabilities and isinstance(operation, layers.Conv2D))
            return operation if is_top and len(model.outputs[0].shape) == 2 else None
    return None


def _cut_after(model: keras.Model, name: str) -> keras.Model:
    named = {layer.name: layer for layer in graph_layers(model)}
    if name not in named:
        similar = difflib.get_close_matches(name, named) or list(named)[-5:]
        raise InputError(f"--feature_layer={name} is not in the model. Try {some_of(similar)}.")
    return cut(model, named[name])


def _assume_pixel_range(network: keras.Model, path: str) -> str:
    for operation, _, _ in all_calls(network):
        if isinstance(operation, layers.Rescaling | layers.Normalization):
            logger.info(f"{path} scales its own input, so it gets pixels from 0 to 255.")
            return "0,255"
        if getattr(operation, "weights", None):
            break
    logger.warning(
        f"{path} has no Rescaling layer, so the pixel range that it expects is unknown; it gets 0 "
        f"to 255. If it was trained on another, pass --pixel_range={' or '.join(PIXEL_RANGES)}."
    )
    return "0,255"
