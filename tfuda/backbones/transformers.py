"""DINOv2's and SigLIP's vision transformers, built of stock layers."""

import math

import keras
import numpy as np
from keras import layers, ops

from tfuda.backbones.backbone import Backbone
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.weights import read_tensors
from tfuda.errors import InputError, first_line
from tfuda.types import Tensor

TRANSFORMERS = (
    "hf://facebook/dinov2-small",
    "hf://facebook/dinov2-base",
    "hf://google/siglip-base-patch16-224",
)
_IMAGE_SIZE = 224
_BLOCKS = 12
_HEAD_WIDTH = 64


def transformer_backbone(
    name: str, weights: str | None, image_size: int | None, pixel_range: str | None
) -> Backbone:
    """`weights` may name a copy of the repository's `model.safetensors`."""
    if weights in ("none", "imagenet"):
        raise InputError(f"{name} has weights of its own. Leave --weights={weights} out.")
    size, builder = image_size or _IMAGE_SIZE, _Builder(read_tensors(weights or name))
    build, own_range = (
        (builder.siglip, "-1,1") if "siglip" in name else (builder.dinov2, "imagenet")
    )
    scaling = PIXEL_RANGES[pixel_range or own_range]
    try:
        return Backbone.around(lambda pixels: build(scaling(pixels)), size)
    except KeyError as error:
        raise InputError(
            f"--weights={weights} does not hold {name}: it lacks {first_line(error)}."
        ) from error


