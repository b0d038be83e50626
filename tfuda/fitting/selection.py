"""Which candidate to keep: a pure function of their predictions and the evidence."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfuda.teachers import PseudoLabels
from tfuda.teachers.constants import CONSTANTS, Constants
from tfuda.teachers.graph import agreement, purity
from tfuda.teachers.sign_test import is_clearly_better

# What decided: the user's labels, or agreement with the teacher or with similar images.
Ground = Literal["labels", "too_few_images", "teacher", "neighbours"]
Objection = Literal["diverged", "labels", "unsure_teacher", "splits_neighbours", "forgets"]


class Entry(NamedTuple):
    """A candidate.

    Attributes:
        classes: Its prediction for each image; None if it diverged.
        is_taught: Whether it trained on the pseudo-labels, and so on the labels that taught them.
        is_requested: Whether the user asked for its fine-tuning, so that it need only not be worse.
        cross_validated: If it trained on the labels directly: its class for each labelled image,
            from a fit without that label.
    """

    classes: np.ndarray | None
    is_taught: bool = False
    is_requested: bool = False
    cross_validated: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What may judge the candidates, with a row for each distinct image of the target's sample.

    Attributes:
        labels: The class that the user gave an image, or -1.
        has_outside_teacher: Whether the teacher's features are not the candidates' own.
        labels_cover_classes: Whether training has a labelled target image of every class.
    """

    held_out: np.ndarray
    labels: np.ndarray
    neighbours: np.ndarray
    pseudo_labels: PseudoLabels | None = None
    has_outside_teacher: bool = False
    labels_cover_classes: bool = False

    @property
    def judged(self) -> np.ndarray:
        """The held-out images, or all of them where none is held out."""
        return self.held_out if self.held_out.any() else ~self.held_out


@dataclasses.dataclass(frozen=True)
class Selection:
    """Candidates are named by their positions.

    Attributes:
        runner_up: The first if another was chosen, and otherwise the best of the rejected.
        measure: What the `scores` are: agreement with the teacher, or with similar images.
        labels_right: How many of the user's labels each gets right without having learned them.
    """

    chosen: int
    runner_up: int | None
    ground: Ground
    measure: Literal["teacher", "neighbours"]
    scores: list[float | None]
    labels_right: list[int | None]
    ruled_out: dict[int, Objection]


