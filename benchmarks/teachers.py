"""The teacher and the choice on cached features, over variants of each task's target.

Usage: python -m benchmarks.teachers DATA_FOLDER [--teacher=auto] [--sweep | --open_set] [TASK ...]

Ridge regression on the frozen ResNet-50 stands in for both heads, so that a case takes a second.
"""

import argparse
import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from benchmarks.shifts import PAIRS, Settings, loaded, tasks_in
from tfuda.data.near_copies import group_thumbnails, thumbnails_of
from tfuda.evaluation.accuracy import h_score
from tfuda.fitting.selection import Entry, Evidence, select
from tfuda.fitting.split import split_target
from tfuda.fitting.teaching import foundation_encoding, source_sample
from tfuda.teachers import CONSTANTS, Encoding, Question, teach
from tfuda.teachers.constants import Constants
from tfuda.teachers.feature_space import unit
from tfuda.types import DOMAINS

_IMAGES = 1200
_RESAMPLES = 5
_KINDS = ("resample", "long-tailed", "partial", "one class", "frames")
# These act only with labels or an open set, or bound the cost.
_NOT_SWEPT = {"label_weight", "significance", "unknown_below", "enough_agreement"}
_NOT_SWEPT |= {"source_images", "target_images", "most_held_out"}


class Arrays(NamedTuple):
    """One task, as the student's and the teacher's features."""

    source: np.ndarray
    source_labels: np.ndarray
    target: np.ndarray
    truth: np.ndarray
    thumbnails: np.ndarray
    encoding: Encoding
    encoded_labels: np.ndarray
    has_outside_teacher: bool
    baseline: Ridge


class Case(NamedTuple):
    """`rows` are the target's images in this variant."""

    task: str
    kind: str
    arrays: Arrays
    rows: np.ndarray


def arrays_of(settings: Settings) -> Arrays:
    with tempfile.TemporaryDirectory() as scratch:
        job = loaded(settings, scratch)
    inputs, task = job.inputs, job.inputs.task
    source, target = source_sample(task, _IMAGES), np.arange(len(task.target))[:_IMAGES]
    read_target, read_source = (inputs.reader(job.plan.stages[0].recipe, d) for d in DOMAINS[::-1])
    features = read_target(target), read_source(source)
    encoding = Encoding(features[0], source=features[1])
    seen = source
    if model := job.teacher():
        seen = source_sample(task, CONSTANTS.source_images)
        encoding = foundation_encoding(model, inputs, seen, target)
    return Arrays(
        unit(features[1]),
        task.source_labels[source],
        unit(features[0]),
        job.key.labels[target],
        thumbnails_of(task.target.where(target)),
        encoding,
        task.source_labels[seen],
        model is not None,
        Ridge(0.1).fit(
            unit(features[1]), np.eye(len(task.class_names))[task.source_labels[source]]
        ),
    )


