"""TransNorm back to stock layers."""

import contextlib
from collections.abc import Iterator

import keras

from tfuda.layers import DomainNorm, GradientReversal, L2PreservedDropout
from tfuda.surgery.graph import all_layers
from tfuda.surgery.rewrite import Replacement, rewrite
from tfuda.types import DOMAINS, DomainName


def fold_transnorm(model: keras.Model, domain: DomainName = "target") -> keras.Model:
    """Returns a copy of `model`, made of stock layers, for inference on one domain.

    Each `TransNorm` becomes a `BatchNormalization` that holds `domain`'s moving statistics, with
    alpha folded into its gamma and beta. tfuda's other layers do nothing at inference, and become
    `Identity`. For the target, the copy's inference outputs are `model`'s.
    """
    if domain not in DOMAINS:
        raise ValueError(f'`domain` must be "source" or "target". Received: domain={domain!r}')

    def to_stock(layer: keras.Layer) -> Replacement | None:
        if isinstance(layer, L2PreservedDropout | GradientReversal):
            return Replacement(
                keras.layers.Identity(name=layer.name, dtype=layer.dtype_policy.name)
            )
        if not isinstance(layer, DomainNorm):
            return None
        # Alpha needs a gamma to go into, whether the layer had one or not.
        config = DomainNorm.get_config(layer) | {"scale": True}
        del config["output_scale"]
        folded = layer.folded(domain)
        if not layer.center:
            del folded["offset"]
        return Replacement(keras.layers.BatchNormalization.from_config(config), [*folded.values()])

    return rewrite(model, to_stock)


@contextlib.contextmanager
def source_statistics(model: keras.Model) -> Iterator[None]:
    """Inside it, inference gives what `fold_transnorm(model, "source")` would, without a copy."""
    norms = [layer for layer in all_layers(model) if isinstance(layer, DomainNorm)]
    for norm in norms:
        norm.inference_domain = "source"
    try:
        yield
    finally:
        for norm in norms:
            norm.inference_domain = "target"
