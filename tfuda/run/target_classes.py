"""What the user says of the target's classes: that some are unknown, or a few images' labels."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from tfuda.data.readers.answers import Answers, add_answer, read_answers
from tfuda.data.readers.classes import match_names
from tfuda.errors import InputError
from tfuda.fitting.task import AnswerKey, Task
from tfuda.run.earlier_labels import EarlierLabels

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"


def with_unknown_class(task: Task, key: AnswerKey) -> tuple[Task, AnswerKey]:
    if taken := match_names(task.class_names, [UNKNOWN]):
        raise InputError(
            f"--open_set adds a class named {UNKNOWN}, and the source has one. Rename its "
            f"'{taken[UNKNOWN]}'."
        )
    number = len(task.class_names)
    return (
        dataclasses.replace(task, class_names=[*task.class_names, UNKNOWN], unknown_class=number),
        dataclasses.replace(key, labels=np.where(key.is_unknown, number, key.labels)),
    )


def with_target_labels(
    task: Task, key: AnswerKey, tables: list[str], earlier: EarlierLabels | None, may_grow: bool
) -> tuple[Task, AnswerKey]:
    """Moves labelled images from the answer key to the task. Tables correct `earlier` labels."""
    numbers: dict[str | None, int] = {name: n for n, name in enumerate(task.class_names)}
    numbers[None] = -1 if task.unknown_class is None else task.unknown_class
    # By pixels, because a copy of a labelled image must not be scored either.
    copies = np.unique(task.target.digests, return_inverse=True)[1]
    by_copy, brought = np.full(len(copies), -1, "int32"), np.flatnonzero(task.is_earlier)
    outputs = dict(enumerate(earlier.classes if earlier else (), task.earlier_start or 0))
    for position in brought.tolist():
        output = outputs[task.target.indices[position]]
        by_copy[copies[position]] = numbers[None] if output is None else output
    answers = Answers()
    for table in map(Path, tables):
        found = read_answers(table, key.paths, task.class_names, set(brought), may_grow)
        for position, name in found.items():
            add_answer(answers, position, name, f"In --target_labels, {key.paths[position]}")
            by_copy[copies[position]] = numbers[name]
    if numbers[None] < 0 and (unused := sum(name is None for name in answers.values())):
        logger.warning(f"{unused:,} labelled images are of no class. Only --open_set learns those.")
    labels = by_copy[copies]
    return (
        dataclasses.replace(task, target_labels=labels),
        dataclasses.replace(key, labels=np.where(labels >= 0, -1, key.labels)),
    )
