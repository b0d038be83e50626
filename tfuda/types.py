"""Types shared by the whole package."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

# Keras has no static type that covers its backends' tensors.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
DomainName: TypeAlias = Literal["source", "target"]

# The order of the domains in a batch, and in a TransNorm's statistics.
DOMAINS: tuple[DomainName, DomainName] = ("source", "target")

# Gives the examples at these positions.
Reader: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Features(NamedTuple):
    """A backbone's features of both domains, whose images are in random order.

    Attributes:
        source, target: Give the features at an array of positions, `(n, width)`.
        labels: The source's class numbers.
        target_labels: For each target image, the class that the user gave it, or -1.
        source_numbers: Which of several sources each source image is from.
        unknown_class: In an open set, the class number for images of no class of the source.
    """

    source: Reader
    labels: np.ndarray
    target: Reader
    target_labels: np.ndarray
    source_numbers: np.ndarray
    unknown_class: int | None = None
