"""Keeping the cache within its limit, by deleting what was used least recently."""

import contextlib
import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tfuda.data.store.cache import Cache

SHARD_SUFFIX = ".rows"
# The folder of decoded images and feature maps.
AS_LARGE_AS_IMAGES = "images"
# These take the longest to compute for their size, so they are deleted last.
_COSTLY = ("digests", "features", "embeddings")
# Their files are opened anew for each read, so they stay until no run can still be using them.
_UNPACKED = ("arrays", "packs", "tfds", "zips")
_LONGEST_RUN_SECONDS = 7 * 86_400
# The cache's folder may be one that also holds the user's files.
_ENTRY = "[0-9a-f]" * 32


class _Item(NamedTuple):
    """A file, or a folder that goes as a whole. They sort in the order of their eviction."""

    is_costly: bool
    last_used: float
    size: int
    path: Path
    is_free: bool


def make_room(cache: Cache, kind: str, size: int, in_use: Collection[Path | None]) -> bool:
    """Whether `size` more bytes may be kept. If they may not, nothing is deleted.

    Args:
        in_use: Open shards, which give way only to what is costly to compute.
    """
    if size > cache.limit or size >= shutil.disk_usage(cache.root).free / 2:
        return False
    items, is_costly = sorted(_items(cache.root)), kind in _COSTLY
    excess = sum(item.size for item in items) + size - cache.limit
    free = [item for item in items if item.is_free and (is_costly or item.path not in in_use)]
    if not is_costly and sum(item.size for item in free) < excess:
        return False
    for item in sorted(free, key=lambda item: item.path in in_use):
        if excess <= 0:
            break
        # Windows refuses while another run has the file open.
        with contextlib.suppress(OSError):
            (shutil.rmtree if item.path.is_dir() else Path.unlink)(item.path)
            excess -= item.size
    return True


def _items(root: Path) -> Iterator[_Item]:
    long_ago = time.time() - _LONGEST_RUN_SECONDS
    for kind in (AS_LARGE_AS_IMAGES, *_COSTLY, *_UNPACKED):
        for path in root.glob(f"{kind}/{_ENTRY}" + ("" if kind in _UNPACKED else "/**/*")):
            # Another run may rename or evict it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                is_old = status.st_mtime < long_ago
                if kind in _UNPACKED:
                    size = sum(each.stat().st_size for each in path.rglob("*"))
                    yield _Item(False, status.st_mtime, size, path, is_old)
                elif path.is_file() and path.name != ".lock":
                    is_free = is_old or not path.name.startswith(".partial")
                    yield _Item(kind in _COSTLY, status.st_mtime, status.st_size, path, is_free)
