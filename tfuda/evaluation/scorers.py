"""Scores by which to compare models without target labels."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfuda.evaluation.distance import target_odds
from tfuda.teachers.graph import agreement

_NEIGHBOURHOOD_TEMPERATURE = 0.05


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a scorer may see of one model, on random samples of the domains.

    Attributes:
        held_out_features, held_out_errors: Of source images that the model did not train on; an
            error is 1 for a wrong class and 0 otherwise. Both may be empty.
        neighbours: For each row of `target_probabilities`, the rows of the images most like it.
            They are the same for all the models that are compared.
    """

    target_probabilities: np.ndarray
    target_features: np.ndarray
    source_features: np.ndarray
    held_out_features: np.ndarray
    held_out_errors: np.ndarray
    neighbours: np.ndarray


def deep_embedded_validation(evidence: Evidence) -> float | None:
    """The held-out source error, reweighted to resemble the target (You et al., ICML 2019)."""
    if not len(evidence.held_out_errors):
        return None
    source, target = evidence.source_features, evidence.target_features
    weights = len(source) / len(target) * target_odds(source, target, evidence.held_out_features)
    return importance_weighted_risk(weights, evidence.held_out_errors)


def importance_weighted_risk(weights: np.ndarray, losses: np.ndarray) -> float:
    """`mean(w L) + eta (mean(w) - 1)` with `eta = -Cov(w L, w) / Var(w)`, or 0 for equal `w`."""
    weighted, deviations = weights * losses, weights - weights.mean()
    is_constant = np.ptp(weights) <= 1e-9 * weights.max()
    eta = 0.0 if is_constant else -np.mean(weighted * deviations) / np.mean(deviations**2)
    return float(weighted.mean() + eta * (weights.mean() - 1))


def information_maximization(evidence: Evidence) -> float:
    """The entropy of the mean prediction, less the mean entropy. It rewards an even spread."""
    probabilities = evidence.target_probabilities
    return float(_entropy(probabilities.mean(axis=0)) - _entropy(probabilities).mean())


def soft_neighbourhood_density(evidence: Evidence) -> float | None:
    """The mean entropy of each prediction's softmax of similarities (Saito et al., ICCV 2021)."""
    probabilities = evidence.target_probabilities
    if len(probabilities) < 2:
        return None
    directions = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True)
    closeness = np.exp((directions @ directions.T - 1) / _NEIGHBOURHOOD_TEMPERATURE)
    np.fill_diagonal(closeness, 0)
    return float(_entropy(closeness / closeness.sum(axis=1, keepdims=True)).mean())


def neighbour_agreement(evidence: Evidence) -> float | None:
    """How often similar target images get the same class, from 0 for chance to 1."""
    if not evidence.neighbours.size:
        return None
    return agreement(evidence.target_probabilities.argmax(axis=1), evidence.neighbours)


# Each gives None where the evidence is too thin.
SCORERS: dict[str, Callable[[Evidence], float | None]] = {
    "dev": deep_embedded_validation,
    "information_maximization": information_maximization,
    "soft_neighbourhood_density": soft_neighbourhood_density,
    "neighbour_agreement": neighbour_agreement,
}


def all_scores(evidence: Evidence) -> dict[str, float | None]:
    return {name: scorer(evidence) for name, scorer in SCORERS.items()}


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return -np.sum(probabilities * np.log(np.maximum(probabilities, 1e-30)), axis=-1)