def cases_of(task: str, arrays: Arrays) -> Iterator[Case]:
    random, truth = np.random.default_rng(0), arrays.truth
    classes, case = truth.max() + 1, functools.partial(Case, task, arrays=arrays)
    for _ in range(_RESAMPLES):
        yield case("resample", rows=random.permutation(len(truth))[: round(0.7 * len(truth))])
    kept = random.random(len(truth)) < random.permutation(np.geomspace(1, 0.05, classes))[truth]
    yield case("long-tailed", rows=np.flatnonzero(kept))
    present = random.permutation(classes)[: max(classes // 3, 2)]
    yield case("partial", rows=np.flatnonzero(np.isin(truth, present)))
    yield case("one class", rows=np.flatnonzero(truth == np.bincount(truth).argmax()))
    yield case("frames", rows=np.repeat(np.arange(len(truth) // 2), 4))


def accuracies(case: Case, constants: Constants = CONSTANTS) -> tuple[float, float]:
    """Of the baseline and of the model that is kept, on the variant's images."""
    arrays, random = case.arrays, np.random.default_rng(0)
    thumbnails = arrays.thumbnails[case.rows]
    thumbnails = thumbnails + random.normal(0, 1, thumbnails.shape) * (case.kind == "frames")
    no_labels, count = np.full(len(case.rows), -1), len(case.rows)
    split = split_target(
        no_labels,
        lambda some: group_thumbnails(thumbnails[some]),
        None,
        count,
        True,
        constants=constants,
    )
    rows, held_out = case.rows[split.distinct], split.held_out[split.distinct]
    labels, classes = arrays.source_labels, arrays.source_labels.max() + 1
    encoding = dataclasses.replace(arrays.encoding, target=arrays.encoding.target[rows])
    question = Question(
        classes,
        arrays.encoded_labels,
        0 * arrays.encoded_labels,
        no_labels[split.distinct],
        held_out,
    )
    teacher = teach([encoding], question, constants)

    one_hot, target = np.eye(classes)[labels], arrays.target[rows]
    baseline = arrays.baseline
    student = Ridge(0.1).fit(
        np.concatenate([arrays.source, target[~held_out]]),
        np.concatenate([one_hot, teacher.probabilities[~held_out]]),
        np.concatenate([np.ones(len(labels)), teacher.weights[~held_out]]),
    )
    entries = [Entry(m.predict(target).argmax(1), m is student) for m in (baseline, student)]
    evidence = Evidence(
        held_out, question.labels, teacher.neighbours, teacher, arrays.has_outside_teacher
    )
    kept = (baseline, student)[select(entries, evidence, constants).chosen]
    before, after = (
        100 * np.mean(model.predict(arrays.target[case.rows]).argmax(1) == arrays.truth[case.rows])
        for model in (baseline, kept)
    )
    return float(before), float(after)


def print_results(cases: list[Case]) -> None:
    print(f"| task | baseline | kept | spread | gain: {' | '.join(_KINDS[1:])} | worst |")
    means, worst, spreads = [], [], []
    for task in dict.fromkeys(case.task for case in cases):
        results = np.array([accuracies(case) for case in cases if case.task == task])
        resamples, gains = results[:_RESAMPLES], results[:, 1] - results[:, 0]
        figures = [f"{x:.1f}" for x in (*resamples.mean(axis=0), np.ptp(resamples[:, 1]))]
        figures += [f"{gain:+.1f}" for gain in (*gains[_RESAMPLES:], gains.min())]
        print(f"| {task} | {' | '.join(figures)} |", flush=True)
        worst.append(gains.min())
        spreads.append(np.ptp(resamples[:, 1]))
        if task.partition("/")[0] in PAIRS:
            means.append(resamples.mean(axis=0))
    print(f"Real shifts: {np.mean(means, axis=0).round(1)}.", end=" ")
    print(f"Worst gain: {min(worst):+.1f}. Largest spread: {max(spreads):.1f}.")


def print_sweep(cases: list[Case], only: str | None = None) -> None:
    """Halves and doubles each constant, then picks the best change without each data set."""
    cases = [c for n, c in enumerate(cases) if c.kind != "frames" and n % 9 >= _RESAMPLES - 1]
    data_sets = np.array([case.task.partition("/")[0] for case in cases])
    names = list(dict.fromkeys(data_sets))

    def record(change: str, constants: Constants) -> None:
        gains = np.diff([accuracies(case, constants) for case in cases]).ravel()
        means[change] = np.array([gains[data_sets == name].mean() for name in names])
        print(f"| {change} | {means[change].mean():+.1f} | {gains.min():+.1f} |", flush=True)

    means: dict[str, np.ndarray] = {}
    print("| change | mean gain | worst gain |")
    record("defaults", CONSTANTS)
    for name, value in vars(CONSTANTS).items():
        for factor in () if name in _NOT_SWEPT or only not in (None, name) else (0.5, 2):
            changed = type(value)(value * factor)
            # A share doubles by halving its complement.
            if name == "smoothing" and factor == 2:
                changed = (1 + value) / 2
            record(f"{name}={changed:.3g}", dataclasses.replace(CONSTANTS, **{name: changed}))
    print("\n| left out | best change on the others | gain with it | with the defaults |")
    for number, name in enumerate(names):
        best = max(means, key=lambda change: np.delete(means[change], number).mean())
        print(
            f"| {name} | {best} | {means[best][number]:+.1f} | {means['defaults'][number]:+.1f} |"
        )


def print_open_set(cases: list[Case]) -> None:
    """The teacher's H-score, where a random third of the classes is known and a third unknown."""
    print("| task | H-score | lowest | rejected where nothing is unknown |")
    for task, arrays in {case.task: case.arrays for case in cases}.items():
        classes = arrays.truth.max() + 1
        known, scores, rejected = max(classes // 3, 2), [], []
        for seed in range(_RESAMPLES):
            place = np.random.default_rng(seed).permutation(classes)
            labels, truth = place[arrays.encoded_labels], np.minimum(place[arrays.truth], known)
            source = np.asarray(arrays.encoding.source)[labels < known]
            labels = labels[labels < known]
            for rows in (place[arrays.truth] <= 2 * known, truth < known):
                none = np.full(rows.sum(), -1)
                question = Question(known + 1, labels, 0 * labels, none, none >= 0, known)
                guesses = teach([Encoding(arrays.encoding.target[rows], None, source)], question)
                if known in truth[rows]:
                    scores.append(100 * (h_score(truth[rows], guesses.classes, known) or 0))
                else:
                    rejected.append(100 * np.mean(guesses.classes == known))
        print(f"| {task} | {np.mean(scores):.1f} | {min(scores):.1f} | {np.mean(rejected):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--teacher", default="none")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--constant", help="the only one to sweep")
    parser.add_argument("--open_set", action="store_true")
    arguments = parser.parse_intermixed_args()
    cases = [
        case
        for name, task in tasks_in(arguments.data, arguments.tasks).items()
        for case in cases_of(name, arrays_of(task | {"teacher": arguments.teacher}))
    ]
    if arguments.sweep:
        print_sweep(cases, arguments.constant)
    else:
        (print_open_set if arguments.open_set else print_results)(cases)


if __name__ == "__main__":
    main()
