"""Which examples a step draws: a pure function of the seed and the step."""

import functools
from collections.abc import Callable

import numpy as np

from tfuda.types import DOMAINS, DomainName

# Gives the indices of a step's batch.
Sampler = Callable[[int], np.ndarray]

_PURPOSES = ("order", "members", "crops", "layers")


def generator(seed: int, domain: DomainName, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, DOMAINS.index(domain), _PURPOSES.index(purpose), number])


def shuffled(count: int, batch_size: int, seed: int, domain: DomainName) -> Sampler:
    """Goes through all examples in a new order each epoch. A batch may span several epochs."""

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return generator(seed, domain, "order", epoch).permutation(count)

    def sample(step: int) -> np.ndarray:
        start, stop = step * batch_size, (step + 1) * batch_size
        epochs = range(start // count, (stop - 1) // count + 1)
        return np.concatenate(
            [order(e)[max(start - e * count, 0) : stop - e * count] for e in epochs]
        )

    return sample


def with_shares(
    classes: np.ndarray, shares: np.ndarray, batch_size: int, seed: int, domain: DomainName
) -> Sampler:
    """Every batch has the classes in nearly these proportions, as far as they have examples."""
    by_class = np.argsort(classes, kind="stable")
    sorted_classes = classes[by_class]
    ends = np.cumsum(shares[sorted_classes] / np.bincount(classes)[sorted_classes])

    def sample(step: int) -> np.ndarray:
        random = generator(seed, domain, "members", step)
        # One draw from each equal stretch of the line on which the classes lie side by side.
        points = (random.permutation(batch_size) + random.random(batch_size)) / batch_size
        return by_class[np.searchsorted(ends, points * ends[-1])]

    return sample


def balanced(labels: np.ndarray, batch_size: int, seed: int) -> Sampler:
    """Goes through the source's classes in turn, and draws a random example of each."""
    by_class = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    sample_classes = shuffled(len(starts), batch_size, seed, "source")

    def sample(step: int) -> np.ndarray:
        classes = sample_classes(step)
        members = generator(seed, "source", "members", step).integers(sizes[classes])
        return by_class[starts[classes] + members]

    return sample
