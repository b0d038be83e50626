"""`reference.npz`: what `tfuda evaluate` needs to know of the images that a run trained on."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfuda.data.near_copies import has_near_copy, thumbnails_of
from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.evaluation.drift import Descriptions, appearance
from tfuda.evaluation.groups import one_of_each
from tfuda.files import staged
from tfuda.fitting.candidate import Candidate
from tfuda.run.folder import FORMAT_VERSION

_DRIFT_IMAGES = 500
# Of each role, so many are recognised even when resized or re-encoded.
_THUMBNAILS = 5_000
_DESCRIPTIONS = ("appearance", "features")
# What a run did with an image, from the least to the most that it learned from it.
ROLES = ("new", "adapted", "labelled", "source")
NEW, ADAPTED, LABELLED, SOURCE = range(len(ROLES))


class Reference(NamedTuple):
    """Descriptions of a sample of the target, and the digests and thumbnails of images by role.

    The second release stored only the digests of the `labelled` images.
    """

    descriptions: Descriptions
    digests: dict[str, np.ndarray]
    thumbnails: dict[str, np.ndarray]

    def roles_of(self, images: Images) -> np.ndarray:
        """An index into `ROLES` for each image. A near-copy has its original's role."""
        roles = np.zeros(len(images), int)
        thumbnails = thumbnails_of(images) if self.thumbnails else None
        for number, role in enumerate(ROLES):
            if role in self.digests:
                roles[np.isin(images.digests, self.digests[role])] = number
            if thumbnails is not None and role in self.thumbnails:
                roles[has_near_copy(thumbnails, self.thumbnails[role])] = number
        return roles


def drift_sample(groups: np.ndarray) -> np.ndarray:
    """One image of each group among the first, which are a random sample."""
    return one_of_each(groups[:_DRIFT_IMAGES])


def describe_images(
    images: Images, positions: np.ndarray, features: np.ndarray | None
) -> Descriptions:
    """`features` are those of the images at `positions`."""
    chunks = np.array_split(positions, len(positions) // 16 + 1)
    described = {"appearance": np.concatenate([appearance(images.read(each)) for each in chunks])}
    return described | ({} if features is None else {"features": features})


def write_reference(path: Path, model: Candidate, earlier: Reference | None) -> None:
    """`earlier` is that of the run whose model this one began as."""
    inputs, task = model.inputs, model.inputs.task
    sample, features = task.split.sample[drift_sample(task.split.groups)], None
    sample = sample[~task.is_earlier[sample]]
    # A network that has trained on these images would set them apart from any others.
    if model.recipe.freeze_backbone and not inputs.own:
        features = inputs.reader(model.recipe, "target")(sample)
    arrays = dict(describe_images(task.target, sample, features))
    saw_target = model.method.uses_target or model.recipe.norm == "adabn"
    by_role = {
        "adapted": task.target.where(task.split.adapted if saw_target else np.arange(0)),
        "labelled": task.target.where((task.target_labels >= 0) & ~task.split.held_out),
        "source": task.source,
    }
    for role, images in by_role.items():
        first = images.where(np.arange(min(len(images), _THUMBNAILS)))
        digests, thumbnails = images.digests, thumbnails_of(first).astype("uint8")
        if earlier:
            digests = np.union1d(digests, earlier.digests.get(role, digests))
            thumbnails = np.concatenate([thumbnails, earlier.thumbnails.get(role, thumbnails[:0])])
        arrays |= {role: digests, f"{role}_thumbnails": thumbnails[:_THUMBNAILS]}
    with staged(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def read_reference(path: Path, advice: str) -> Reference | None:
    """None for a run of release 1."""
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            descriptions, digests, thumbnails = (
                {name: stored[name + suffix] for name in names if name + suffix in stored}
                for names, suffix in ((_DESCRIPTIONS, ""), (ROLES, ""), (ROLES, "_thumbnails"))
            )
            return Reference(
                {"appearance": stored["appearance"]} | descriptions, digests, thumbnails
            )
    except (EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged. {advice}") from error
