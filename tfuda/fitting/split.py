"""Which target images training may see, and which are held out to judge it."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tfuda.teachers.constants import CONSTANTS, Constants


@dataclasses.dataclass(frozen=True)
class Split:
    """Positions in the target. Its images are in hash order, so the first are a random sample.

    Attributes:
        sample: The images that teachers label and that candidates are compared on: the first few
            thousand, and then any others that have a label.
        groups: For each image of the sample, the index in it of the first of its near-copies.
        held_out: Marks the images that no teacher refines on and no student trains on.
        adapted: The images that training may see.
    """

    sample: np.ndarray
    groups: np.ndarray
    held_out: np.ndarray
    adapted: np.ndarray

    @functools.cached_property
    def distinct(self) -> np.ndarray:
        """The indices in `sample` of one image from each group of near-copies."""
        return np.unique(self.groups)

    @property
    def distinct_positions(self) -> np.ndarray:
        """The `distinct` images' positions in the target."""
        return self.sample[self.distinct]

    @property
    def distinct_held_out(self) -> np.ndarray:
        """Marks which of the `distinct` images are held out."""
        return self.held_out[self.distinct_positions]

    def rows_of(self, positions: np.ndarray) -> np.ndarray:
        """For images of the sample, their groups' indices among the `distinct` images."""
        return np.searchsorted(self.distinct, self.groups[np.searchsorted(self.sample, positions)])

    def of_groups(self, labels: np.ndarray) -> np.ndarray:
        """From a label or -1 for each target image, one for each distinct image of the sample."""
        by_group = np.full(len(self.sample), -1)
        np.maximum.at(by_group, self.groups, labels[self.sample])
        return by_group[self.distinct]


def split_target(
    labels: np.ndarray,
    groups_of: Callable[[np.ndarray], np.ndarray],
    share: float | None,
    visible: int,
    trains_on_sample: bool,
    is_learned: np.ndarray | None = None,
    constants: Constants = CONSTANTS,
) -> Split:
    """Holds out whole groups of near-copies.

    Args:
        labels: For each target image, the label that the user gave it, or -1.
        groups_of: For some positions, a number that near-copies among them share.
        share: Of the sample's groups. None takes the default share, up to its cap.
        visible: How many of the first images may be used at all.
        trains_on_sample: Whether training needs pseudo-labels, which only the sample gets.
        is_learned: Marks the images that the baseline has trained on, which are never held out.
    """
    first = np.arange(min(visible, constants.target_images))
    sample = np.union1d(first, np.flatnonzero(labels >= 0)[: constants.target_images])
    others = np.setdiff1d(np.arange(0 if trains_on_sample else visible), sample)
    grouped = sample if share == 0 else np.concatenate([sample, others])
    _, firsts, inverse = np.unique(groups_of(grouped), return_index=True, return_inverse=True)
    groups = firsts[inverse]

    distinct = np.unique(groups[: len(sample)])
    if is_learned is not None:
        distinct = np.setdiff1d(distinct, groups[is_learned[grouped]])
    if share is not None:
        count = round(share * len(distinct))
    elif len(distinct) >= constants.fewest_images:
        count = min(round(constants.held_out_share * len(distinct)), constants.most_held_out)
    else:
        count = 0
    chosen, labelled = distinct[:count], groups[labels[grouped] >= 0]
    # A handful of labels can judge nothing, so it is trained on.
    if len(np.intersect1d(chosen, labelled)) < constants.fewest_images:
        chosen = np.setdiff1d(distinct, labelled)[:count]
    held_out = np.zeros(len(labels), bool)
    held_out[grouped] = np.isin(groups, chosen)
    usable = np.union1d(sample, others)
    return Split(sample, groups[: len(sample)], held_out, usable[~held_out[usable]])