class _Builder:
    """Makes the layers, each with the weights that Transformers stores under `key`."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.tensors = {key.removeprefix("vision_model."): value for key, value in tensors.items()}

    def dinov2(self, images: Tensor) -> Tensor:
        tokens = self._patches(images, "embeddings.patch_embeddings.projection")
        table = self.tensors["embeddings.position_embeddings"][0]
        # The class token is an empty patch, whose position carries its value.
        first = table[:1] + self.tensors["embeddings.cls_token"][0]
        table = np.concatenate([first, _resized(table[1:], tokens.shape[1])])
        tokens = layers.ZeroPadding1D((1, 0), name="class_token")(tokens)
        tokens = layers.Add(name="embedded")([tokens, _looked_up(tokens, table, "positions")])
        for number in range(_BLOCKS):
            key, name = f"encoder.layer.{number}", f"block{number + 1}"
            normed = self._norm(tokens, f"{key}.norm1", f"{name}_attention_norm")
            parts = ("attention.query", "attention.key", "attention.value", "output.dense")
            linears = [self._linear(f"{key}.attention.{part}") for part in parts]
            update = _attend(normed, normed, linears, f"{name}_attention")
            update = self._scaled(update, f"{key}.layer_scale1", f"{name}_attention_scale")
            tokens = layers.Add(name=f"{name}_attended")([tokens, update])
            update = self._perceptron(tokens, key, "norm2", name, approximate=False)
            update = self._scaled(update, f"{key}.layer_scale2", f"{name}_scale")
            tokens = layers.Add(name=f"{name}_out")([tokens, update])
        return self._norm(tokens[:, 0], "layernorm", "final_norm")

    def siglip(self, images: Tensor) -> Tensor:
        tokens = self._patches(images, "embeddings.patch_embedding")
        table = _resized(self.tensors["embeddings.position_embedding.weight"], tokens.shape[1])
        tokens = layers.Add(name="embedded")([tokens, _looked_up(tokens, table, "positions")])
        for number in range(_BLOCKS):
            key, name = f"encoder.layers.{number}", f"block{number + 1}"
            normed = self._norm(tokens, f"{key}.layer_norm1", f"{name}_attention_norm")
            linears = [self._linear(f"{key}.self_attn.{x}_proj") for x in ("q", "k", "v", "out")]
            update = _attend(normed, normed, linears, f"{name}_attention")
            tokens = layers.Add(name=f"{name}_attended")([tokens, update])
            update = self._perceptron(tokens, key, "layer_norm2", name, approximate=True)
            tokens = layers.Add(name=f"{name}_out")([tokens, update])
        tokens = self._norm(tokens, "post_layernorm", "final_norm")

        # One learned query attends to all the tokens.
        probe = _looked_up(tokens[:, :1], self.tensors["head.probe"][0], "probe")
        kernels = np.split(self.tensors["head.attention.in_proj_weight"].T, 3, axis=1)
        biases = np.split(self.tensors["head.attention.in_proj_bias"], 3)
        linears = [*zip(kernels, biases, strict=True), self._linear("head.attention.out_proj")]
        pooled = _attend(probe, tokens, linears, "pooling_attention")[:, 0]
        update = self._perceptron(pooled, "head", "layernorm", "pooling", approximate=True)
        return layers.Add(name="pooling_out")([pooled, update])

    def _patches(self, images: Tensor, key: str) -> Tensor:
        kernel = self.tensors[f"{key}.weight"].transpose(2, 3, 1, 0)
        side, width = len(kernel), kernel.shape[-1]
        if images.shape[1] < side:
            raise InputError(f"--image_size={images.shape[1]} is less than a patch, {side} pixels.")
        convolution = layers.Conv2D(width, side, side, kernel_initializer="zeros", name="patches")
        maps = convolution(images)
        convolution.set_weights([kernel, self.tensors[f"{key}.bias"]])
        return layers.Reshape((maps.shape[1] ** 2, width), name="tokens")(maps)

    def _perceptron(
        self, tokens: Tensor, key: str, norm: str, name: str, approximate: bool
    ) -> Tensor:
        hidden = self._norm(tokens, f"{key}.{norm}", f"{name}_norm")
        hidden = self._dense(hidden, f"{key}.mlp.fc1", f"{name}_widen")
        return self._dense(ops.gelu(hidden, approximate), f"{key}.mlp.fc2", f"{name}_narrow")

    def _dense(self, inputs: Tensor, key: str, name: str) -> Tensor:
        kernel, bias = self._linear(key)
        dense = layers.Dense(len(bias), kernel_initializer="zeros", name=name)
        outputs = dense(inputs)
        dense.set_weights([kernel, bias])
        return outputs

    def _norm(self, inputs: Tensor, key: str, name: str) -> Tensor:
        norm = layers.LayerNormalization(epsilon=1e-6, name=name)
        outputs = norm(inputs)
        norm.set_weights([self.tensors[f"{key}.weight"], self.tensors[f"{key}.bias"]])
        return outputs

    def _scaled(self, inputs: Tensor, key: str, name: str) -> Tensor:
        """Stock Keras has no learned scale for each channel, so these stay as they were trained."""
        return layers.Rescaling(self.tensors[f"{key}.lambda1"].tolist(), name=name)(inputs)

    def _linear(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        return self.tensors[f"{key}.weight"].T, self.tensors[f"{key}.bias"]


def _attend(
    queries: Tensor, tokens: Tensor, linears: list[tuple[np.ndarray, np.ndarray]], name: str
) -> Tensor:
    """`linears` are the kernels and biases of the query, the key, the value and the output."""
    heads = tokens.shape[-1] // _HEAD_WIDTH
    attention = layers.MultiHeadAttention(heads, _HEAD_WIDTH, kernel_initializer="zeros", name=name)
    outputs = attention(queries, tokens)
    for weight, value in zip(attention.weights, keras.tree.flatten(linears), strict=True):
        weight.assign(value.reshape(weight.shape))
    return outputs


def _looked_up(tokens: Tensor, table: np.ndarray, name: str) -> Tensor:
    """A trainable row of `table` for each token's position."""
    positions = ops.cumsum(ops.ones_like(tokens[..., 0], dtype="int32"), axis=1) - 1
    embedding = layers.Embedding(*table.shape, embeddings_initializer="zeros", name=name)
    rows = embedding(positions)
    embedding.set_weights([table])
    return rows


def _resized(table: np.ndarray, count: int) -> np.ndarray:
    """The embeddings of a square of positions, resampled for a square of `count`."""
    old, new = math.isqrt(len(table)), math.isqrt(count)
    square = ops.image.resize(table.reshape(old, old, -1), (new, new), "bicubic")
    return ops.convert_to_numpy(square).reshape(count, -1)
