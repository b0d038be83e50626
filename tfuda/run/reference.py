"""`reference.npz`: what `tfuda evaluate` needs to know of the images that a run adapted to."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.evaluation.drift import Descriptions, appearance
from tfuda.files import staged
from tfuda.fitting.candidate import Candidate
from tfuda.run.folder import FORMAT_VERSION

_IMAGES = 500


class Reference(NamedTuple):
    """Descriptions of a sample of the target, and the digests of its labelled images."""

    descriptions: Descriptions
    labelled: np.ndarray


def describe_images(images: Images, features: np.ndarray | None) -> Descriptions:
    """Of the first images, which are a random sample."""
    count = min(len(images), _IMAGES)
    chunks = np.array_split(np.arange(count), count // 16 + 1)
    described = {"appearance": np.concatenate([appearance(images.read(each)) for each in chunks])}
    return described | ({} if features is None else {"features": features[:_IMAGES]})


def write_reference(path: Path, model: Candidate) -> None:
    inputs, task = model.inputs, model.inputs.task
    features = None
    # A network that has trained on these images would set them apart from any others.
    if model.recipe.freeze_backbone and not inputs.own:
        features = inputs.reader(model.recipe, "target")(np.arange(min(len(task.target), _IMAGES)))
    with staged(path) as partial:
        np.savez_compressed(
            partial,
            allow_pickle=False,
            format_version=FORMAT_VERSION,
            labelled=task.target.digests[task.target_labels >= 0],
            **describe_images(task.target, features),
        )


def read_reference(path: Path, advice: str) -> Reference | None:
    """None for a run of release 1."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            names = ["appearance", *["features"] * ("features" in stored)]
            return Reference({name: stored[name] for name in names}, stored["labelled"])
    except (EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged. {advice}") from error