def select(
    entries: Sequence[Entry], evidence: Evidence, constants: Constants = CONSTANTS
) -> Selection:
    """Keeps the first candidate, unless labels, a trusted teacher or neighbours favour another."""
    classes = {n: entry.classes for n, entry in enumerate(entries) if entry.classes is not None}
    teacher, rows = evidence.pseudo_labels, evidence.judged
    is_right = {n: _labels_right(classes[n], entries[n], evidence) for n in classes}

    def beats(better: np.ndarray, worse: np.ndarray) -> bool:
        return is_clearly_better(better, worse, constants)

    ruled_out: dict[int, Objection] = {
        n: "diverged" for n in range(len(entries)) if n not in classes
    }
    ruled_out |= {n: "labels" for n in classes if beats(is_right[0], is_right[n])}
    supervised = [n for n in classes if n and entries[n].cross_validated is not None]
    ruled_out |= {n: "forgets" for n in supervised if _forgets(classes[n], classes[0], evidence)}
    vouched_for = [n for n in classes if n not in ruled_out and beats(is_right[n], is_right[0])]
    agrees = {}
    if teacher and teacher.is_trusted:
        agrees = {n: (classes[n] == teacher.classes)[rows] for n in classes}
        scores = {n: float(agrees[n].mean()) for n in classes}
    else:
        scores = {n: agreement(classes[n], evidence.neighbours, rows) for n in classes}
        # Where no teacher is trusted, nothing speaks against what the labels lean to.
        vouched_for += [
            n for n in supervised if n not in ruled_out and is_right[n].sum() > is_right[0].sum()
        ]
        for n in sorted(classes.keys() - {0, *ruled_out, *vouched_for}):
            if objection := _objection(entries[n], classes[n], classes[0], evidence):
                ruled_out[n] = objection
    measure: Literal["teacher", "neighbours"] = "teacher" if agrees else "neighbours"

    def rank(n: int) -> tuple[float, bool, float, int]:
        # Where the held-out images tie, a trusted teacher's other labels decide.
        overall = float(np.mean(classes[n] == teacher.classes)) if teacher and agrees else 0
        return scores[n], entries[n].is_requested, overall, -n

    ground: Ground = measure
    allowed = [n for n in classes if n not in ruled_out]
    if vouched_for and agrees:
        # What labels say of a student is true of its teacher, who then judges all that it equals.
        rivals = [n for n in vouched_for if not entries[n].is_taught]
        unbeaten = [n for n in allowed if not any(beats(is_right[r], is_right[n]) for r in rivals)]
        chosen = max(set(unbeaten) - {0}, key=rank)
        is_best = is_right[chosen].sum() == max(is_right[n].sum() for n in allowed)
        ground = "labels" if chosen in vouched_for and is_best else ground
    elif vouched_for:
        chosen, ground = max(vouched_for, key=lambda n: (is_right[n].sum(), rank(n))), "labels"
    elif len(evidence.labels) < constants.fewest_images and not evidence.has_outside_teacher:
        requested = [n for n in allowed if entries[n].is_requested and scores[n] >= scores[0]]
        chosen, ground = max(requested, default=0), "too_few_images"
    else:
        chosen, last = max(allowed, key=rank), allowed[-1]
        if agrees and entries[last].is_requested and not beats(agrees[chosen], agrees[last]):
            chosen = last
        if not chosen and "labels" in ruled_out.values():
            ground = "labels"
    return Selection(
        chosen,
        0 if chosen else max(classes.keys() - {0}, key=rank, default=None),
        ground,
        measure,
        [scores.get(n) for n in range(len(entries))],
        [int(is_right[n].sum()) if n in classes else None for n in range(len(entries))],
        ruled_out,
    )


def falls_short_of_teacher(
    selection: Selection, evidence: Evidence, constants: Constants = CONSTANTS
) -> bool:
    """Whether a trusted outside teacher knows more of new images than the chosen model learned."""
    is_measured = evidence.has_outside_teacher and evidence.held_out.any()
    score = selection.scores[selection.chosen] or 0
    is_followed = selection.measure == "teacher" and "labels" not in selection.ruled_out.values()
    return bool(is_measured and is_followed and score < constants.enough_agreement)


def _labels_right(classes: np.ndarray, entry: Entry, evidence: Evidence) -> np.ndarray:
    """Where a student has learned a label, its teacher's answer without that label stands in."""
    teacher = evidence.pseudo_labels
    unlearned = teacher.cross_validated if entry.is_taught and teacher else entry.cross_validated
    if unlearned is not None:
        classes = np.where(evidence.held_out, classes, unlearned)
    return (classes == evidence.labels)[evidence.labels >= 0]


def _forgets(classes: np.ndarray, first: np.ndarray, evidence: Evidence) -> bool:
    """Labels for only some classes cannot show that training on them has cost the others."""
    if evidence.labels_cover_classes:
        return False
    if (teacher := evidence.pseudo_labels) and teacher.is_trusted:
        return bool(np.sum(classes == teacher.classes) < np.sum(first == teacher.classes))
    return agreement(classes, evidence.neighbours) < agreement(first, evidence.neighbours)


def _objection(
    entry: Entry, classes: np.ndarray, first: np.ndarray, evidence: Evidence
) -> Objection | None:
    """Where no teacher is trusted."""
    # Learning the teacher raises the agreement with its neighbours, whether it is right or not.
    if entry.is_taught:
        return "unsure_teacher"
    # Kappa alone can rise where one real class is cut into several.
    before, after = (
        purity(each, evidence.neighbours, evidence.judged) for each in (first, classes)
    )
    return "splits_neighbours" if after < before else None
