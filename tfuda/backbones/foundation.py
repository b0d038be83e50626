"""SigLIP and DINOv2 as teachers: image features and, from SigLIP, text embeddings."""

import contextlib
import dataclasses
import functools
import gc
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfuda.backbones import downloads, siglip, tensors
from tfuda.backbones.backbone import Backbone
from tfuda.backbones.registry import REGISTRY, SIGLIP_2, revision_of
from tfuda.errors import InputError, first_line

_DINOV2 = "hf://facebook/dinov2-base"
_CONFIG, _TOKENIZER = "config.json", "tokenizer.json"
_MODEL_TYPES = ("siglip", "siglip_vision_model", "dinov2", "dinov2_with_registers")
# Transformers leaves out of config.json what equals its defaults.
_DEFAULT_HEADS, _DEFAULT_IMAGE_SIZE = 12, 224


@dataclasses.dataclass
class FoundationModel:
    """A model's files. Neither tower is in memory until it is used.

    Attributes:
        bfloat16: Whether its cached image embeddings are computed in bfloat16.
    """

    name: str
    config: dict[str, Any]
    files: dict[str, Path]
    bfloat16: bool = False

    @property
    def image_size(self) -> int:
        """DINOv2's config holds the size of its last phase of pretraining, not that of its use."""
        if not self._is_siglip:
            return _DEFAULT_IMAGE_SIZE
        return self._vision_config.get("image_size", _DEFAULT_IMAGE_SIZE)

    @property
    def width(self) -> int:
        """Of an embedding."""
        weights = tensors.Tensors(self.files[tensors.FILE_NAME], "vision_model.")
        with self._reading_weights():
            return weights.shape(f"{'post_' if self._is_siglip else ''}layernorm.weight")[0]

    @functools.cached_property
    def backbone(self) -> Backbone:
        """The vision tower, for whole images that are squashed to `image_size`."""
        family = REGISTRY[SIGLIP_2 if self._is_siglip else _DINOV2]
        entry = dataclasses.replace(family, image_size=self.image_size)
        heads = self._vision_config.get("num_attention_heads", _DEFAULT_HEADS)
        with self._reading_weights():
            return entry.build(self.files[tensors.FILE_NAME], heads=heads)

    def free_backbone(self) -> None:
        """Frees the vision tower, unless the caller still holds it."""
        vars(self).pop("backbone", None)
        # Keras layers refer to each other in cycles.
        gc.collect()

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the files' contents, the same for a repository and for a copy in a folder."""
        return hashlib.sha256("".join(map(_sha256, self.files.values())).encode()).hexdigest()

    @property
    def has_text(self) -> bool:
        return _TOKENIZER in self.files

    @property
    def logit_scale(self) -> float:
        """The factor from the cosine between an image and a text to a logit."""
        with self._reading_weights():
            return np.exp(tensors.Tensors(self.files[tensors.FILE_NAME])["logit_scale"]).item()

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        """A float32 row of length 1 for each text. Each call builds the text tower and frees it."""
        heads = self.config.get("text_config", {}).get("num_attention_heads", _DEFAULT_HEADS)
        weights, tokenizer = self.files[tensors.FILE_NAME], self.files[_TOKENIZER]
        with self._reading_weights():
            embeddings = siglip.embed_texts(texts, weights, tokenizer, heads)
        gc.collect()
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    @property
    def _is_siglip(self) -> bool:
        return self.config["model_type"].startswith("siglip")

    @property
    def _vision_config(self) -> dict[str, Any]:
        return self.config.get("vision_config", self.config)

    @contextlib.contextmanager
    def _reading_weights(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{self.name} does not hold the model that its {_CONFIG} names: {error}."
            ) from error


def open_foundation_model(name: str) -> FoundationModel:
    """Downloads what is missing, and builds nothing yet.

    Args:
        name: `hf://REPOSITORY` of a SigLIP or a DINOv2, or a folder with that repository's files.

    Raises:
        InputError: If the model cannot be had, or is of another family.
    """
    config = _read_config(name)
    files = {file: _locate(name, file) for file in _file_names(config)}
    # Finds a damaged file now, before the caller's long work.
    tensors.Tensors(files[tensors.FILE_NAME])
    return FoundationModel(name, config, files)


def download_bytes(name: str) -> int:
    """How much `open_foundation_model` has yet to download. It raises the same errors."""
    files = _file_names(_read_config(name))
    if not name.startswith("hf://"):
        return 0
    return sum(_from_hub(downloads.missing_bytes, name, file) for file in files)


def _file_names(config: dict[str, Any]) -> tuple[str, ...]:
    if config["model_type"] == "siglip":
        return _CONFIG, _TOKENIZER, tensors.FILE_NAME
    return _CONFIG, tensors.FILE_NAME


def _read_config(name: str) -> dict[str, Any]:
    path = _locate(name, _CONFIG)
    try:
        config = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {first_line(error)}.") from error
    if config.get("model_type") not in _MODEL_TYPES or config.get("use_swiglu_ffn"):
        raise InputError(
            f"{name} cannot be a teacher. That takes a SigLIP of fixed resolution, such as "
            f"{SIGLIP_2}, or a DINOv2 up to the large one, such as {_DINOV2}."
        )
    return config


def _locate(name: str, file: str) -> Path:
    if name.startswith("hf://"):
        return _from_hub(downloads.fetch, name, file)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise InputError(f"{name} is neither a folder nor a repository such as {SIGLIP_2}.")
    if not (folder / file).is_file():
        raise InputError(f"{name} lacks {file}. Copy it there from the model's repository.")
    return folder / file


def _from_hub(action: Callable[[str, str, str], Any], name: str, file: str) -> Any:
    repository = name.rstrip("/")
    return action(repository, file, revision_of(repository))


def _sha256(path: Path) -> str:
    # Hugging Face's cache names a large file by this hash, which saves reading it.
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
