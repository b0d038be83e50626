"""The user's saved model as a backbone. A finished classifier loses its top."""

import difflib
import logging

import keras

from tfuda.backbones.backbone import Backbone
from tfuda.backbones.model_file import Layout, image_size_for, load_model_file, own_pixel_range
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.errors import InputError, some_of
from tfuda.surgery.cut import cut, graph_layers
from tfuda.surgery.top import classifying_layer

logger = logging.getLogger(__name__)


def own_backbone(
    path: str, image_size: int | None, feature_layer: str | None, pixel_range: str | None
) -> Backbone:
    model = load_model_file(path)
    layout, size = Layout.of(model, path), image_size_for(model, path, image_size)
    network = _cut_after(model, feature_layer) if feature_layer else _without_top(model, path)
    chosen = pixel_range or _assume_pixel_range(network, path)
    return Backbone.around(lambda pixels: network(layout.feed(pixels, chosen)), size)


def _without_top(model: keras.Model, path: str) -> keras.Model:
    if len(model.outputs) != 1:
        raise InputError(
            f"{path} has {len(model.outputs)} outputs. Name the layer whose output is to be "
            "adapted with --feature_layer."
        )
    top = classifying_layer(model)
    if top is None:
        return cut(model, None)
    logger.info(
        f"{path} ends in a classifier: cutting it off at '{top.name}'. --feature_layer chooses "
        "another place, and --model in place of --backbone adapts it whole."
    )
    return cut(model, top, keep=False)


def _cut_after(model: keras.Model, name: str) -> keras.Model:
    named = {layer.name: layer for layer in graph_layers(model)}
    if name not in named:
        similar = difflib.get_close_matches(name, named) or list(named)[-5:]
        raise InputError(f"--feature_layer={name} is not in the model. Try {some_of(similar)}.")
    return cut(model, named[name])


def _assume_pixel_range(network: keras.Model, path: str) -> str:
    if found := own_pixel_range(network):
        logger.info(
            f"{path} scales its own input, so it gets pixels from {found.replace(',', ' to ')}."
        )
        return found
    logger.warning(
        f"{path} has no Rescaling layer, so the pixel range that it expects is unknown; it gets 0 "
        f"to 255. If it was trained on another, pass --pixel_range={' or '.join(PIXEL_RANGES)}."
    )
    return "0,255"
