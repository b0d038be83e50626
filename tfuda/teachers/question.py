"""What a teacher is given, and what it returns."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Encoding:
    """One network's view of the images.

    Attributes:
        target, source: A row of features for each image.
        outputs: A classifier's probabilities for the target. It may lack the last classes.
        names: A row for each class, whose product with a unit feature is a logit.
    """

    target: np.ndarray
    outputs: np.ndarray | None = None
    source: np.ndarray | None = None
    names: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Question:
    """What is known of the images, whichever network encodes them.

    Attributes:
        classes: Their number, with any `unknown_class`, which is the last.
        source_numbers: Which of several sources each source image is from.
        labels: For each target image, the class that the user gave it, or -1.
        held_out: Marks the target images that get a pseudo-label but influence none.
        is_even: The user's word that the target has every class, in like numbers.
    """

    classes: int
    source_labels: np.ndarray
    source_numbers: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray
    unknown_class: int | None = None
    is_even: bool = False

    @property
    def known_classes(self) -> int:
        return self.classes if self.unknown_class is None else self.classes - 1

    @property
    def teaching_labels(self) -> np.ndarray:
        return np.where(self.held_out, -1, self.labels)


@dataclasses.dataclass(frozen=True)
class PseudoLabels:
    """A teacher's answer, with a row for each target image.

    Attributes:
        weights: How much an image counts in training; 0 abstains.
        neighbours: The most similar images in the teacher's features. None is held out.
        is_trusted: Whether the teacher passed its checks, so that it may judge candidates.
        is_sure: Whether it passed them clearly. If not, the run asks for labels.
        cross_validated: For an image whose label taught, the class that the teacher gives it
            without that label; otherwise -1.
    """

    probabilities: np.ndarray
    weights: np.ndarray
    neighbours: np.ndarray
    is_trusted: bool = True
    is_sure: bool = True
    cross_validated: np.ndarray | None = None

    @property
    def classes(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def weighted(self) -> np.ndarray:
        return (self.probabilities * self.weights[:, None]).astype("float32")
