"""A first answer for each target image, from prototypes, a classifier and class names."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tfuda.teachers.feature_space import FeatureSpace, summing_to_one, unit
from tfuda.teachers.graph import agreement
from tfuda.teachers.question import Encoding, Question
from tfuda.teachers.refinement import likeliest, prototype_probabilities


class _Prior(NamedTuple):
    """It says nothing of the classes that `knows` does not mark."""

    probabilities: np.ndarray
    reliability: float
    knows: np.ndarray


def source_weights(space: FeatureSpace, question: Question) -> np.ndarray:
    """Each source image's weight in each class.

    Each of several sources counts by the share of the target whose nearest image it has, so that a
    large, distant source does not outvote a near one.
    """
    from sklearn.metrics import pairwise_distances_argmin

    members = 1.0 * (question.source_labels[:, None] == np.arange(question.known_classes))
    numbers = question.source_numbers
    if len(set(numbers)) < 2:
        return members
    sizes = np.bincount(numbers)
    nearest = numbers[pairwise_distances_argmin(space.target[~space.held_out], space.source)]
    # One more each, so that a class that only a distant source has keeps its prototype.
    votes = np.bincount(nearest, minlength=len(sizes)) + 1
    return members * (votes[numbers] / sizes[numbers])[:, None]


def prior_of(
    encoding: Encoding, space: FeatureSpace, weights: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """The mean of the encoding's priors, each weighed by how reliable it proves to be."""
    priors, adapted, classes = [], ~space.held_out, np.arange(known.shape[1])

    def by_neighbours(probabilities: np.ndarray) -> float:
        return agreement(probabilities.argmax(axis=1), space.neighbours, adapted)

    if len(weights):
        has_examples = np.vstack([weights, known]).sum(axis=0) > 0
        priors.append(_Prior(prototype_probabilities(space, weights, known), 1.0, has_examples))
    if (outputs := encoding.outputs) is not None:
        padded = np.pad(outputs, ((0, 0), (0, len(classes) - outputs.shape[1])))
        priors.append(_Prior(padded, by_neighbours(outputs), classes < outputs.shape[1]))
    if encoding.names is not None:
        named = softmax(unit(encoding.target) @ encoding.names.T, axis=1)
        if encoding.source is None:
            reliability = by_neighbours(named)
        else:
            reliability = _accuracy_of_names(encoding.source, encoding.names, weights)
        priors.append(_Prior(named, reliability, classes >= 0))
    if known.any() and not len(weights):
        # The other priors' guesses stand in for the source, so that labels can have prototypes.
        guesses = likeliest(_mixed(priors) * (adapted & ~known.any(axis=1))[:, None])
        labelled = prototype_probabilities(space, weights, known, summing_to_one(guesses))
        priors.append(_Prior(labelled, 1.0, (guesses + known).sum(axis=0) > 0))
    return _mixed(priors)


def _mixed(priors: list[_Prior]) -> np.ndarray:
    """A prior leaves the classes that it does not know what the others give them."""
    reliabilities = np.maximum([prior.reliability for prior in priors], 1e-3)
    shares = summing_to_one(reliabilities[:, None] * [prior.knows for prior in priors])
    each = [summing_to_one(prior.probabilities * prior.knows, axis=1) for prior in priors]
    informed = np.einsum("pk,pnk->nk", shares, each)
    mixed = np.zeros_like(informed)
    for prior, own, reliability in zip(priors, each, reliabilities, strict=True):
        left = np.maximum(1 - informed[:, ~prior.knows].sum(axis=1, keepdims=True), 0)
        mixed += reliability * np.where(prior.knows, left * own, informed)
    return summing_to_one(mixed, axis=1)


def _accuracy_of_names(source: np.ndarray, names: np.ndarray, weights: np.ndarray) -> float:
    """On the source's labels, from 0 for chance to 1."""
    chance = 1 / len(names)
    accuracy = np.mean((source @ names.T).argmax(axis=1) == weights.argmax(axis=1))
    return float((accuracy - chance) / (1 - chance))
