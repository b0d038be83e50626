"""One model's gain in accuracy over another, from a few labels where the two disagree."""

import math
from typing import NamedTuple

import numpy as np

_Z_95 = 1.96


class Gain(NamedTuple):
    """As shares of all images: the estimate, and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


def gain_of(new: np.ndarray, old: np.ndarray, labels: np.ndarray) -> Gain:
    """Of two models' classes, where a random few `labels` are known and the others are -1."""
    differ = new != old
    wins, losses = (int(np.sum(differ & (classes == labels))) for classes in (new, old))
    labelled = int(np.sum(differ & (labels >= 0)))
    return estimate_gain(wins, losses, labelled, int(differ.sum()), len(labels))


def estimate_gain(wins: int, losses: int, labelled: int, disagreements: int, images: int) -> Gain:
    """Where two models agree, both are right or both wrong, so only the disagreements count.

    The labelled ones count exactly. For the rest, the interval is Bonett and Price's (2012) for
    paired proportions, widened to predict a finite number of images and rounded outwards.

    Args:
        wins, losses: Of `labelled` random disagreements, how many only the new model gets right,
            and how many only the old one.
    """
    seen, unseen = wins - losses, disagreements - labelled
    if not unseen:
        return Gain(*[seen / images] * 3)
    win_rate, loss_rate = (wins + 1) / (labelled + 2), (losses + 1) / (labelled + 2)
    difference = win_rate - loss_rate
    variance = win_rate + loss_rate - difference**2
    margin = _Z_95 * math.sqrt(variance * (1 / (labelled + 2) + 1 / unseen))
    low = seen + math.floor(unseen * max(difference - margin, -1))
    high = seen + math.ceil(unseen * min(difference + margin, 1))
    return Gain(seen / max(labelled, 1) * disagreements / images, low / images, high / images)
