"""Improving a prior's probabilities by the target's own structure.

Class prototypes in a discriminant subspace (after Wang and Breckon, AAAI 2020) take turns with
label propagation over the target's nearest neighbours.
"""

import numpy as np
from scipy import linalg
from scipy.special import softmax

from tfuda.teachers.feature_space import FeatureSpace, summing_to_one, unit


def refine(
    space: FeatureSpace,
    prior: np.ndarray,
    source_weights: np.ndarray,
    known: np.ndarray,
    is_balanced: bool,
) -> np.ndarray:
    """The target's probabilities, `(n, classes)`.

    Args:
        source_weights: Each source image's weight in each class.
        known: The labels that teach, one-hot, with zeros where an image has none.
        is_balanced: Whether each class's probabilities are divided by their sum over the target.
    """
    constants, adapted = space.constants, ~space.held_out[:, None]

    def spread(probabilities: np.ndarray) -> np.ndarray:
        if is_balanced:
            totals = np.maximum(np.sum(probabilities * adapted, axis=0), 1e-24)
            probabilities = summing_to_one(probabilities / totals, axis=1)
        return space.spread(probabilities, known)

    probabilities = spread(prior)
    # With no source to hold it, an absent class's prototype would settle among another's images.
    for _ in range(constants.rounds if is_balanced or len(source_weights) else 0):
        soft = probabilities * adapted
        # Unbalanced, an image counts only for its likeliest class, so that absent ones get none.
        guesses = summing_to_one(soft if is_balanced else likeliest(soft))
        probabilities = spread(prototype_probabilities(space, source_weights, known, guesses))
    return probabilities


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """Each row's largest entry, with zeros for the others."""
    return probabilities * (probabilities == probabilities.max(axis=1, keepdims=True))


def prototype_probabilities(
    space: FeatureSpace,
    source_weights: np.ndarray,
    known: np.ndarray,
    guesses: np.ndarray | int = 0,
) -> np.ndarray:
    """Classifies the target by prototypes of the source, the labelled images and the `guesses`."""
    constants = space.constants
    of_source = (1 - constants.target_weight) * summing_to_one(source_weights)
    of_labels = constants.label_weight * known / np.sqrt(np.maximum(known.sum(axis=0), 1))
    weights = np.concatenate([of_source, constants.target_weight * guesses + of_labels])
    points = np.concatenate([space.source, space.target])
    cosines = _cosines_to_prototypes(points, summing_to_one(weights), constants.shrinkage)
    return softmax(cosines[len(space.source) :] / constants.temperature, axis=1)


def _cosines_to_prototypes(points: np.ndarray, weights: np.ndarray, shrinkage: float) -> np.ndarray:
    """In the subspace of linear discriminant analysis. Each class's `weights` sum to 1."""
    means = weights.T @ points
    within = (points.T * weights.sum(axis=1)) @ points - means.T @ means
    within += (shrinkage * within.diagonal().mean() + 1e-9) * np.eye(len(within))
    center = means.mean(axis=0)
    # The subspace is spanned by the class means, once the within-class covariance is the identity.
    factor = linalg.cholesky(within, lower=True)
    basis = linalg.orth(linalg.solve_triangular(factor, (means - center).T, lower=True), 1e-6)
    projected = unit((points - center) @ linalg.solve_triangular(factor.T, basis))
    return projected @ unit(weights.T @ projected).T
