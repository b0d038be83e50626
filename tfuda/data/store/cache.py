"""The folder in which runs share decoded images and features."""

import contextlib
import dataclasses
import hashlib
import io
import logging
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfuda.files import remove_partial_files

logger = logging.getLogger(__name__)

# Part of every key: raise it when decoding changes, so that older entries are not used.
FORMAT_VERSION = 1


def default_cache_dir() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfuda")


@dataclasses.dataclass(frozen=True)
class Cache:
    """Entries are named by a hash of all that they were made from, so none can be stale.

    Attributes:
        root: The folder.
        limit: How many bytes it may hold.
    """

    root: Path
    limit: float

    @contextlib.contextmanager
    def entry(self, kind: str, *inputs: object) -> Iterator[Path]:
        """Yields an entry's folder, which no other process may use until the block ends."""
        folder = self.folder_of(kind, *inputs)
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            logger.info(f"Waiting for another run that is writing {folder}")
            lock.acquire()
        try:
            remove_partial_files(folder)
            # Eviction goes by this date.
            os.utime(folder)
            yield folder
        finally:
            lock.release()

    def folder_of(self, kind: str, *inputs: object) -> Path:
        digest = hashlib.sha256(repr((FORMAT_VERSION, *inputs)).encode()).hexdigest()
        return self.root / kind / digest[:32]


def anonymous_file(folder: Path) -> io.BufferedRandom:
    """A file that the system deletes once it is closed, even by a killed process.

    On Windows, `tempfile` tries two billion names in a folder that it may not write in.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path, temporary = folder / f".temporary-{uuid.uuid4().hex}", getattr(os, "O_TEMPORARY", 0)

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | temporary, 0o600)

    file = open(path, "x+b", opener=opener)  # noqa: SIM115
    if not temporary:
        path.unlink()
    return file


def format_size(size: float) -> str:
    for unit, length in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= 0.9995 * length:
            return f"{size / length:,.{1 if size < 9.95 * length else 0}f} {unit}"
    return f"{size:.0f} bytes"
