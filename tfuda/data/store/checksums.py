"""Cache files that end in a checksum, so that damage is noticed before they are used."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from tfuda.files import staged

BLOCK_BYTES = 1 << 20
CHECKSUM_BYTES = 4
# The CRC-32 of any bytes followed by their own little-endian CRC-32.
_CRC_OF_INTACT_FILE = 0x2144DF1C


@contextlib.contextmanager
def writing_with_checksum(path: Path) -> Iterator[Callable[[bytes | memoryview], None]]:
    """Yields a function that appends bytes. NumPy and zipfile ignore the checksum after them."""
    checksum = 0

    def write(data: bytes | memoryview) -> None:
        nonlocal checksum
        checksum = zlib.crc32(data, checksum)
        file.write(data)

    with staged(path) as partial, partial.open("wb") as file:
        yield write
        file.write(checksum.to_bytes(CHECKSUM_BYTES, "little"))


def is_intact(path: Path) -> bool:
    """False where the file is missing, damaged, or has no checksum."""
    checksum = 0
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum == _CRC_OF_INTACT_FILE
