"""Images in a folder, labelled by the subfolders that they are in."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.store.decode import IMAGE_SUFFIXES, looks_like_an_image

# What archivers, file managers and network drives leave among photos, beside hidden files.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def list_folder(root: Path) -> Listing:
    """An image's class is the first level of folders that branches; an image above it has none."""
    paths: list[str] = []
    folders: list[tuple[str, ...]] = []
    for folder, names in walk(root):
        parts = folder.relative_to(root).parts
        for path in filter(_is_image, (os.path.join(folder, name) for name in names)):
            paths.append(path)
            folders.append(parts)
        check_image_count(len(paths), root)
    level = _class_level(set(folders))
    labels = {parts: composed(parts[level]) for parts in set(folders) if len(parts) > level}
    return Listing(str(root), paths, [labels.get(parts) for parts in folders])


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder with its files' names, without clutter, following symbolic links."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    files: list[str] = []
    subfolders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER:
                (subfolders if os.path.isdir(entry) else files).append(entry.name)
    yield folder, sorted(files)
    for name in sorted(subfolders):
        yield from walk(folder / name, (*ancestors, real))


def _is_image(path: str) -> bool:
    # A file named as an image counts even if it is broken, so that it is reported.
    return path.lower().endswith(IMAGE_SUFFIXES) or looks_like_an_image(path)


def _class_level(folders: set[tuple[str, ...]]) -> int:
    """Skips the levels that all classes share, such as Office-31's `images`."""
    level = 0
    while True:
        deep_enough = [parts for parts in folders if len(parts) > level]
        names = {parts[level] for parts in deep_enough}
        has_subfolders = any(len(parts) > level + 1 for parts in deep_enough)
        if len(names) != 1 or not (has_subfolders or names == {"images"}):
            return level
        level += 1
