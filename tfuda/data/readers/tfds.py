"""Data sets of tensorflow-datasets, named `tfds:NAME[:SPLIT]`."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfuda import progress
from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.store.cache import Cache
from tfuda.errors import InputError, first_line
from tfuda.files import staged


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
        if not folder.exists():
            with staged(folder) as partial:
                _unpack(builder, split, count, (image_key, label_key), partial)
    names = getattr(_feature(builder, label_key), "names", [])
    ids = {composed(name): number for number, name in enumerate(names)}
    by_number = dict(enumerate(ids))
    labels = [by_number.get(number) for number in np.load(folder / "labels.npy").tolist()]
    return Listing(spec, [os.path.join(folder, str(i)) for i in range(len(labels))], labels, ids)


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
    labels = []
    is_labelled = hasattr(_feature(builder, label_key), "names")
    with progress.task(f"Unpacking {builder.name}", count) as update:
        for index, example in enumerate(examples):
            (folder / str(index)).write_bytes(example[image_key].numpy())
            labels.append(int(example[label_key]) if is_labelled else -1)
            update(index + 1, "")
    np.save(folder / "labels.npy", labels)
