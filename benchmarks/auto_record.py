"""The record of auto's rule, the scorers, the verdict and the spot check, from finished benchmarks.

The targets must be folders of class folders. docs/auto.md has the commands that come first.

Usage: python -m benchmarks.auto_record BENCHMARK_FOLDER ...
"""

import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfuda.config.defaults import CANDIDATES
from tfuda.evaluation import judgement
from tfuda.evaluation.class_balance import class_shares
from tfuda.evaluation.gain import estimate_gain
from tfuda.evaluation.scorers import SCORERS
from tfuda.methods import METHODS
from tfuda.report.summary import model_name, short_name

DEVELOPMENT_SOURCE = "amazon"
_BASELINE = "Source only"
_CANDIDATES = [_BASELINE, *(model_name(each | {"method": m}) for m, each in CANDIDATES.items())]
_DRAWS = 2000


class Run(NamedTuple):
    model: judgement.Summary
    scores: dict[str, float | None]
    classes: np.ndarray
    is_right: np.ndarray

    @property
    def accuracy(self) -> float:
        return 100 * float(self.is_right.mean())


# A task's runs, by the model's name.
Task = dict[str, Run]


def read_predictions(folder: Path, class_names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        pairs = [(row["label"], Path(row["path"]).parent.name) for row in csv.DictReader(file)]
    classes, labels = np.vectorize(class_names.index)(pairs).T
    return classes, labels


def read_tasks(folders: list[str]) -> dict[tuple[str, ...], Task]:
    tasks: dict[tuple[str, ...], Task] = defaultdict(dict)
    for path in (path for folder in folders for path in Path(folder).glob("runs/*/result.json")):
        result = json.loads(path.read_text())
        settings, names = result["settings"], result["class_names"]
        if settings["seed"] or settings.keys() & {"source_classes", "labelled_share"}:
            continue
        kind = "long tail" if "target_imbalance" in settings else "closed"
        kind = "partial" if "target_classes" in settings else kind
        key = (*(short_name(settings[name]) for name in ("source", "target", "backbone")), kind)
        name = model_name(settings) + " + ENT" * bool(settings.get("entropy_weight"))
        classes, labels = read_predictions(path.parent, names)
        method = METHODS[settings["method"]]
        model = judgement.Summary(
            name,
            method.spreads_predictions,
            class_shares(classes, len(names)),
            result["scores"]["neighbour_agreement"],
            method.follows_neighbours,
        )
        tasks[key][name] = Run(model, result["scores"], classes, classes == labels)
    return {key: task for key, task in sorted(tasks.items()) if task.keys() >= set(_CANDIDATES)}


def by_rule(task: Task) -> Run:
    baseline, *others = (task[name].model for name in _CANDIDATES)
    return task[judgement.choose(baseline, others, len(task[_BASELINE].classes))[0].name]


def by_score(name: str) -> Callable[[Task], Run]:
    sign = 1 if SCORERS[name].higher_is_better else -1
    return lambda task: max(
        (task[c] for c in _CANDIDATES), key=lambda run: sign * (run.scores[name] or 0)
    )


def selection_rows(tasks: list[Task]) -> Iterator[str]:
    choosers: dict[str, Callable[[Task], Run]] = {"auto": by_rule}
    choosers |= {
        name: by_score(name) for name in SCORERS if tasks[0][_BASELINE].scores[name] is not None
    }
    for name, choose in choosers.items():
        chosen = np.array([choose(task).accuracy for task in tasks])
        each = np.array([[task[c].accuracy for c in _CANDIDATES] for task in tasks])
        regret, gain = each.max(axis=1) - chosen, chosen - each[:, 0]
        yield f"| {name} | {regret.mean():.1f} | {gain.mean():+.1f} | {gain.min():+.1f} |"


def verdict_rows(tasks: list[Task]) -> Iterator[str]:
    counts: Counter[tuple[str, int]] = Counter()
    for adapted, baseline in _pairs(tasks):
        finding = judgement.verdict(adapted.model, baseline.model, len(baseline.classes)).finding
        gain = adapted.accuracy - baseline.accuracy
        counts[finding, int(np.sign(gain)) if abs(gain) > 1 else 0] += 1
    for finding in ("likely helped", "unclear", "likely hurt"):
        yield f"| {finding} | {' | '.join(str(counts[finding, sign]) for sign in (1, 0, -1))} |"


def coverage_rows(tasks: list[Task]) -> Iterator[str]:
    random = np.random.default_rng(0)
    for labelled in (10, 25, 50):
        coverages, widths = [], []
        for adapted, baseline in _pairs(tasks):
            differ = adapted.classes != baseline.classes
            wins, losses = (int(run.is_right[differ].sum()) for run in (adapted, baseline))
            total, images = int(differ.sum()), len(differ)
            if total <= labelled:
                continue
            kinds = [wins, losses, total - wins - losses]
            samples = random.multivariate_hypergeometric(kinds, labelled, size=_DRAWS).tolist()
            gains = [estimate_gain(w, lost, labelled, total, images) for w, lost, _ in samples]
            coverages.append(np.mean([g.low <= (wins - losses) / images <= g.high for g in gains]))
            widths.append(np.mean([100 * (g.high - g.low) for g in gains]))
        figures = f"{np.mean(coverages):.1%} | {min(coverages):.1%} | {np.mean(widths):.1f}"
        yield f"| {labelled} | {len(coverages)} | {figures} |"


def _pairs(tasks: list[Task]) -> list[tuple[Run, Run]]:
    return [(run, task[_BASELINE]) for task in tasks for n, run in task.items() if n != _BASELINE]


def main() -> None:
    tasks = read_tasks(sys.argv[1:])
    print(f"| task | {' | '.join(_CANDIDATES)} | auto's choice |")
    for key, task in tasks.items():
        accuracies = " | ".join(f"{task[name].accuracy:.1f}" for name in _CANDIDATES)
        print(f"| {', '.join(key)} | {accuracies} | {by_rule(task).model.name} |")
    for title, is_development in (("Development", True), ("Other", False)):
        if group := [t for k, t in tasks.items() if (k[0] == DEVELOPMENT_SOURCE) == is_development]:
            print(f"\n{title} tasks: {len(group)}")
            print(
                "| chosen by | below the best | over source only | at worst |",
                *selection_rows(group),
                sep="\n",
            )
            print("| verdict | gained | within a point | lost |", *verdict_rows(group), sep="\n")
    print("\n| labels | pairs | mean coverage | lowest | mean width in points |")
    print(*coverage_rows(list(tasks.values())), sep="\n")


if __name__ == "__main__":
    main()
