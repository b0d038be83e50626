"""The Keras models, arrays, datasets and labels that `tfuda.train` takes in place of paths."""

import hashlib
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfuda.backbones import Backbone
from tfuda.config.class_names import join_names
from tfuda.data.readers.answers import ANSWERS_HEADER, numbered_class
from tfuda.data.readers.in_memory import list_in_memory
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.locate import IN_MEMORY
from tfuda.data.store.cache import Cache, default_cache_dir
from tfuda.data.store.scaling import scaled
from tfuda.errors import InputError, first_line
from tfuda.files import staged
from tfuda.run.tables import write_table
from tfuda.types import DOMAINS


def name_objects(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Listing]]:
    """Returns the settings with a name in each object's place, and the named domains' listings.

    A name has a hash of the contents, so that other objects make another run.
    """
    given, listings = dict(given), {}
    cache = Cache(Path(given.get("cache_dir") or default_cache_dir()).expanduser(), math.inf)
    target = given.get("target")
    if is_list_of_paths(given.get("source")):
        given["source"] = "\n".join(map(os.fspath, given["source"]))
    for domain in DOMAINS:
        if isinstance(given.get(flag := f"{domain}_range"), list | tuple):
            given[flag] = ",".join(map(str, given[flag]))
        if not isinstance(given.get(domain), str | os.PathLike | None):
            listing = list_in_memory(given[domain], domain, cache)
            as_bytes = scaled(listing, f"--{flag}", given.get(flag))
            given[domain] = f"{IN_MEMORY}{domain}-{_digest(as_bytes)}"
            listings[given[domain]] = listing
    for name in ("backbone", "model"):
        if isinstance(given.get(name), keras.Model):
            given[name] = _saved(given[name], name, cache)
    for name in ("class_names", "new_classes"):
        if not isinstance(given.get(name), str | os.PathLike | None):
            given[name] = join_names(given[name]) or None
    if (labels := given.get("target_labels")) is not None:
        are_tables = isinstance(labels, list | tuple) and all(map(_is_table, labels))
        tables = (_table(each, target, cache) for each in (labels if are_tables else [labels]))
        given["target_labels"] = "\n".join(filter(None, tables)) or None
    return given, listings


def is_list_of_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(v, str | os.PathLike) for v in value)


def label_rows(labels: Any, images: Any, name: str) -> list[tuple[str, str]]:
    """The rows of `path,true_class` for a mapping, or for a class or None for each image.

    Args:
        name: What the `images` are called if they are in memory.
    """
    is_place = isinstance(images, str | os.PathLike)
    if not hasattr(labels, "items"):
        count = len(images) if isinstance(images, list | np.ndarray) else len(labels)
        if is_place or count != len(labels):
            raise InputError(
                f"Labels in a list need as many images in a list or an array. For other {name}, "
                "map each image's path to its class."
            )
        labels = dict(enumerate(labels))

    def path(key: Any) -> str:
        if not isinstance(key, numbers.Integral):
            return str(key)
        if is_list_of_paths(images):
            return os.fspath(images[key])
        return f"{os.fspath(images) if is_place else name}#{key}"

    def text(label: Any) -> str:
        label = np.asarray(label).tolist()
        if isinstance(label, list):
            return numbered_class(int(np.argmax(label)) if label[1:] else int(label[0]))
        return numbered_class(label) if isinstance(label, int) else str(label)

    rows = ((path(key), label) for key, label in labels.items() if label is not None)
    return [(key, text(label)) for key, label in rows if not np.array_equal(label, -1)]


def _is_table(labels: Any) -> bool:
    """As opposed to one image's class."""
    is_file = isinstance(labels, str) and (os.path.isfile(labels) or labels.endswith(".csv"))
    return is_file or isinstance(labels, os.PathLike | Mapping)


def _table(labels: Any, target: Any, cache: Cache) -> str | None:
    """Labels from Python become a file, so that `run.flags` can repeat the run."""
    if isinstance(labels, str | os.PathLike):
        return os.fspath(labels)
    if not (rows := sorted(label_rows(labels, target, "target"))):
        return None
    with cache.entry("labels", rows) as entry:
        write_table(entry / "target_labels.csv", ANSWERS_HEADER, rows)
    return str(entry / "target_labels.csv")


def _digest(listing: Listing) -> str:
    # A sum, because a dataset may shuffle itself.
    total = 0
    for index, label in enumerate(listing.labels):
        content = listing.content(index)
        data = repr(label).encode() + (content if isinstance(content, bytes) else content.tobytes())
        total += int(hashlib.sha256(data).hexdigest(), 16)
    return f"{total % 16**8:08x}"


def _saved(model: keras.Model, name: str, cache: Cache) -> Path:
    """The run's own model has to load from a file, so this one is put to that test first."""
    try:
        with cache.entry("models", Backbone(model).fingerprint) as entry:
            with staged(entry / f"{name}.keras") as partial:
                model.save(partial)
            return entry / f"{name}.keras"
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"The {name} cannot be saved: {first_line(error)}") from error
