"""What is computed from each image, cached by the image's content, so only new images cost time.

A shard file holds its keys, then their rows, then a checksum.
"""

import contextlib
import dataclasses
import hashlib
import io
import logging
import math
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tfuda import progress
from tfuda.data.store.cache import Cache, anonymous_file, format_size
from tfuda.data.store.checksums import CHECKSUM_BYTES, is_intact, writing_with_checksum
from tfuda.data.store.eviction import AS_LARGE_AS_IMAGES, SHARD_SUFFIX, make_room
from tfuda.data.store.rows import bytes_needed
from tfuda.files import naming_a_full_disk
from tfuda.types import Reader

logger = logging.getLogger(__name__)

KEY = np.dtype("V16")
# New rows go into this many shards, so that a stopped run loses only a part of its work.
_SHARDS, _FEWEST_ROWS = 16, 64
# Each shard in use is an open file, so rows that are spread over more are copied together.
_MOST_OPEN = 48


class _Shard:
    """It stays open, so that it can still be read after another run has evicted it."""

    def __init__(self, file: io.BufferedIOBase, start: int, path: Path | None = None) -> None:
        self.path, self._file, self._start, self._lock = path, file, start, threading.Lock()
        weakref.finalize(self, file.close)
        _OPEN.add(self)

    def read_into(self, row: np.ndarray, place: int) -> None:
        with self._lock:
            self._file.seek(self._start + place * row.nbytes)
            self._file.readinto(row.data)


_OPEN: weakref.WeakSet[_Shard] = weakref.WeakSet()


@dataclasses.dataclass(frozen=True)
class RowKind:
    """A function of an image.

    Attributes:
        folder: In the cache.
        made_from: All that decides a row, beside the image.
        subject: For messages, such as "The target's features".
    """

    folder: str
    made_from: tuple[object, ...]
    shape: tuple[int, ...]
    dtype: str | np.dtype
    subject: str

    @property
    def row_bytes(self) -> int:
        return bytes_needed(self.shape, np.dtype(self.dtype).str)


