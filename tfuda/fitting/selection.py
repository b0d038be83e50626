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
Measure = Literal["teacher", "neighbours"]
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
    measure: Measure
    scores: list[float | None]
    labels_right: list[int | None]
    ruled_out: dict[int, Objection]


def select(
    entries: Sequence[Entry], evidence: Evidence, constants: Constants = CONSTANTS
) -> Selection:
    """Keeps the first candidate, unless labels, a trusted teacher or neighbours favour another."""
    contest = _Contest(entries, evidence, constants)
    ruled_out, vouched_for = contest.screen()
    chosen, ground = contest.choose(ruled_out, vouched_for)
    scores, is_right, everyone = contest.scores, contest.is_right, range(len(entries))
    return Selection(
        chosen,
        0 if chosen else max(scores.keys() - {0}, key=contest.rank, default=None),
        ground,
        contest.measure,
        [scores.get(n) for n in everyone],
        [int(is_right[n].sum()) if n in is_right else None for n in everyone],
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


class _Contest:
    """The figures of the candidates that did not diverge, by position.

    Attributes:
        is_right: For each of the user's labels.
        agrees: With a trusted teacher, for each judged image. Empty without one.
    """

    def __init__(self, entries: Sequence[Entry], evidence: Evidence, constants: Constants) -> None:
        self.entries, self.evidence, self.constants = entries, evidence, constants
        self.classes = {n: e.classes for n, e in enumerate(entries) if e.classes is not None}
        self.is_right = {n: _labels_right(c, entries[n], evidence) for n, c in self.classes.items()}
        teacher, rows = evidence.pseudo_labels, evidence.judged
        self.teacher = teacher if teacher and teacher.is_trusted else None
        self.measure: Measure = "teacher" if self.teacher else "neighbours"
        self.agrees, self.scores = {}, {}
        for n, classes in self.classes.items():
            if self.teacher:
                self.agrees[n] = (classes == self.teacher.classes)[rows]
                self.scores[n] = float(self.agrees[n].mean())
            else:
                self.scores[n] = agreement(classes, evidence.neighbours, rows)

    def screen(self) -> tuple[dict[int, Objection], list[int]]:
        """Those that are ruled out, and those that the labels put ahead of the first."""
        entries, classes, evidence = self.entries, self.classes, self.evidence
        out: dict[int, Objection] = {n: "diverged" for n in range(len(entries)) if n not in classes}
        out |= {n: "labels" for n in classes if self._beats_on_labels(0, n)}
        supervised = [n for n in classes if n and entries[n].cross_validated is not None]
        out |= {n: "forgets" for n in supervised if _forgets(classes[n], classes[0], evidence)}
        vouched_for = [n for n in classes if n not in out and self._beats_on_labels(n, 0)]
        if self.teacher:
            return out, vouched_for
        # Where no teacher is trusted, nothing speaks against what the labels lean to.
        vouched_for += [n for n in supervised if n not in out and self._right(n) > self._right(0)]
        for n in sorted(classes.keys() - {0, *out, *vouched_for}):
            if objection := _objection(entries[n], classes[n], classes[0], evidence):
                out[n] = objection
        return out, vouched_for

    def choose(self, ruled_out: dict[int, Objection], vouched_for: list[int]) -> tuple[int, Ground]:
        allowed = [n for n in self.classes if n not in ruled_out]
        if vouched_for and self.teacher:
            return self._by_labels_and_teacher(allowed, vouched_for)
        if vouched_for:
            return max(vouched_for, key=lambda n: (self._right(n), self.rank(n))), "labels"
        requested = [n for n in allowed if self.entries[n].is_requested]
        has_few_images = len(self.evidence.labels) < self.constants.fewest_images
        if has_few_images and not self.evidence.has_outside_teacher:
            no_worse = [n for n in requested if self.scores[n] >= self.scores[0]]
            return max(no_worse, default=0), "too_few_images"
        chosen, last = max(allowed, key=self.rank), allowed[-1]
        if self.teacher and last in requested:
            is_worse = is_clearly_better(self.agrees[chosen], self.agrees[last], self.constants)
            chosen = chosen if is_worse else last
        return chosen, "labels" if not chosen and "labels" in ruled_out.values() else self.measure

    def rank(self, n: int) -> tuple[float, bool, float, int]:
        # Where the held-out images tie, a trusted teacher's other labels decide.
        overall = float(np.mean(self.classes[n] == self.teacher.classes)) if self.teacher else 0
        return self.scores[n], self.entries[n].is_requested, overall, -n

    def _by_labels_and_teacher(
        self, allowed: list[int], vouched_for: list[int]
    ) -> tuple[int, Ground]:
        """What labels say of a student is true of its teacher, who judges all that it equals."""
        rivals = [n for n in vouched_for if not self.entries[n].is_taught]
        unbeaten = [n for n in allowed if not any(self._beats_on_labels(r, n) for r in rivals)]
        chosen = max(set(unbeaten) - {0}, key=self.rank)
        is_best = self._right(chosen) == max(map(self._right, allowed))
        return chosen, "labels" if chosen in vouched_for and is_best else "teacher"

    def _beats_on_labels(self, better: int, worse: int) -> bool:
        return is_clearly_better(self.is_right[better], self.is_right[worse], self.constants)

    def _right(self, n: int) -> int:
        return int(self.is_right[n].sum())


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
