"""The default run's accuracy on images that it never trained on.

Usage: python -m benchmarks.default_run DATA_FOLDER [TASK ...] [--SETTING=VALUE ...]

Unless `--target_holdout` says otherwise, 30% of each target is held out. With `--own_model`, a
classifier of the source is trained first, and then adapted as a `--model` without its source.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.shifts import Settings, tasks_in, trained
from tfuda.fitting.calibrate import calibrate
from tfuda.fitting.stages import Choice
from tfuda.run.job import Job


def figures(job: Job, choice: Choice) -> dict[str, str]:
    split, labels, teacher = job.inputs.task.split, job.key.labels, choice.pseudo_labels
    held_out = split.held_out & (labels >= 0)

    def accuracy(classes: np.ndarray, rows: np.ndarray = held_out) -> str:
        return f"{100 * np.mean((classes == labels)[rows]):.1f}"

    calibrate(choice.model, teacher)
    taught = teacher.classes[split.rows_of(split.sample)] if teacher else np.full(len(labels), -1)
    candidates = [choice.fitted[stage.name].target.classes for stage in choice.candidates]
    return {
        "candidates": " / ".join(map(accuracy, candidates)),
        "teacher": accuracy(taught) + ("" if teacher and teacher.is_sure else ", unsure"),
        "shipped": accuracy(choice.model.target.classes),
        "its confidence": f"{100 * choice.model.target.confidence[held_out].mean():.1f}",
        "whole target: first candidate": accuracy(candidates[0], labels >= 0),
        "whole target: shipped": accuracy(choice.model.target.classes, labels >= 0),
    }


def as_own_model(task: Settings) -> tuple[Job, Choice]:
    job, choice = trained(task | {"method": "source_only", "teacher": "none"})
    classifier = choice.model.classifier(job.settings.resize_to)
    settings = {name: value for name, value in task.items() if name not in ("source", "backbone")}
    settings |= {"model": "memory:model", "class_names": classifier.class_names}
    return trained(settings, classifier.stored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--own_model", action="store_true")
    arguments, others = parser.parse_known_args()
    settings: Settings = {"target_holdout": 0.3}
    for name, _, value in (flag.removeprefix("--").partition("=") for flag in others):
        is_json = value[:1].isdigit() or value in ("true", "false", "null")
        settings[name] = json.loads(value) if is_json else value
    for number, (name, task) in enumerate(tasks_in(arguments.data, arguments.tasks).items()):
        start, task = time.process_time(), task | settings
        row = figures(*(as_own_model if arguments.own_model else trained)(task))
        if not number:
            print(f"| task | {' | '.join(row)} | CPU seconds |")
        print(
            f"| {name} | {' | '.join(row.values())} | {time.process_time() - start:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
