"""The surgery that turns a backbone into the network that a recipe trains."""

import logging
from collections.abc import Iterable

import keras
from keras.layers import BatchNormalization

from tfuda.errors import InputError
from tfuda.run.inputs import Inputs
from tfuda.run.recipe import Recipe
from tfuda.surgery.cut import after, cut, graph_layers
from tfuda.surgery.graph import all_layers
from tfuda.surgery.replace import replace_batchnorm_with
from tfuda.surgery.rescale import rescale_kernels
from tfuda.surgery.rewrite import rewrite
from tfuda.surgery.statistics import anchor_batchnorm
from tfuda.types import Tensor

logger = logging.getLogger(__name__)


def prepared_network(recipe: Recipe, inputs: Inputs, source: Iterable[Tensor]) -> keras.Model:
    """What follows `inputs.front`, ready to be copied by `trainable_network`.

    Args:
        source: Batches of the source, as the network takes them. Only a warm start reads them.
    """
    network = inputs.backbone.model
    if recipe.freeze_backbone:
        features = keras.Input(network.output_shape[1:])
        return keras.Model(features, keras.layers.Identity()(features), name="cached_features")
    if recipe.train_from:
        layer = inputs.backbone.cut_point(recipe.train_from)
        if inputs.front(recipe, "source"):
            network = after(network, layer)
        else:
            position, network = graph_layers(network).index(layer), rewrite(network)
            for early in all_layers(cut(network, graph_layers(network)[position])):
                if not isinstance(early, keras.Model):
                    early.trainable = False
    if not (recipe.warm_start and batch_norms(network)):
        return network
    try:
        return rescale_kernels(anchor_batchnorm(network, source))
    except ValueError as error:
        raise InputError(f"{error} Or pass --nowarm_start or --freeze_backbone.") from error


def trainable_network(recipe: Recipe, network: keras.Model) -> keras.Model:
    """A copy with the recipe's norm and precision, so that the backbone is never trained."""
    if recipe.freeze_backbone:
        return network
    original, norm = network, recipe.layer_norm
    if norm != "bn" and batch_norms(network):
        try:
            network = replace_batchnorm_with(
                norm, network, preserve_outputs=recipe.preserve_outputs
            )
        except ValueError as error:
            raise InputError(f"{error} Or pass --norm=bn or --freeze_backbone.") from error
    elif norm != "bn":
        name = "TransNorm" if recipe.norm == "transnorm" else "AutoDIAL"
        logger.info(f"The backbone has no batch normalization, so only the head gets {name}.")
    if network is original or recipe.precision != "float32":
        network = rewrite(network, dtype=recipe.precision)
    if not network.trainable_weights:
        logger.warning("Every layer of the backbone was saved frozen, so only the head learns.")
    for layer in all_layers(network):
        if hasattr(layer, "synchronized"):
            layer.synchronized = bool(recipe.config.synchronized)
    for layer in batch_norms(network):
        # At Keras Applications' 0.99 or 0.999, a short run's statistics would lag far behind.
        layer.momentum = min(layer.momentum, 0.9)
    return network


def batch_norms(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if isinstance(layer, BatchNormalization)]
