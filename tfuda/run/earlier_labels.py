"""`labelled.zip`: a run's labelled images, which it brings along as the next run's `--model`."""

import dataclasses
import io
import json
import logging
import zipfile
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfuda.data.readers.listing import Content, Listing
from tfuda.data.store.decode import as_rgb, decode
from tfuda.data.store.images import load_image
from tfuda.errors import InputError
from tfuda.files import staged
from tfuda.fitting.task import Task
from tfuda.run.folder import FORMAT_VERSION, RunFolder
from tfuda.teachers import CONSTANTS

logger = logging.getLogger(__name__)

_INDEX = "labels.json"
# A larger file is kept only at the size that the student or a teacher reads.
_LARGEST_BYTES, _TEACHER_SIDE = 300_000, 224


class EarlierLabels(NamedTuple):
    """`classes` are the numbers of the run's outputs, with None for an open set's unknown."""

    listing: Listing
    classes: list[int | None]

    def after(self, target: Listing) -> Listing:
        """The `target`, followed by these images. They have no labels in it."""
        start, paths = len(target.paths), self.listing.paths

        def content(index: int) -> Content:
            return target.content(index) if index < start else self.listing.content(index - start)

        labels = [*target.labels, *self.listing.labels]
        return dataclasses.replace(
            target, paths=[*target.paths, *paths], labels=labels, read_pixels=content
        )


def write_earlier_labels(folder: RunFolder, task: Task, target: Listing, side: int) -> None:
    """Keeps one of each set of copies, and the newest if there are more than a teacher reads."""
    labelled = np.flatnonzero(task.target_labels >= 0)
    labelled = labelled[np.argsort(task.target.indices[labelled])]
    firsts = np.sort(np.unique(task.target.digests[labelled], return_index=True)[1])
    if not len(positions := labelled[firsts][: CONSTANTS.target_images]):
        return
    rows = []
    with staged(folder.labelled) as partial, zipfile.ZipFile(partial, "w") as archive:
        for number, position in enumerate(positions):
            index, label = task.target.indices[position], int(task.target_labels[position])
            archive.writestr(str(number), _as_file(target.content(index), side, task.resize))
            output = None if label == task.unknown_class else label
            rows.append(
                {"path": target.paths[index], "class": task.class_names[label], "output": output}
            )
        archive.writestr(_INDEX, json.dumps({"format_version": FORMAT_VERSION, "images": rows}))


def read_earlier_labels(folder: RunFolder) -> EarlierLabels | None:
    if not folder.labelled.exists():
        if folder.read_metrics().get("labelled_images"):
            logger.warning(
                f"{folder.path} has not kept its labelled images. To use them again, put them in "
                "the --target and pass their --target_labels."
            )
        return None
    try:
        archive = zipfile.ZipFile(io.BytesIO(folder.labelled.read_bytes()))
        if archive.testzip():
            raise zipfile.BadZipFile
        index = json.loads(archive.read(_INDEX))
        is_newer = index["format_version"] > FORMAT_VERSION
        paths, classes = ([row[key] for row in index["images"]] for key in ("path", "output"))
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{folder.labelled} is damaged. {folder.repair}") from error
    if is_newer:
        raise InputError(f"{folder.labelled} was written by a newer tfuda. Upgrade to read it.")
    listing = Listing(
        str(folder.labelled), paths, [None] * len(paths), {}, lambda n: archive.read(str(n))
    )
    return EarlierLabels(listing, classes)


def _as_file(content: Content, side: int, resize: str) -> bytes:
    if type(content) is bytes and len(content) <= _LARGEST_BYTES:
        return content
    pixels = decode(content) if isinstance(content, bytes) else as_rgb(content)
    if pixels.size > _LARGEST_BYTES:
        pixels = load_image(pixels, max(side, _TEACHER_SIDE), resize)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
