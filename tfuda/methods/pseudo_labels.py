"""Guessing the target's classes from frozen features, with the source's labels alone.

Class prototypes in a discriminant subspace (after Wang and Breckon, AAAI 2020) take turns with
label propagation over the target's nearest neighbours (Zhou et al., NeurIPS 2003).
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from tfuda import progress
from tfuda.methods.neighbours import nearest_neighbours
from tfuda.types import Features

# Finding neighbours is quadratic, so a larger target is labelled in equal parts.
_TARGET_IMAGES = 5_000
_SOURCE_IMAGES = 10_000
_PROPAGATION_STEPS = 20
# Wider features, such as flattened maps, get approximate principal components.
_WIDEST_EXACT = 2048
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class PseudoLabeller:
    """The procedure and its constants. docs/results.md has their tasks, and an ablation.

    Attributes:
        power: Each feature's magnitude is raised to it, which tames the largest.
        components: How many principal components are kept.
        whitening: From 0 to 1, how far those are brought to one scale to find neighbours.
        rounds: How often the prototypes are fitted again, with the target's latest guesses.
        target_weight: The share of a class's weight that its target images then get.
        shrinkage: Times the mean variance, it is added to the within-class covariance.
        temperature: Divides the cosines to the prototypes.
        balances: Whether each class's probabilities are divided by their sum over the target.
        smoothing: The neighbours' share in an image's probabilities.
    """

    power: float = 0.5
    components: int = 256
    whitening: float = 0.5
    rounds: int = 6
    target_weight: float = 0.3
    shrinkage: float = 0.3
    temperature: float = 0.05
    balances: bool = True
    smoothing: float = 0.8

    def label(self, features: Features) -> np.ndarray:
        """A class for each target image."""
        labels, classes = features.labels, np.unique(features.labels)
        quota = max(_SOURCE_IMAGES // len(classes), 1)
        kept = np.concatenate([np.flatnonzero(labels == each)[:quota] for each in classes])
        source, members = features.source(kept), labels[kept, None] == classes
        guesses = [
            self.probabilities(source, members, features.target(part)).argmax(axis=1)
            for part in equal_parts(features.target_count)
        ]
        return classes[np.concatenate(guesses)]

    def smoothed(self, probabilities: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Any model's `probabilities`, spread over the images with similar `features`."""
        components, spreads = self._principal_components(features)
        return self._spread(probabilities, _neighbour_graph(components / spreads**self.whitening))

    def probabilities(
        self, source: np.ndarray, members: np.ndarray, target: np.ndarray
    ) -> np.ndarray:
        """The target's, `(n, classes)`. `members` is the source's labels, one-hot."""
        components, spreads = self._principal_components(np.concatenate([source, target]))
        points, is_target = _unit(components), np.s_[len(source) :]
        graph = _neighbour_graph(components[is_target] / spreads**self.whitening)
        guessed = np.zeros((len(target), members.shape[1]))
        for _ in range(self.rounds + 1):
            weights = np.concatenate(
                [(1 - self.target_weight) * _shares(members), self.target_weight * _shares(guessed)]
            )
            cosines = self._cosines_to_prototypes(points, _shares(weights))[is_target]
            alone = softmax(cosines / self.temperature, axis=1)
            if self.balances:
                alone = _shares(_shares(alone), axis=1)
            guessed = self._spread(alone, graph)
        return guessed

    def _spread(self, alone: np.ndarray, graph: sparse.sparray) -> np.ndarray:
        spread = alone
        for _ in range(_PROPAGATION_STEPS):
            spread = self.smoothing * (graph @ spread) + (1 - self.smoothing) * alone
        return spread

    def _principal_components(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's coordinates, and each axis's spread."""
        points = _unit(np.sign(features) * np.abs(features) ** self.power)
        points -= points.mean(axis=0)
        if points.shape[1] <= _WIDEST_EXACT:
            variances, axes = _leading_eigenvectors(self.components, points.T @ points)
        else:
            from sklearn.utils.extmath import randomized_svd

            _, spreads, rows = randomized_svd(points, self.components, n_iter=2, random_state=0)
            variances, axes = spreads**2, rows.T
        return (points @ axes).astype("float64"), np.sqrt(np.maximum(variances, 1e-6))

    def _cosines_to_prototypes(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """In the subspace of linear discriminant analysis. Each class's `weights` sum to 1."""
        means = weights.T @ points
        within = (points.T * weights.sum(axis=1)) @ points - means.T @ means
        within += (self.shrinkage * within.diagonal().mean() + 1e-9) * np.eye(len(within))
        center = means.mean(axis=0)
        between = (means - center).T @ (means - center)
        _, axes = _leading_eigenvectors(len(means) - 1, between, within)
        projected = _unit((points - center) @ axes)
        return projected @ _unit(weights.T @ projected).T


def equal_parts(count: int) -> Iterator[np.ndarray]:
    """The positions of a target, in parts that are small enough to find neighbours in."""
    parts = math.ceil(count / _TARGET_IMAGES)
    return map(np.array, progress.chunks("Guessing classes", count, math.ceil(count / parts)))


def _neighbour_graph(points: np.ndarray) -> sparse.sparray:
    """The matrix that averages over an image's neighbours, and over those that have it as one."""
    neighbours = nearest_neighbours(_unit(points))
    rows = np.repeat(np.arange(len(points)), neighbours.shape[1])
    links = sparse.coo_array((np.ones(len(rows)), (rows, neighbours.ravel())), (len(points),) * 2)
    links = links + links.T
    return links.multiply(1 / np.maximum(links.sum(axis=1), 1)[:, None]).tocsr()


def _leading_eigenvectors(count: int, *matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = len(matrices[0])
    return linalg.eigh(*matrices, subset_by_index=[max(size - max(count, 1), 0), size - 1])


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _TINY)


def _shares(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return values / np.maximum(values.sum(axis=axis, keepdims=True), _TINY**2)
