"""A domain's images: checked, decoded once, and in an order that depends on their pixels alone."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable

import numpy as np
import PIL
import tensorflow as tf

from tfuda import progress
from tfuda.data.readers.listing import Content, Listing
from tfuda.data.store.cache import Cache
from tfuda.data.store.decode import (
    BadImageError,
    DeepFile,
    as_rgb,
    decode,
    decoding_pool,
    quiet_pillow,
)
from tfuda.data.store.eviction import AS_LARGE_AS_IMAGES
from tfuda.data.store.row_cache import KEY, CachedRows, RowKind
from tfuda.errors import InputError
from tfuda.training.resize import ANTIALIASED, resize
from tfuda.types import Reader

_CHUNK = 64


@dataclasses.dataclass(frozen=True)
class Images:
    """The usable images of a listing. It holds no labels, so training cannot reach the target's.

    Attributes:
        indices: Each image's index in the listing.
        rows: Each image's row in the store, where equal files share one.
        read_rows: Gives rows of the store, as uint8 squares.
        row_digests: A hash of each row's pixels.
        problems: Why each of the listing's other images cannot be used, by path.
        decode_row: Decodes a row's original again, as an antialiased square of a given side.
    """

    indices: np.ndarray
    rows: np.ndarray
    read_rows: Reader
    row_digests: np.ndarray
    problems: dict[str, str]
    decode_row: Callable[[int, int], np.ndarray]

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self.read_rows(self.rows[positions])

    def at_size(self, size: int, positions: np.ndarray) -> np.ndarray:
        """Like `read`, but decoded from the originals at another size, and never cached."""
        squares = np.empty((len(positions), size, size, 3), "uint8")
        with decoding_pool() as pool, quiet_pillow():
            decoded = pool.map(lambda row: self.decode_row(row, size), self.rows[positions])
            for number, pixels in enumerate(decoded):
                squares[number] = pixels
        return squares

    @property
    def digests(self) -> np.ndarray:
        return self.row_digests[self.rows]

    def where(self, keep: np.ndarray) -> "Images":
        """The images that a mask or a list of positions picks."""
        return dataclasses.replace(self, indices=self.indices[keep], rows=self.rows[keep])


def load_images(
    listing: Listing, size: int, cache: Cache, name: str, method: str = ANTIALIASED
) -> Images:
    """Reads every file, and decodes those that the cache has not seen. `method` resizes them."""
    readable, file_digests, problems = _hash_files(listing, name)
    unique, first, rows = np.unique(file_digests, return_index=True, return_inverse=True)

    def load_row(row: int, side: int, method: str = ANTIALIASED) -> np.ndarray:
        index = readable[first[row]]
        content = listing.content(index)
        if _digest(content) != unique[row].tobytes():
            raise InputError(f"{listing.paths[index]} changed while it was in use. Run again.")
        return load_image(content, side, method)

    shape, row_problems = (size, size, 3), {}

    def load_or_black(row: int) -> np.ndarray:
        try:
            return load_row(row, size, method)
        except BadImageError as error:
            row_problems[row] = str(error)
            return np.zeros(shape, "uint8")

    def decode_rows(rows: np.ndarray) -> np.ndarray:
        with decoding_pool() as pool:
            return np.stack([*pool.map(load_or_black, rows)])

    def hash_rows(rows: np.ndarray) -> np.ndarray:
        return np.array([_digest(pixels) for pixels in read_rows(rows)], KEY)

    made_from, title = (size, method, PIL.__version__, tf.__version__), f"Decoding the {name}"
    pixels = RowKind(AS_LARGE_AS_IMAGES, made_from, shape, "uint8", f"The {name}'s decoded images")
    with quiet_pillow():
        read_rows = CachedRows(cache, pixels, unique).fill(decode_rows, title, _CHUNK)
        digests = CachedRows(cache, RowKind("digests", made_from, (), KEY, ""), unique)
        row_digests = digests.fill(hash_rows, f"Hashing the {name}", _CHUNK)(np.arange(len(unique)))
        # The cache holds a broken image as black, so decoding those again tells what is wrong.
        for row in np.flatnonzero(row_digests == np.void(_digest(np.zeros(shape, "uint8")))):
            load_or_black(int(row))

    is_bad = np.isin(rows, list(row_problems))
    for index, row in zip(readable[is_bad], rows[is_bad], strict=True):
        problems[listing.paths[index]] = row_problems[row]
    indices, rows = readable[~is_bad], rows[~is_bad]
    order = np.argsort(row_digests[rows], kind="stable")
    return Images(indices[order], rows[order], read_rows, row_digests, problems, load_row)


def load_image(content: Content, size: int, method: str = ANTIALIASED) -> np.ndarray:
    pixels = decode(content) if isinstance(content, bytes) else as_rgb(content)
    return pixels if pixels.shape[:2] == (size, size) else _resizer(size, method)(pixels).numpy()


@functools.cache
def _resizer(size: int, method: str) -> Callable[[np.ndarray], tf.Tensor]:
    def on_the_cpu(image: tf.Tensor) -> tf.Tensor:
        with tf.device("CPU"):
            return resize(image[None], (size, size), method)[0]

    traced = tf.function(on_the_cpu, autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec((None, None, 3), tf.uint8))
    return lambda pixels: concrete(tf.constant(pixels))


def _digest(content: Content) -> bytes:
    if isinstance(content, DeepFile):
        data = np.array(content.range, "float64").tobytes() + content
    elif isinstance(content, bytes):
        data = content
    else:
        data = repr(content.shape).encode() + content.tobytes()
    return hashlib.sha256(data).digest()[: KEY.itemsize]


def _hash_files(listing: Listing, name: str) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
    """Hashes the contents, because a file can change and keep its size and date."""
    digests = np.zeros(len(listing.paths), KEY)
    is_readable = np.ones(len(listing.paths), bool)
    problems = {}
    with quiet_pillow():
        for chunk in progress.chunks(f"Reading the {name}", len(listing.paths), 1024):
            for index in chunk:
                try:
                    digests[index] = _digest(listing.content(index))
                except OSError as error:
                    is_readable[index] = False
                    problems[listing.paths[index]] = (error.strerror or "unreadable").lower()
    return np.flatnonzero(is_readable), digests[is_readable], problems
