"""A foundation model's embeddings of images and class names, each computed once."""

import functools
import hashlib
import itertools
import logging
import time
from collections.abc import Mapping

import numpy as np

from tfuda import progress
from tfuda.backbones.bfloat16 import precision_key
from tfuda.backbones.foundation import FoundationModel, download_bytes, open_foundation_model
from tfuda.backbones.inference import compiled, in_two_halves, inference_batch_size
from tfuda.data.store.cache import Cache, format_size
from tfuda.data.store.images import Images
from tfuda.data.store.row_cache import KEY, CachedRows, RowKind
from tfuda.errors import InputError

logger = logging.getLogger(__name__)

_DECODED_AT_ONCE = 64


def open_teacher(name: str) -> FoundationModel:
    try:
        if size := download_bytes(name):
            logger.info(f"Downloading the teacher, {name}: {format_size(size)}, once.")
        return open_foundation_model(name)
    except InputError as error:
        raise InputError(
            f"The teacher cannot be loaded. {error} To train without one, pass --teacher=none."
        ) from error


def image_embeddings(
    model: FoundationModel, domains: Mapping[str, Images], cache: Cache
) -> dict[str, np.ndarray]:
    """Of whole images, decoded from their originals at the model's own size."""
    size, kind = model.image_size, _kind(model)
    stored = {
        name: CachedRows(cache, kind, _image_keys(images, size, name))
        for name, images in domains.items()
    }
    total, batches = sum(rows.missing for rows in stored.values()), itertools.count(1)
    function = functools.cache(lambda: compiled(model.backbone.model, model.bfloat16))

    def embed(images: Images, positions: np.ndarray) -> np.ndarray:
        began = time.monotonic()
        vectors = in_two_halves(function(), images.at_size(size, positions))
        # The first batch includes compiling.
        if next(batches) == 2:
            seconds = (time.monotonic() - began) / len(positions) * total
            logger.info(
                f"The teacher will take about {progress.format_duration(seconds)} for "
                f"{total:,} images, once. --teacher=none skips it."
            )
        return vectors

    embeddings = {}
    for name, images in domains.items():
        title, batch_size = f"The teacher reads the {name}", 2 * inference_batch_size(size)
        read = stored[name].fill(functools.partial(embed, images), title, batch_size)
        embeddings[name] = read(np.arange(len(images)))
    if total:
        function.cache_clear()
        model.free_backbone()
    return embeddings


def text_embeddings(model: FoundationModel, texts: list[str], cache: Cache) -> np.ndarray:
    def embed(positions: np.ndarray) -> np.ndarray:
        return model.embed_texts([texts[position] for position in positions])

    keys = np.array([_hash(text.encode(errors="replace")) for text in texts], KEY)
    read = CachedRows(cache, _kind(model), keys).fill(embed, "The teacher reads names", len(texts))
    return read(np.arange(len(texts)))


def _kind(model: FoundationModel) -> RowKind:
    made_from = model.fingerprint, *precision_key(model.bfloat16)
    return RowKind("embeddings", made_from, (model.width,), "float32", "")


def _image_keys(images: Images, size: int, name: str) -> np.ndarray:
    chunks = progress.chunks(f"Decoding the {name} for the teacher", len(images), _DECODED_AT_ONCE)
    squares = (pixels for chunk in chunks for pixels in images.at_size(size, np.array(chunk)))
    return np.array([_hash(pixels.data) for pixels in squares], KEY)


def _hash(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:16]
