"""An export folder's numbered versions."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfuda.files import remove_partial_files, staged


def versions(export_dir: Path, prefix: str = "") -> list[Path]:
    """Oldest first. TensorFlow Serving sees only those without a prefix."""
    numbers = {path: path.name.removeprefix(prefix) for path in export_dir.glob(f"{prefix}*")}
    return sorted((p for p in numbers if numbers[p].isdecimal()), key=lambda p: int(numbers[p]))


@contextlib.contextmanager
def next_version(export_dir: Path, prefix: str = "") -> Iterator[tuple[Path, Path]]:
    """Yields the new version, and the hidden folder that becomes it unless the block fails."""
    export_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(export_dir / ".lock"):
        remove_partial_files(export_dir)
        found = versions(export_dir, prefix)
        number = int(found[-1].name.removeprefix(prefix)) + 1 if found else 1
        with staged(version := export_dir / f"{prefix}{number}") as partial:
            partial.mkdir()
            yield version, partial