class CachedRows:
    """A row for each of the `keys`. Those that the cache lacks are `missing`, until `fill`."""

    def __init__(self, cache: Cache, kind: RowKind, keys: np.ndarray) -> None:
        self._cache, self._kind = cache, kind
        self._folder = cache.folder_of(kind.folder, *kind.made_from)
        self._keys, self._firsts, self._numbers = np.unique(keys, True, True)
        self._shards: list[_Shard] = []
        self._shard_of = np.full(len(self._keys), -1)
        self._places = np.zeros(len(self._keys), int)
        self._compute: Reader | None = None
        self._find()

    @property
    def missing(self) -> int:
        return int(np.sum(self._shard_of < 0))

    def fill(self, compute: Reader, title: str, batch_size: int) -> Reader:
        """Returns what reads the rows by their keys' positions, which `compute` takes too."""
        if not self.missing:
            return self._read
        with self._writing() as folder:
            # Another run may have computed them meanwhile.
            self._find()
            numbers = np.flatnonzero(self._shard_of < 0)
            size, subject = len(numbers) * self._kind.row_bytes, self._kind.subject
            fits = make_room(self._cache, self._kind.folder, size, {s.path for s in _OPEN})
            if fits and subject and size:
                logger.info(f"{subject} will take {format_size(size)} in {self._cache.root}")
            elif subject and size and self._cache.limit:
                logger.info(
                    f"{subject} would take {format_size(size)}, more than the disk or "
                    f"--cache_limit_gb leaves in {self._cache.root}, so they are not kept."
                )
            if not fits and self._kind.folder == AS_LARGE_AS_IMAGES:
                self._compute = compute
            else:
                self._write(numbers, compute, folder if fits else None, title, batch_size)
        return self._read

    def _read(self, positions: np.ndarray) -> np.ndarray:
        numbers = self._numbers[positions]
        rows = np.empty((len(numbers), *self._kind.shape), self._kind.dtype)
        shards, places = self._shard_of[numbers], self._places[numbers].tolist()
        for row in np.flatnonzero(shards >= 0).tolist():
            self._shards[shards[row]].read_into(rows[row : row + 1].view("uint8"), places[row])
        if self._compute and (shards < 0).any():
            rows[shards < 0] = self._compute(self._firsts[numbers[shards < 0]])
        return rows

    def _find(self) -> None:
        for path, keys in sorted(self._stored_keys(), key=lambda found: -len(found[1])):
            numbers = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            places = np.flatnonzero((self._keys[numbers] == keys) & (self._shard_of[numbers] < 0))
            # Another run may evict it at any moment.
            with contextlib.suppress(FileNotFoundError):
                if len(places) and is_intact(path):
                    self._add(_Shard(path.open("rb"), keys.nbytes, path), numbers[places], places)
                    os.utime(path)
                elif len(places):
                    path.unlink()
            if len(self._shards) > _MOST_OPEN:
                self._merge_small_shards()

    def _stored_keys(self) -> Iterator[tuple[Path, np.ndarray]]:
        for path in self._folder.glob(f"*/[!.]*{SHARD_SUFFIX}") if len(self._keys) else ():
            with contextlib.suppress(FileNotFoundError):
                size = max(path.stat().st_size - CHECKSUM_BYTES, 0)
                yield path, np.fromfile(path, KEY, size // (KEY.itemsize + self._kind.row_bytes))

    def _merge_small_shards(self) -> None:
        kept = _MOST_OPEN // 2
        numbers = np.flatnonzero(self._shard_of >= kept)
        size = len(numbers) * self._kind.row_bytes
        with self._writing("merged") as folder:
            fits = make_room(self._cache, self._kind.folder, size, {s.path for s in _OPEN})
            self._write(numbers, self._read, folder if fits else None, "Merging the cache", 64, 1)
        self._shards[kept:], self._shard_of[numbers] = self._shards[-1:], kept

    @contextlib.contextmanager
    def _writing(self, purpose: str = "") -> Iterator[Path]:
        """Runs on the same images wait for each other, and other runs do not."""
        within = self._folder.relative_to(self._cache.root).as_posix()
        with self._cache.entry(within, hashlib.sha256(self._keys.data).digest(), purpose) as folder:
            yield folder

    def _write(
        self,
        numbers: np.ndarray,
        compute: Reader,
        folder: Path | None,
        title: str,
        batch_size: int,
        shards: int = _SHARDS,
    ) -> None:
        """Without a `folder`, the rows last as long as this object."""
        count = batch_size * math.ceil(max(len(numbers) / shards, _FEWEST_ROWS) / batch_size)
        with progress.task(title, len(numbers)) as update:
            for first in range(0, len(numbers), count):
                part = numbers[first : first + count]
                with self._new_shard(part, folder) as write:
                    for start in range(0, len(part), batch_size):
                        rows = compute(self._firsts[part[start : start + batch_size]])
                        write(np.asarray(rows, self._kind.dtype).tobytes())
                        update(first + start + len(rows), "")

    @contextlib.contextmanager
    def _new_shard(self, numbers: np.ndarray, folder: Path | None) -> Iterator[Callable]:
        if folder:
            path, keys = folder / f"{uuid.uuid4().hex}{SHARD_SUFFIX}", self._keys[numbers]
            with writing_with_checksum(path) as write:
                write(keys.tobytes())
                yield write
            shard = _Shard(path.open("rb"), keys.nbytes, path)
        else:
            shard = _Shard(file := anonymous_file(self._cache.root), 0)
            with naming_a_full_disk(self._cache.root):
                yield file.write
        self._add(shard, numbers, np.arange(len(numbers)))

    def _add(self, shard: _Shard, numbers: np.ndarray, places: np.ndarray) -> None:
        self._shard_of[numbers], self._places[numbers] = len(self._shards), places
        self._shards.append(shard)
