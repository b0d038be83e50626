import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.helpers import noisy_image, normal, relative_error, softmax
from tfuda.backbones import load_backbone, transformers
from tfuda.errors import InputError

SIGLIP, DINOV2 = "hf://google/siglip-base-patch16-224", "hf://facebook/dinov2-small"
WIDTH = 128


def pixels(size):
    return np.stack([noisy_image(np.array([60, 128, 200]), s, (size, size)) for s in (0, 1)]) * 1.0


@pytest.mark.slow
def test_dinov2_matches_keras_hubs_which_released_runs_keep():
    pytest.importorskip("keras_hub", reason="needs the hub extra")
    ours, theirs = (load_backbone(DINOV2, None, 56, defaults_version=v).model for v in (2, 1))
    assert relative_error(ours(pixels(56)), theirs(pixels(56)).numpy()) < 1e-4
    assert {type(layer).__module__.split(".")[0] for layer in ours.layers} == {"keras"}
    assert "keras_hub" in {type(layer).__module__.split(".")[0] for layer in theirs.layers}


@pytest.fixture
def small_siglip(monkeypatch):
    """Random weights under SigLIP's names, for one block and four patches of 4 pixels."""
    monkeypatch.setattr(transformers, "_BLOCKS", 1)
    block = "encoder.layers.0"
    linears = [f"{block}.self_attn.{x}_proj" for x in ("q", "k", "v", "out")]
    linears += [f"{key}.mlp.fc{n}" for key in (block, "head") for n in (1, 2)]
    linears += ["head.attention.out_proj"]
    norms = [f"{block}.layer_norm1", f"{block}.layer_norm2", "post_layernorm", "head.layernorm"]
    shapes = {f"{key}.bias": (WIDTH,) for key in (*linears, *norms, "embeddings.patch_embedding")}
    shapes |= {f"{key}.weight": (WIDTH,) * (1 + (key in linears)) for key in linears + norms}
    shapes |= {
        "embeddings.patch_embedding.weight": (WIDTH, 3, 4, 4),
        "embeddings.position_embedding.weight": (4, WIDTH),
        "head.probe": (1, 1, WIDTH),
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    tensors = {key: 0.3 * normal(*shape, seed=n) for n, (key, shape) in enumerate(shapes.items())}
    save_file({f"vision_model.{key}": value for key, value in tensors.items()}, "w.safetensors")
    return tensors


def test_siglip_follows_its_equations_also_when_saved(small_siglip):
    def linear(x, key):
        return x @ small_siglip[f"{key}.weight"].T + small_siglip[f"{key}.bias"]

    def norm(x, key):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * small_siglip[f"{key}.weight"] + small_siglip[f"{key}.bias"]

    def attend(*parts):
        heads = zip(*(np.split(part, 2, axis=-1) for part in parts), strict=True)
        return np.hstack([softmax(q @ k.T / 8) @ v for q, k, v in heads])

    def perceptron(x, key):
        x = linear(x, f"{key}.mlp.fc1")
        gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        return linear(gelu, f"{key}.mlp.fc2")

    patches, block = (pixels(8)[0] / 127.5 - 1).reshape(2, 4, 2, 4, 3), "encoder.layers.0"
    x = np.einsum("aibjc,ocij->abo", patches, small_siglip["embeddings.patch_embedding.weight"])
    x = x.reshape(4, -1) + small_siglip["embeddings.patch_embedding.bias"]
    x += small_siglip["embeddings.position_embedding.weight"]
    parts = (linear(norm(x, f"{block}.layer_norm1"), f"{block}.self_attn.{p}_proj") for p in "qkv")
    x += linear(attend(*parts), f"{block}.self_attn.out_proj")
    x = norm(x + perceptron(norm(x, f"{block}.layer_norm2"), block), "post_layernorm")
    kernels, biases = (
        np.split(small_siglip[f"head.attention.in_proj_{kind}"], 3) for kind in ("weight", "bias")
    )
    inputs = zip((small_siglip["head.probe"][0], x, x), kernels, biases, strict=True)
    x = linear(attend(*(rows @ k.T + b for rows, k, b in inputs)), "head.attention.out_proj")
    expected = x + perceptron(norm(x, "head.layernorm"), "head")

    load_backbone(SIGLIP, "w.safetensors", 8).model.save("model.keras")
    assert relative_error(keras.saving.load_model("model.keras")(pixels(8)[:1]), expected) < 1e-4


@pytest.mark.parametrize(
    ("name", "weights", "size", "message"),
    [
        (DINOV2, "w.safetensors", 8, "does not hold"),
        (SIGLIP, "w.safetensors", 3, "less than a patch"),
        (SIGLIP, "imagenet", 8, "weights of its own"),
    ],
)
def test_mistakes(small_siglip, name, weights, size, message):
    with pytest.raises(InputError, match=message):
        load_backbone(name, weights, size)
