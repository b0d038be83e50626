"""The backbones that tfuda builds itself, each with its weights and its preprocessing."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from tfuda.backbones import dinov2, downloads, inception, mobilenet, resnet, siglip, tensors
from tfuda.backbones.backbone import Backbone
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.errors import InputError, first_line
from tfuda.types import Tensor

SIGLIP_2 = "hf://google/siglip2-base-patch16-224"
# The share of an image's side that ImageNet's centre crop keeps.
IMAGENET_CROP = 7 / 8


@dataclasses.dataclass(frozen=True)
class Entry:
    """A pretrained model.

    Attributes:
        architecture: From scaled images and the path of the weights to features.
        weights: The repository on Hugging Face.
        revision: Its commit.
        crop: The share of the resized image's side that the model sees.
        pixel_range: The scaling, a key of `PIXEL_RANGES`.
        siblings: The prefix of other repositories that `--weights` may name. They have the same
            scaling, which a `model.safetensors` does not record.
        is_default: Whether `--backbone` takes these weights, and not Keras Applications'.
    """

    architecture: Callable[..., Tensor]
    weights: str
    revision: str = "main"
    image_size: int = 224
    crop: float = IMAGENET_CROP
    pixel_range: str = "imagenet"
    siblings: str | None = None
    is_default: bool = True

    def build(self, weights: Path | None, **options: int) -> Backbone:
        scaling = PIXEL_RANGES[self.pixel_range]
        return Backbone.around(
            lambda pixels: self.architecture(scaling(pixels), weights, **options), self.image_size
        )


def _resnet(depth: int, revision: str = "main", is_default: bool = True) -> Entry:
    architecture, prefix = (
        functools.partial(resnet.resnet, depth=depth),
        f"hf://timm/resnet{depth}.",
    )
    return Entry(architecture, f"{prefix}a1_in1k", revision, siblings=prefix, is_default=is_default)


_dinov2 = functools.partial(Entry, dinov2.vision_tower, siblings="hf://")
_siglip = functools.partial(
    Entry, siglip.vision_tower, crop=1.0, pixel_range="-1,1", siblings="hf://"
)
_INCEPTION = Entry(
    inception.inception_v3,
    "hf://timm/inception_v3.tv_in1k",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    image_size=299,
    pixel_range="-1,1",
)
# These go by the names of their repositories.
REPOSITORIES = {
    entry.weights: entry
    for entry in (
        _siglip(SIGLIP_2, "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
        _siglip("hf://google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
        _dinov2("hf://facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
        _dinov2("hf://facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
        _dinov2(
            "hf://facebook/dinov2-with-registers-small", "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
        ),
        _INCEPTION,
    )
}
# By the value of --backbone.
REGISTRY = {
    "ResNet18": _resnet(18, "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "ResNet34": _resnet(34),
    "ResNet50": _resnet(50, "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "ResNet101": _resnet(101, is_default=False),
    "ResNet152": _resnet(152, is_default=False),
    "MobileNetV3Large": Entry(
        mobilenet.mobilenet_v3_large,
        "hf://timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
    ),
    "InceptionV3": dataclasses.replace(_INCEPTION, is_default=False),
    **REPOSITORIES,
}
# The one ResNet of timm's that was trained with another scaling than its siblings.
_RESNET34_RA4 = dataclasses.replace(
    _resnet(34), weights="hf://timm/resnet34.ra4_e3600_r224_in1k", pixel_range="-1,1"
)
DEFAULT_WEIGHTS = {
    name: entry.weights
    for name, entry in REGISTRY.items()
    if entry.is_default and name not in REPOSITORIES
}


def revision_of(weights: str) -> str:
    """Repositories that are not registered are read at their main branch."""
    return next((e.revision for e in REGISTRY.values() if e.weights == weights), "main")


def registered_backbone(
    name: str, weights: str, image_size: int | None, pixel_range: str | None
) -> Backbone:
    """`weights` is `hf://REPOSITORY`, a `model.safetensors` or, for a ResNet, `none`."""
    _check_weights(name, weights)
    entry = _RESNET34_RA4 if weights == _RESNET34_RA4.weights else REGISTRY[name]
    size = image_size or entry.image_size
    entry = dataclasses.replace(
        entry, image_size=size, pixel_range=pixel_range or entry.pixel_range
    )
    try:
        return entry.build(None if weights == "none" else _weights_path(weights))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{name} cannot be built with --image_size={size} and --weights={weights}: "
            f"{first_line(error)}"
        ) from error


def _check_weights(name: str, weights: str) -> None:
    if name in REGISTRY and _fits(name, weights):
        return
    # Only what is known to load is advised.
    owners = [other for other, each in REGISTRY.items() if each.weights == weights]
    advice = f", or pass it with --backbone={owners[0]}" if owners else ""
    raise InputError(
        f"--weights={weights} does not fit --backbone={name}. Leave --weights out{advice}."
    )


def _fits(name: str, weights: str) -> bool:
    entry = REGISTRY[name]
    if not weights.startswith("hf://"):
        return name not in REPOSITORIES or weights not in ("none", "imagenet")
    return weights == entry.weights or bool(entry.siblings and weights.startswith(entry.siblings))


def _weights_path(weights: str) -> Path:
    if not weights.startswith("hf://"):
        return Path(weights)
    try:
        return downloads.fetch(weights, tensors.FILE_NAME, revision_of(weights))
    except InputError as error:
        raise InputError(
            f"{error} Without a network, fetch it on another machine, and pass --weights=FILE."
        ) from error
