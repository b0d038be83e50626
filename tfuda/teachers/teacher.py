"""From encodings to pseudo-labels: how far to refine the prior, and whether to trust the result."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from tfuda.teachers.constants import CONSTANTS, Constants
from tfuda.teachers.feature_space import FeatureSpace, summing_to_one
from tfuda.teachers.graph import agreement, nearest_neighbours, purity
from tfuda.teachers.priors import prior_of, source_weights
from tfuda.teachers.question import Encoding, PseudoLabels, Question
from tfuda.teachers.refinement import refine
from tfuda.teachers.shares import class_shares, is_even
from tfuda.teachers.sign_test import is_clearly_better
from tfuda.teachers.unknown_classes import find_unknown

# From the most cautious to the boldest: the prior as it is, refined, or refined to even classes.
Refinement = Literal["none", "unbalanced", "balanced"]

_FOLDS = 3


def teach(
    encodings: Sequence[Encoding], question: Question, constants: Constants = CONSTANTS
) -> PseudoLabels:
    """Pseudo-labels for the target.

    Args:
        encodings: A network as it is, and perhaps the same under the target's statistics. Those
            spread even a single class over all the outputs, so they must pass a stricter check.
    """
    first, *others = (Labeller.of(encoding, question, constants) for encoding in encodings)
    trusted = [first] if first.is_trusted else []
    # A model that gives nearly one class is either blinded by the shift or right. Only a clear
    # clustering into all the classes shows that it is blinded.
    trusted += [
        each
        for each in others
        if each.prior_agreement >= constants.trusted_agreement
        and each.is_trusted
        and (first.is_trusted or each.is_even("none"))
    ]
    labeller = max(trusted, key=lambda each: each.prior_agreement, default=first)

    labels, refinement, is_trusted = question.teaching_labels, labeller.refinement, bool(trusted)
    cross_validated = None
    if (labels >= 0).any():
        answers = _cross_validate(labeller, labels)
        is_right = {way: (classes == labels)[labels >= 0] for way, classes in answers.items()}
        best = max(is_right, key=lambda way: is_right[way].sum())
        if is_clearly_better(is_right[best], is_right[refinement], constants):
            refinement = best
        was_right = (labeller.probabilities("none").argmax(axis=1) == labels)[labels >= 0]
        is_trusted = is_trusted or is_clearly_better(is_right[refinement], was_right, constants)
        labeller, cross_validated = labeller.given(labels), answers[refinement]
    probabilities = labeller.probabilities(refinement)
    confidence = probabilities.max(axis=1)
    return PseudoLabels(
        summing_to_one(probabilities**constants.sharpening, axis=1),
        confidence / confidence[~question.held_out].mean(),
        labeller.space.neighbours,
        is_trusted,
        is_trusted and labeller.prior_agreement >= constants.trusted_agreement,
        cross_validated,
    )


@dataclasses.dataclass
class Labeller:
    """One encoding's pseudo-labels, given some of the user's `labels`."""

    encoding: Encoding
    question: Question
    space: FeatureSpace
    source_weights: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        self.probabilities = functools.cache(self._probabilities)

    @classmethod
    def of(cls, encoding: Encoding, question: Question, constants: Constants) -> "Labeller":
        source = encoding.target[:0] if encoding.source is None else encoding.source
        space = FeatureSpace.of(source, encoding.target, question.held_out, constants)
        no_labels = np.full(len(encoding.target), -1)
        return cls(encoding, question, space, source_weights(space, question), no_labels)

    def given(self, labels: np.ndarray) -> "Labeller":
        return dataclasses.replace(self, labels=labels)

    @functools.cached_property
    def prior_agreement(self) -> float:
        """The prior has not seen the target's neighbours, so they can check it."""
        space = self._known_space
        nearest = space.neighbours[:, : space.constants.neighbours]
        return agreement(self._prior.argmax(axis=1), nearest, ~space.held_out)

    @functools.cached_property
    def is_trusted(self) -> bool:
        """True if nearest neighbours often share a class, by the prior and in the source."""
        space, constants, labels = self.space, self.space.constants, self.question.source_labels
        if self.question.is_even:
            return True
        if self.prior_agreement < constants.prior_agreement:
            return False
        # With few images a class, most neighbours have to be of other classes.
        if len(labels) < 3 * constants.neighbours * self.question.known_classes:
            return True
        in_source = nearest_neighbours(space.source, constants.neighbours)
        return agreement(labels, in_source) >= constants.trusted_agreement

    @functools.cached_property
    def refinement(self) -> Refinement:
        """Balancing wins back classes that a shift has hidden, unless the target is uneven.

        An uneven target either resists balancing, or has its clusters cut apart by it.
        """
        if self.question.is_even:
            return "balanced"
        if not self.is_trusted:
            return "none"
        cut, cut_before = 1 - self.purity("balanced"), 1 - self.purity("unbalanced")
        # Without the source's prototypes, nothing makes an uneven target resist.
        allowed = self.space.constants.more_cut if len(self.source_weights) else 1
        is_better = self.is_even("balanced") and cut <= allowed * cut_before
        return "balanced" if is_better else "unbalanced"

    def is_even(self, refinement: Refinement) -> bool:
        rows = self._is_known & ~self.space.held_out
        classes = self.probabilities(refinement).argmax(axis=1)[rows]
        shares = class_shares(classes, self.question.known_classes)
        return is_even(shares, len(classes), self.space.constants)

    def purity(self, refinement: Refinement) -> float:
        """Over the neighbours that labels did not spread to."""
        space, classes = self._known_space, self.probabilities(refinement).argmax(axis=1)
        others = space.neighbours[:, space.constants.neighbours :]
        return purity(classes[self._is_known], others, ~space.held_out)

    def _probabilities(self, refinement: Refinement) -> np.ndarray:
        one_hot, of_known = self._one_hot[self._is_known], self._prior
        if refinement != "none":
            is_balanced = refinement == "balanced"
            refined = refine(self._known_space, of_known, self.source_weights, one_hot, is_balanced)
            # Propagation blurs what labels have taught the prior, which outweighs it once a class
            # has more labels than an image has neighbours.
            per_class = one_hot.sum() / one_hot.shape[1]
            share = per_class / (per_class + self.space.constants.neighbours)
            of_known = share * of_known + (1 - share) * refined
        probabilities = np.zeros((len(self.labels), self.question.classes))
        probabilities[self._is_known, : of_known.shape[1]] = of_known
        probabilities[~self._is_known, -1] = 1
        probabilities[self.labels >= 0] = np.eye(self.question.classes)[
            self.labels[self.labels >= 0]
        ]
        return probabilities

    @functools.cached_property
    def _one_hot(self) -> np.ndarray:
        return 1.0 * (self.labels[:, None] == np.arange(self.question.known_classes))

    @property
    def _prior(self) -> np.ndarray:
        return self._prior_of_all[self._is_known]

    @functools.cached_property
    def _prior_of_all(self) -> np.ndarray:
        return prior_of(self.encoding, self.space, self.source_weights, self._one_hot)

    @functools.cached_property
    def _is_known(self) -> np.ndarray:
        if (unknown := self.question.unknown_class) is None:
            return np.ones(len(self.labels), bool)
        examples = np.flatnonzero(self.labels == unknown)
        is_known = ~find_unknown(self.space, self.source_weights, self._prior_of_all, examples)
        is_known = np.where(self.labels >= 0, self.labels != unknown, is_known)
        return is_known if is_known[~self.space.held_out].any() else np.ones_like(is_known)

    @functools.cached_property
    def _known_space(self) -> FeatureSpace:
        return self.space if self._is_known.all() else self.space.where(self._is_known)


def folds_of(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of the labelled images, in parts that each have some of every class."""
    labelled = np.flatnonzero(labels >= 0)
    labelled = labelled[np.argsort(labels[labelled], kind="stable")]
    return [labelled[fold::_FOLDS] for fold in range(min(_FOLDS, len(labelled)))]


def _cross_validate(labeller: Labeller, labels: np.ndarray) -> dict[Refinement, np.ndarray]:
    """Each refinement's class for each labelled image, with that image's label hidden."""
    answers = {way: np.full(len(labels), -1) for way in get_args(Refinement)}
    for hidden in folds_of(labels):
        others = labels.copy()
        others[hidden] = -1
        without = labeller.given(others)
        for way, classes in answers.items():
            classes[hidden] = without.probabilities(way).argmax(axis=1)[hidden]
    return answers
