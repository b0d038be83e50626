"""Matching the descriptions of `--class_names` to a task's classes."""

import dataclasses

from tfuda.config.class_names import split_descriptions, split_names
from tfuda.data.readers.classes import match_names
from tfuda.errors import InputError, some_of
from tfuda.fitting.task import Task


def with_descriptions(task: Task, class_names: str) -> Task:
    given = dict(zip(split_names(class_names), split_descriptions(class_names), strict=True))
    matches = match_names(task.class_names, list(given))
    if strangers := [name for name in given if name not in matches]:
        raise InputError(
            f"--class_names has classes that the source lacks: {some_of(strangers)}. Beside a "
            f"--source it only describes that source's classes: {some_of(task.class_names)}."
        )
    described = {matches[name]: text for name, text in given.items()}
    return dataclasses.replace(task, descriptions={**task.descriptions, **described})
