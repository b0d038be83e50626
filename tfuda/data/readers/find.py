"""From what the user typed as a source or target to its listing."""

import logging
import os
from pathlib import Path

from tfuda.data.readers import demo
from tfuda.data.readers.arrays import read_npz
from tfuda.data.readers.classes import merge_spellings
from tfuda.data.readers.folder_tables import label_from_tables
from tfuda.data.readers.folders import list_folder
from tfuda.data.readers.in_memory import IN_MEMORY
from tfuda.data.readers.list_files import read_list_file
from tfuda.data.readers.listing import Listing, loosely
from tfuda.data.readers.tfds import read_tfds
from tfuda.data.store.cache import Cache
from tfuda.data.store.decode import IMAGE_SUFFIXES, quiet_pillow
from tfuda.errors import InputError

logger = logging.getLogger(__name__)

_OFFICE31_HELP = (
    " Download Office-31's images from https://faculty.cc.gatech.edu/~judy/domainadapt/ and unpack "
    "them as {0}/amazon/images/CLASS/*.jpg, with dslr and webcam beside amazon, or pass the "
    "folder that holds those three as --data_dir."
)


def locate(spec: str, data_dir: str | None) -> str:
    """The absolute path of a source or target, or `spec` itself where it is no path."""
    if spec.startswith(("tfds:", IN_MEMORY)) or spec in (demo.PRINTED, demo.HANDWRITTEN):
        return spec
    path = Path(os.path.abspath(Path(data_dir or "", os.path.expanduser(spec))))
    if path.exists():
        return str(path)
    # A list is often kept apart from the images that --data_dir names.
    if os.path.isfile(spec):
        return os.path.abspath(spec)
    alike = [other for other in path.parent.glob("*") if loosely(other.name) == loosely(path.name)]
    if len(alike) == 1 and alike[0].exists():
        logger.info(f"There is no {path}, so {alike[0].name} is used.")
        return str(alike[0])
    is_office31 = spec in ("amazon", "dslr") or "office31" in loosely(data_dir or "")
    hint = _OFFICE31_HELP.format(path.parent) if is_office31 else ""
    raise InputError(f"There is no folder or file {path}.{hint}")


def find_images(location: str, data_dir: str | None, cache: Cache) -> Listing:
    """Lists what `locate` has found."""
    with quiet_pillow():
        listing = _list(location, Path(os.path.abspath(data_dir)) if data_dir else None, cache)
    if not listing.paths:
        raise InputError(f"There are no images in {location}.")
    return merge_spellings(listing)


def _list(location: str, data_dir: Path | None, cache: Cache) -> Listing:
    if location in (demo.PRINTED, demo.HANDWRITTEN):
        return demo.demo_listing(location)
    if location.startswith(IN_MEMORY):
        raise InputError(
            f"{location} was passed to `tfuda.train` from Python. Pass it again there."
        )
    if location.startswith("tfds:"):
        return read_tfds(location, data_dir, cache)
    path = Path(location)
    if path.is_dir():
        # ImageCLEF-DA keeps the labels of its flat folder `i` in `list/iList.txt`.
        labels = path.parent / "list" / f"{path.name}List.txt"
        if labels.is_file():
            return read_list_file(labels, path)
        return label_from_tables(list_folder(path), path)
    if not path.is_file():
        # Reading a pipe or a device may never end.
        raise InputError(f"{path} is not a regular file or a folder. Save its contents as a file.")
    if path.suffix.lower() == ".npz":
        return read_npz(path, cache)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Listing(location, [location], [None])
    return read_list_file(path, data_dir)
