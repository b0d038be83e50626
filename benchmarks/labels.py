"""What a few labels are worth, beside a plain Keras fine-tune on as many random ones.

Usage: python -m benchmarks.labels DATA_FOLDER [TASK ...] [--student=head|cnn] [--new_class=NAME]

30% of each target is held out and scored. tfuda gets the top of its `to_label.csv`. The head is on
the frozen ResNet-50; the CNN is a user's own, of 32 pixels, trained on the source. With
`--new_class`, the CNN has not seen that class, and tfuda gets ten labels for it.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import layers

from benchmarks.shifts import PAIRS, Settings, loaded, tasks_in
from tfuda.data.readers.answers import ANSWERS_HEADER
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.tables import write_table, write_to_label
from tfuda.types import DOMAINS

_STEPS, _HALF_BATCH, _SOURCE_STEPS, _SIDE = 300, 32, 600, 32


def small_cnn(classes: int) -> keras.Model:
    members = [keras.Input((_SIDE, _SIDE, 3)), layers.Rescaling(1 / 255)]
    for filters in (16, 32, 64):
        members += [layers.Conv2D(filters, 3, padding="same", strides=1 + (filters == 16))]
        members += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        members += [layers.MaxPooling2D()] if filters > 16 else []
    members += [layers.Flatten(), layers.Dense(64, "relu"), layers.Dropout(0.3)]
    return keras.Sequential([*members, layers.Dense(classes, "softmax")])


def fit(
    model: keras.Model, parts: list[tuple[np.ndarray, np.ndarray]], seed: int, steps: int
) -> None:
    """Each batch has as many examples from each part. The optimizer starts afresh."""
    random = np.random.default_rng(seed)
    if not model.compiled:
        model.compile("adam", "sparse_categorical_crossentropy")
    for variable in model.optimizer.variables:
        if variable is not model.optimizer.learning_rate:
            variable.assign(0 * variable)
    for _ in range(steps):
        rows = [random.integers(len(labels), size=_HALF_BATCH) for _, labels in parts]
        drawn = ((x[some], y[some]) for (x, y), some in zip(parts, rows, strict=True))
        model.train_on_batch(*map(np.concatenate, zip(*drawn, strict=True)))


@dataclasses.dataclass
class Setting:
    """One task and student. `model` has learned the source, from `examples` of both domains."""

    settings: Settings
    job: Job
    loader: Loader
    model: keras.Model
    examples: list[np.ndarray]

    def accuracy(self, classes: np.ndarray, rows: np.ndarray | bool = True) -> float:
        is_right = classes == self.job.key.labels
        return 100 * float(is_right[self.job.inputs.task.split.held_out & rows].mean())

    def plain(self, count: int, seed: int) -> float:
        task, start = self.job.inputs.task, self.model.get_weights()
        rows = np.random.default_rng(seed).permutation(task.split.adapted)[:count]
        source, target = self.examples
        labelled = target[rows], self.job.key.labels[rows]
        fit(self.model, [(source, task.source_labels), labelled], seed, _STEPS)
        classes = np.argmax(self.model(target, training=False), axis=1)
        self.model.set_weights(start)
        return self.accuracy(classes)

    def adapted(
        self, rows: np.ndarray, seed: int, report: Callable[[np.ndarray], str]
    ) -> np.ndarray:
        key, names = self.job.key, self.job.inputs.task.class_names
        with tempfile.TemporaryDirectory() as scratch:
            table = Path(scratch, "labels.csv")
            write_table(table, ANSWERS_HEADER, [(key.paths[i], names[key.labels[i]]) for i in rows])
            given = self.settings | {"target_labels": table, "seed": seed}
            choice = loaded(given, scratch, loader=self.loader).train()
        kept, label = choice.model.recipe.method, f"{len(rows)} labels, seed {seed}"
        tried = (f"{c.recipe.method} {report(c.target.classes)}" for c in choice.fitted.values())
        print(f"  {label}: {', '.join(tried)}; kept {kept}", flush=True)
        return choice.model.target.classes


def prepare(task: Settings, student: str, new_class: str | None, scratch: str) -> Setting:
    keras.utils.set_random_seed(0)
    settings = task | {"target_holdout": 0.3}
    if student == "head":
        job = loaded(settings := settings | {"max_minutes": 0}, scratch)
        readers = [job.inputs.reader(job.plan.stages[0].recipe, domain) for domain in DOMAINS]
    else:
        job = loaded(
            settings | {"backbone": "dtn", "image_size": _SIDE, "resize": "bilinear"}, scratch
        )
        readers = [job.inputs.task.images(domain).read for domain in DOMAINS]
    found = job.inputs.task
    examples = [
        read(np.arange(len(found.images(d)))) for read, d in zip(readers, DOMAINS, strict=True)
    ]
    names = [name for name in found.class_names if name != new_class]
    labels = np.array(
        [[*names, new_class].index(found.class_names[k]) for k in found.source_labels]
    )
    model = (
        keras.Sequential([layers.Dense(len(names), "softmax")])
        if student == "head"
        else small_cnn(len(names))
    )
    is_old = labels < len(names)
    fit(model, [(examples[0][is_old], labels[is_old])] * 2, 0, _SOURCE_STEPS)
    if student == "head":
        return Setting(settings, job, job.loader, model, examples)
    model.save(path := Path(scratch, "mine.keras"))
    settings |= {"model": path, "class_names": names}
    if new_class:
        rows = [
            (found_path, names[k])
            for found_path, k in zip(source_paths(job), labels, strict=True)
            if k < len(names)
        ]
        write_table(table := Path(scratch, "source.csv"), ("path", "label"), rows)
        settings |= {"source": table, "new_classes": new_class}
    job = loaded(settings | {"teacher": "auto"}, scratch)
    return Setting(settings, job, job.loader, model, examples)


def source_paths(job: Job) -> list[str]:
    listing = job.loader.listings(job.settings)[0]
    assert listing
    return [listing.paths[index] for index in job.inputs.task.source.indices]


def compare(name: str, setting: Setting, counts: list[int], seeds: list[int], scratch: str) -> None:
    asked = write_to_label(Path(scratch, "asked.csv"), setting.job.inputs, setting.job.key.paths)
    cells = []
    for count in counts:
        ours = [
            setting.accuracy(
                setting.adapted(asked[:count], seed, lambda c: f"{setting.accuracy(c):.1f}")
            )
            for seed in seeds
        ]
        plain = [setting.plain(count, seed) for seed in seeds]
        cells.append(f"{np.mean(ours):.1f} / {np.mean(plain):.1f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def add_class(setting: Setting, seeds: list[int]) -> None:
    task, truth = setting.job.inputs.task, setting.job.key.labels
    is_new = truth == len(task.class_names) - 1
    for seed in seeds:
        seen = task.split.adapted[is_new[task.split.adapted]]
        rows = np.random.default_rng(seed).permutation(seen)[:10]
        setting.adapted(
            rows,
            seed,
            lambda c: (
                f"{setting.accuracy(c, is_new):.1f} new / {setting.accuracy(c, ~is_new):.1f} old"
            ),
        )


def main() -> None:
    def integers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=[f"{k}/{v[1]}" for k, v in PAIRS.items()])
    parser.add_argument("--student", choices=("head", "cnn"), default="cnn")
    parser.add_argument("--new_class")
    parser.add_argument("--teacher", default="auto")
    parser.add_argument("--counts", type=integers, default=[10, 50, 200])
    parser.add_argument("--seeds", type=integers, default=[0, 1, 2])
    given = parser.parse_intermixed_args()
    print(f"| tfuda / plain fit | {' | '.join(f'{count} labels' for count in given.counts)} |")
    for name, task in tasks_in(given.data, given.tasks).items():
        with tempfile.TemporaryDirectory() as scratch:
            setting = prepare(
                task | {"teacher": given.teacher}, given.student, given.new_class, scratch
            )
            if given.new_class:
                add_class(setting, given.seeds)
            else:
                compare(name, setting, given.counts, given.seeds, scratch)


if __name__ == "__main__":
    main()
