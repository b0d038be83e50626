"""What the user says of the target's classes: that some are unknown, or a few images' labels."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from tfuda.data.readers.answers import read_answers
from tfuda.data.readers.classes import match_names
from tfuda.errors import InputError
from tfuda.fitting.task import AnswerKey, Task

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


def with_target_labels(task: Task, key: AnswerKey, table: Path) -> tuple[Task, AnswerKey]:
    """Moves the table's images from the answer key to the task."""
    answers = read_answers(table, key.paths, task.class_names)
    numbers = {name: number for number, name in enumerate(task.class_names)}
    of_no_class = -1 if task.unknown_class is None else task.unknown_class
    # By row, because a copy of a labelled image must not be scored either.
    by_row = np.full(len(task.target.row_digests), -1, "int32")
    for position, name in answers.items():
        by_row[task.target.rows[position]] = of_no_class if name is None else numbers[name]
    if unused := sum(name is None for name in answers.values()) * (of_no_class < 0):
        logger.warning(
            f"{unused:,} images in {table} are of no class. Only --open_set learns those."
        )
    labels = by_row[task.target.rows]
    return (
        dataclasses.replace(task, target_labels=labels),
        dataclasses.replace(key, labels=np.where(labels >= 0, -1, key.labels)),
    )
