"""Images in an `.npz` file: `images`, and optionally `labels` and `class_names`."""

import hashlib
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.store.cache import Cache
from tfuda.data.store.decode import MAX_PIXELS
from tfuda.data.store.rows import RowFile
from tfuda.errors import InputError, first_line, some_of
from tfuda.files import staged


def read_npz(path: Path, cache: Cache) -> Listing:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if "images" not in archive:
                raise InputError(f"{path} has no array `images`, only {some_of(archive)}.")
            labels, names = archive.get("labels"), archive.get("class_names")
        images = _unpack_images(path, cache)
    except InputError:
        raise
    except (EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz of plain arrays, as from `numpy.savez`: {first_line(error)}"
        ) from error
    read_pixels = _pixel_reader(images, path)
    check_image_count(len(images), path)
    paths = [f"{path}#{index}" for index in range(len(images))]
    if labels is None:
        return Listing(str(path), paths, [None] * len(paths), read_pixels=read_pixels)
    return Listing(str(path), paths, *_name_labels(labels, names, len(paths), path), read_pixels)


def _unpack_images(path: Path, cache: Cache) -> RowFile:
    """An array inside a zip file can only be loaded whole, so it is copied out once."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with cache.entry("arrays", digest) as entry:
        unpacked = entry / "images.npy"
        if RowFile.if_whole(unpacked) is None:
            with (
                zipfile.ZipFile(path) as archive,
                archive.open("images.npy") as packed,
                staged(unpacked) as partial,
                partial.open("wb") as copy,
            ):
                shutil.copyfileobj(packed, copy)
        return RowFile(unpacked)


def _pixel_reader(images: RowFile, path: Path) -> Callable[[int], np.ndarray]:
    shape = images.shape
    channels_first = len(shape) == 4 and shape[3] > 4 and shape[1] <= 4
    is_image = len(shape) == 3 or (len(shape) == 4 and shape[3] <= 4) or channels_first
    if not is_image or 0 in shape[1:] or images.dtype.kind not in "buif":
        raise InputError(
            f"`images` in {path} must be numbers shaped (count, height, width) or (count, height, "
            f"width, channels), not {images.dtype} shaped {shape}."
        )
    if np.prod(shape[2:] if channels_first else shape[1:3]) > MAX_PIXELS:
        raise InputError(f"The images in {path} are over {MAX_PIXELS // 10**6} megapixels each.")
    scale = 1 if images.dtype == np.uint8 else _scale_to_bytes(images, path)

    def read(index: int) -> np.ndarray:
        pixels = np.moveaxis(images[index], 0, -1) if channels_first else images[index]
        return pixels if pixels.dtype == np.uint8 else np.rint(pixels * scale).astype("uint8")

    return read


def _scale_to_bytes(images: RowFile, path: Path) -> float:
    chunks = (images[start : start + 64] for start in range(0, len(images), 64))
    extremes = np.array([0, *(value for chunk in chunks for value in (chunk.min(), chunk.max()))])
    low, high = extremes.min(), extremes.max()
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"`images` in {path} run from {low:g} to {high:g}. Save them unnormalized: from 0 to "
            "255, or from 0 to 1."
        )
    return 255.0 if high <= 1 else 1.0


def _name_labels(
    labels: np.ndarray, names: np.ndarray | None, count: int, path: Path
) -> tuple[list[str | None], dict[str, int]]:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"`labels` in {path} must hold one class number or name for each of the {count} "
            f"images, but its shape is {labels.shape}."
        )
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return [composed(text) or None for text in _texts(labels)], {}
    if np.any(labels % 1 != 0) or (names is not None and np.any(labels >= len(names))):
        raise InputError(f"`labels` in {path} must be whole numbers that index any `class_names`.")
    numbers = labels.astype("int64").tolist()
    texts = None if names is None else _texts(names)
    named = {n: composed(texts[n]) if texts else str(n) for n in set(numbers) if n >= 0}
    return [named.get(n) for n in numbers], {name: n for n, name in named.items()}


def _texts(array: np.ndarray) -> list[str]:
    return (
        np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)
    ).tolist()
