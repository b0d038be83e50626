"""timm's ResNet weights, from Hugging Face, in the graph of Keras Applications."""

import re
from typing import Any

import keras
import numpy as np
from keras import layers

from tfuda.errors import InputError, first_line

ARCHITECTURES = ("ResNet50", "ResNet101", "ResNet152")
DEFAULT_WEIGHTS = "hf://timm/resnet50.a1_in1k"


def timm_resnet(architecture: str, weights: str, image_size: int) -> keras.Model:
    """A ResNet without its top, for pixels normalized by ImageNet's mean and deviation."""
    if architecture not in ARCHITECTURES or not weights.startswith(
        f"hf://timm/{architecture.lower()}."
    ):
        raise InputError(
            f"--weights={weights} does not fit --backbone={architecture}. Weights from Hugging "
            f"Face load into {', '.join(ARCHITECTURES)} only, each from the timm model of its "
            f"name, as in {DEFAULT_WEIGHTS}. For other models, pass --backbone={weights}."
        )
    tensors = _download(weights)
    application = getattr(keras.applications, architecture)
    model = _like_torchvision(
        application(include_top=False, weights=None, input_shape=(image_size, image_size, 3))
    )
    for layer in model.layers:
        if layer.weights:
            layer.set_weights(_weights_for(layer, tensors))
    return model


def _download(weights: str) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.numpy import load_file

    location = weights.removeprefix("hf://"), "model.safetensors"
    try:
        # A name in timm stands for fixed weights, so a cached copy needs no network.
        cached = try_to_load_from_cache(*location)
        return load_file(cached if isinstance(cached, str) else hf_hub_download(*location))
    except Exception as error:
        raise InputError(
            f"Could not download {weights} ({first_line(error)}). Check the name and the network, "
            f"or pass --weights=imagenet, --weights=FILE, or --backbone=ResNet50 "
            f"--weights={DEFAULT_WEIGHTS}."
        ) from error


def _like_torchvision(model: keras.Model) -> keras.Model:
    """Moves each stride from a block's 1x1 convolution to its 3x3, and drops the biases."""

    def edit(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if isinstance(layer, layers.BatchNormalization):
            config["epsilon"] = 1e-5
        elif isinstance(layer, layers.Conv2D):
            config |= {"use_bias": False, "kernel_initializer": "zeros"}
            if re.fullmatch(r"conv[345]_block1_1_conv", layer.name):
                config["strides"] = 1
            elif _is_strided_3x3(layer):
                config |= {"strides": 2, "padding": "valid"}
        return type(layer).from_config(config)

    def call(layer: keras.Layer, inputs: Any, **_: Any) -> Any:
        if _is_strided_3x3(layer):
            # "same" would pad only the right and the bottom.
            inputs = layers.ZeroPadding2D(1, name=f"{layer.name}_pad")(inputs)
        return layer(inputs)

    return keras.models.clone_model(model, clone_function=edit, call_function=call)


def _is_strided_3x3(layer: keras.Layer) -> bool:
    return bool(re.fullmatch(r"conv[345]_block1_2_conv", layer.name))


def _weights_for(layer: keras.Layer, tensors: dict[str, np.ndarray]) -> list[np.ndarray]:
    kind = "conv" if isinstance(layer, layers.Conv2D) else "bn"
    prefix = f"{kind}1"
    if match := re.match(r"conv(\d)_block(\d+)_(\d)_", layer.name):
        stage, block, position = map(int, match.groups())
        member = f"{kind}{position}" if position else f"downsample.{int(kind == 'bn')}"
        prefix = f"layer{stage - 1}.{block - 1}.{member}"
    if kind == "conv":
        return [tensors[f"{prefix}.weight"].transpose(2, 3, 1, 0)]
    return [
        tensors[f"{prefix}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    ]
