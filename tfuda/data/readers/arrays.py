"""Images and labels as arrays: the rules for their shapes and values, and `.npz` files."""

import dataclasses
import functools
import hashlib
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.store.cache import Cache, anonymous_file
from tfuda.data.store.checksums import BLOCK_BYTES, writing_with_checksum
from tfuda.data.store.decode import MAX_PIXELS
from tfuda.data.store.rows import RowFile
from tfuda.data.store.scaling import Scaler
from tfuda.data.store.value_range import Extremes
from tfuda.errors import InputError, first_line, some_of
from tfuda.files import naming_a_full_disk


def read_npz(path: Path, cache: Cache) -> Listing:
    """Reads the arrays `images`, and optionally `labels` and `class_names`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if "images" not in archive:
                raise InputError(f"{path} has no array `images`, only {some_of(archive)}.")
            labels, names = archive.get("labels"), archive.get("class_names")
        images = _unpack_images(path, cache)
    except Exception as error:
        # A damaged archive raises almost any exception. A file system's error names its file.
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.filename):
            raise
        raise InputError(
            f"{path} is damaged, or is not an .npz of plain arrays: {first_line(error)}. Copy it "
            "again, or save it with `numpy.savez`."
        ) from error
    return list_array(images, labels, names, str(path))


def list_array(images: np.ndarray | RowFile, labels: Any, names: Any, origin: str) -> Listing:
    check_images(images, origin)
    check_image_count(len(images), origin)
    chunks = (images[start : start + 64] for start in range(0, len(images), 64))
    found = functools.reduce(Extremes.joined, map(extremes_of_batch, chunks), Extremes())
    listing = list_pixels(images.__getitem__, len(images), found, images.dtype == np.uint8, origin)
    return with_labels(listing, labels, names)


def extremes_of_batch(images: np.ndarray) -> Extremes:
    if images.dtype == np.uint8 and images.size:
        return Extremes(0, images.max().item(), 0, images.max().item())
    return functools.reduce(Extremes.joined, map(Extremes.of, images), Extremes())


def list_pixels(
    read: Callable[[int], np.ndarray], count: int, found: Extremes, is_uint8: bool, origin: str
) -> Listing:
    """Lists `count` unlabelled images that `read` gives, with channels first or last."""

    def channels_last(index: int) -> np.ndarray:
        pixels = read(index)
        return np.moveaxis(pixels, 0, -1) if _is_channels_first(pixels.shape) else pixels

    paths = [f"{origin}#{index}" for index in range(count)]
    scaler = Scaler(channels_last, count, origin, found, is_uint8)
    return Listing(origin, paths, [None] * count, read_pixels=scaler)


def with_labels(listing: Listing, labels: Any, names: Any) -> Listing:
    if labels is None:
        return listing
    named, ids = _name_labels(labels, names, len(listing.paths), listing.origin)
    return dataclasses.replace(listing, labels=named, ids=ids)


def check_images(images: np.ndarray | RowFile, origin: str) -> None:
    shape = images.shape[1:]
    channels_first = _is_channels_first(shape)
    is_image = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4) or channels_first
    if not is_image or 0 in shape or images.dtype.kind not in "buif":
        raise InputError(
            f"The images in {origin} must be numbers shaped (count, height, width) or (count, "
            f"height, width, channels), not {images.dtype} shaped {images.shape}."
        )
    if np.prod(shape[1:] if channels_first else shape[:2]) > MAX_PIXELS:
        raise InputError(f"The images in {origin} are over {MAX_PIXELS // 10**6} megapixels each.")


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] > 4 and shape[0] <= 4


def _unpack_images(path: Path, cache: Cache) -> RowFile:
    """An array inside a zip file can only be loaded whole, so it is copied out once."""
    if not cache.limit:
        # Nothing is to be kept, even by a process that is killed.
        copy = anonymous_file(cache.root)
        with zipfile.ZipFile(path) as archive, naming_a_full_disk(cache.root):
            shutil.copyfileobj(archive.open("images.npy"), copy)
            copy.flush()
        return RowFile(copy)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with cache.entry("arrays", digest) as entry:
        unpacked = entry / "images.npy"
        if RowFile.if_whole(unpacked) is None:
            with (
                zipfile.ZipFile(path) as archive,
                archive.open("images.npy") as packed,
                writing_with_checksum(unpacked) as write,
            ):
                while block := packed.read(BLOCK_BYTES):
                    write(block)
        return RowFile(unpacked)


def _name_labels(
    labels: Any, names: Any, count: int, origin: str
) -> tuple[list[str | None], dict[str, int]]:
    """Returns each image's class name, and the number of each class that has one."""
    labels = np.asarray(labels)
    if labels.dtype == object:
        # Data frames and TensorFlow hold strings as objects, and a gap as None or NaN.
        gap = "" if any(isinstance(label, str | bytes) for label in labels.flat) else -1
        is_gap = np.equal(labels, np.array(None)) | (labels != labels)
        labels = np.array(np.where(is_gap, gap, labels).tolist())
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
        if (several := np.flatnonzero(labels.sum(1) > 1)).size:
            raise InputError(f"{origin}#{several[0]} has several labels. Give each image one.")
        labels = np.where(labels.any(1), labels.argmax(1), -1)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"The labels in {origin} must hold a class number, a name or a one-hot row of 0 and 1 "
            f"for each of the {count} images, but their shape is {labels.shape}."
        )
    if labels.dtype.kind in "SU":
        return [text or None for text in _texts(labels)], {}
    texts = None if names is None else _texts(names)
    is_whole = labels.dtype.kind in "buif" and np.all(labels % 1 == 0)
    if not is_whole or (texts is not None and np.any(labels >= len(texts))):
        raise InputError(
            f"The labels in {origin} must be names, or whole numbers that index any `class_names`. "
            "Use -1 for an image that has no label."
        )
    numbers = labels.ravel().astype("int64").tolist()
    named = {n: texts[n] if texts else str(n) for n in set(numbers) if n >= 0}
    return [named.get(n) for n in numbers], {name: n for n, name in named.items()}


def _texts(array: Any) -> list[str]:
    return [
        composed(item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item))
        for item in np.ravel(array).tolist()
    ]
