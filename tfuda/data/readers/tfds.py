"""Data sets of tensorflow-datasets, named `tfds:NAME[:SPLIT]`."""

import os
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tfuda import progress
from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.store.cache import Cache
from tfuda.data.store.rows import RowFile, writing_rows
from tfuda.errors import InputError, first_line
from tfuda.files import staged

# Holds each image's label and checksum.
_INDEX = "index.npy"


def read_tfds(spec: str, data_dir: Path | None, cache: Cache) -> Listing:
    """Writes the split's images into the cache as files, which can be read in any order."""
    match = re.fullmatch(r"tfds:([^:]+(?::[\d.*]+)?)(?::(.+))?", spec)
    if match is None:
        raise InputError(f"{spec} is not of the form tfds:NAME or tfds:NAME:SPLIT.")
    name, split = match[1], match[2] or "train"
    try:
        builder = _prepared_builder(name, data_dir)
        count = builder.info.splits[split].num_examples
    except Exception as error:
        raise InputError(f"Could not load {spec}: {first_line(error)}") from error
    check_image_count(count, spec)
    image_key, label_key = builder.info.supervised_keys or ("image", "label")
    if not hasattr(_feature(builder, image_key), "encoding_format"):
        raise InputError(f"{spec} has no images under the feature `{image_key}`.")

    files = Path(builder.data_dir).iterdir()
    stamps = sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    with cache.entry("tfds", stamps, split) as entry:
        folder = entry / "images"
        if not _is_unpacked(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with staged(folder) as partial:
                _unpack(builder, split, count, (image_key, label_key), partial)
    names = getattr(_feature(builder, label_key), "names", [])
    ids = {composed(name): number for number, name in enumerate(names)}
    by_number = dict(enumerate(ids))
    labels = [by_number.get(number) for number in RowFile(folder / _INDEX)[:, 0].tolist()]
    return Listing(spec, [os.path.join(folder, str(i)) for i in range(len(labels))], labels, ids)


def _is_unpacked(folder: Path) -> bool:
    """Whether every image is there and passes its checksum."""
    index = RowFile.if_whole(folder / _INDEX)
    return index is not None and all(
        (file := folder / str(number)).is_file() and zlib.crc32(file.read_bytes()) == checksum
        for number, checksum in enumerate(index[:, 1].tolist())
    )


def _feature(builder: Any, key: object) -> Any:
    return dict(builder.info.features.items()).get(key)


def _prepared_builder(name: str, data_dir: Path | None) -> Any:
    # Otherwise TensorFlow probes for Google Cloud credentials, and waits where there are none.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = tfds.builder(name, data_dir=data_dir, try_gcs=False)
    if not builder.is_prepared():
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return builder


def _unpack(builder: Any, split: str, count: int, keys: tuple[str, str], folder: Path) -> None:
    import tensorflow_datasets as tfds

    image_key, label_key = keys
    examples = builder.as_dataset(
        split=split,
        decoders={image_key: tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(try_autocache=False),
    )
    folder.mkdir()
    rows = []
    is_labelled = hasattr(_feature(builder, label_key), "names")
    with progress.task(f"Unpacking {builder.name}", count) as update:
        for index, example in enumerate(examples):
            data = example[image_key].numpy()
            (folder / str(index)).write_bytes(data)
            rows.append((int(example[label_key]) if is_labelled else -1, zlib.crc32(data)))
            update(index + 1, "")
    with writing_rows(folder / _INDEX, (len(rows), 2), "int64") as append:
        append(np.array(rows))
