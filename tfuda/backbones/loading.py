"""Choosing among the kinds of backbone."""

import difflib
from typing import Literal

import keras

from tfuda.backbones import dtn
from tfuda.backbones.applications import APPLICATIONS, application_backbone
from tfuda.backbones.backbone import Backbone
from tfuda.backbones.hub import hub_backbone
from tfuda.backbones.own_model import own_backbone
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.registry import IMAGENET_CROP, REGISTRY, REPOSITORIES, registered_backbone
from tfuda.errors import InputError, first_line
from tfuda.files import MODEL_SUFFIXES

Kind = Literal["application", "dtn", "file", "hub"]
_ARCHITECTURES = (APPLICATIONS.keys() | REGISTRY.keys()) - REPOSITORIES.keys()


def kind_of(name: str) -> Kind:
    if name in _ARCHITECTURES:
        return "application"
    if name == "dtn":
        return "dtn"
    if name.endswith(MODEL_SUFFIXES):
        return "file"
    if "://" in name:
        return "hub"
    known = {candidate.lower(): candidate for candidate in [*APPLICATIONS, *REGISTRY, "dtn"]}
    similar = difflib.get_close_matches(name.lower(), known, n=1)
    raise InputError(
        f"--backbone={name} is not a Keras Applications name, dtn, a .keras or .h5 file or a "
        "KerasHub preset (hf://... or kaggle://...)."
        + (f" Did you mean {known[similar[0]]}?" if similar else "")
    )


def crop_of(name: str) -> float:
    """The share of the resized image's side that the backbone sees."""
    if name in REGISTRY:
        return REGISTRY[name].crop
    return IMAGENET_CROP if kind_of(name) in ("application", "hub") else 1.0


def tolerates_bfloat16(name: str | None, weights: str | None) -> bool:
    """The registry's features keep a mean cosine of 0.997 to float32's. Others' are unmeasured."""
    return name in REPOSITORIES or (name in REGISTRY and _is_safetensors(weights or "none"))


def load_backbone(
    name: str,
    weights: str | None = None,
    image_size: int | None = None,
    feature_layer: str | None = None,
    pixel_range: str | None = None,
    seed: int = 0,
) -> Backbone:
    """Builds a backbone. The arguments are the settings of the same names."""
    keras.utils.set_random_seed(seed)
    match kind_of(name):
        case "application" if name not in APPLICATIONS or _is_safetensors(weights or "none"):
            return registered_backbone(name, weights or "none", image_size, None)
        case "application":
            return application_backbone(name, weights or "none", image_size)
        case "dtn":
            return _dtn_backbone(weights or "none", image_size or dtn.DEFAULT_IMAGE_SIZE)
        case "file":
            return own_backbone(name, image_size, feature_layer, pixel_range)
        case "hub" if name in REPOSITORIES:
            return registered_backbone(name, weights or name, image_size, pixel_range)
        case "hub":
            return hub_backbone(name, image_size, pixel_range)


def _is_safetensors(weights: str) -> bool:
    return weights.startswith("hf://") or weights.endswith(".safetensors")


def _dtn_backbone(weights: str, image_size: int) -> Backbone:
    network = dtn.dtn(image_size)
    if weights != "none":
        try:
            network.load_weights(weights)
        except (OSError, ValueError) as error:
            raise InputError(
                f"dtn takes --weights=none or a file of its own weights, not {weights}: "
                f"{first_line(error)}"
            ) from error
    return Backbone.around(lambda pixels: network(PIXEL_RANGES["-1,1"](pixels)), image_size)
