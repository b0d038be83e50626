"""The images that a source or target consists of, before any is read."""

import dataclasses
import errno
import re
import stat
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfuda.errors import InputError

# Over three times DomainNet, the largest benchmark of the field.
MAX_IMAGES = 2_000_000

# An encoded file, or pixels.
Content = bytes | np.ndarray


@dataclasses.dataclass(frozen=True)
class Listing:
    """Where each image is, and its class if it has one.

    Attributes:
        origin: The folder, file or data set, for messages.
        paths: Each image's file, or its name where it is a row of an array.
        labels: Each image's class name, or None.
        ids: The number that a list file or data set gives each class name.
        read_pixels: Gives an image by its index, where the images are not all files.
        starts: Where several sources are pooled, the index at which each after the first begins.
    """

    origin: str
    paths: list[str]
    labels: list[str | None]
    ids: dict[str, int] = dataclasses.field(default_factory=dict)
    read_pixels: Callable[[int], Content] | None = None
    starts: tuple[int, ...] = ()

    def content(self, index: int) -> Content:
        if self.read_pixels:
            return self.read_pixels(index)
        path = Path(self.paths[index])
        # Reading a pipe or a device may never end.
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(errno.EINVAL, "not a regular file", str(path))
        return path.read_bytes()

    @property
    def class_names(self) -> list[str]:
        """In alphabetical order, or numerical order where they are numbers."""
        names = {label for label in self.labels if label is not None}
        if all(name.isdecimal() for name in names):
            return sorted(names, key=lambda name: (int(name), name))
        return sorted(names)


def check_image_count(count: int, origin: object) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{origin} has more than {MAX_IMAGES:,} images, the limit. Use a sample.")


def composed(name: str) -> str:
    """One encoding of accents (NFC) on every system. A byte that is not UTF-8 becomes %XX."""
    valid = re.sub(r"[\ud800-\udfff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)
    return unicodedata.normalize("NFC", valid)


def loosely(name: str) -> str:
    """A key that is equal for `Real World`, `real_world` and `RealWorld`.

    A separator between digits and a hyphen at either end are kept: `1-2` is not `12`, nor `A-` `A`.
    """
    separators = r"((?<=\d)[\s_-]+(?=\d))|[\s_]+|(?<=.)-(?=.)"
    key = re.sub(separators, lambda match: "-" if match[1] else "", composed(name).casefold())
    return key or name
