"""Whether two samples of images are of one domain, without any label."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.distance import pdist, squareform

# Of samples from one domain, at most this share is said to have drifted.
FALSE_ALARMS = 0.01
_PERMUTATIONS = 999
_SCALES = (1, 2, 4, 8)

# A row for each image, under the name of what the rows describe.
Descriptions = Mapping[str, np.ndarray]


def appearance(images: np.ndarray) -> np.ndarray:
    """Colour, contrast and sharpness: what a new camera or light changes, whatever the classes."""
    pixels = images.astype("float32")
    grey, colours = pixels.mean(axis=-1), pixels.reshape(len(pixels), -1, 3)
    tints = colours - colours.mean(axis=-1, keepdims=True)
    tones = np.percentile(grey, (5, 25, 50, 75, 95), axis=(1, 2)).T
    edges = [
        np.abs(grey - np.roll(grey, scale, axis)).mean(axis=(1, 2))
        for scale in _SCALES
        for axis in (1, 2)
    ]
    sharpness = np.diff(np.log1p(edges).T.reshape(len(grey), -1, 2), axis=1, prepend=0)
    return np.c_[tints.mean(axis=1), tints.std(axis=1), tones, sharpness.reshape(len(grey), -1)]


def drifted(before: Descriptions, now: Descriptions) -> list[str]:
    """The names of the descriptions that differ by more than chance."""
    level = FALSE_ALARMS / len(before)
    return [name for name in before if chance_of_difference(before[name], now[name]) <= level]


def chance_of_difference(first: np.ndarray, second: np.ndarray) -> float:
    """The p-value of the energy distance (Székely and Rizzo, 2004), by permutation."""
    both = np.concatenate([first, second], dtype="float64")
    distances = squareform(pdist(both / (both.std(axis=0) + 1e-6)))
    signs = np.r_[np.full(len(first), 1 / len(first)), np.full(len(second), -1 / len(second))]
    shuffled = np.random.default_rng(0).permuted(np.tile(signs, (_PERMUTATIONS, 1)), axis=1)
    splits = np.vstack([signs, shuffled])
    energies = -np.sum((splits @ distances) * splits, axis=1)
    return float(np.mean(energies >= energies[0] - 1e-9))
