"""TransNorm against BN on digits: adapted on the training splits, and scored on a test split.

Usage: python -m benchmarks.digits DIGITS_FOLDER [--seeds=0,1,2] [--SETTING=VALUE ...]

The settings are those of `recipes/mnist_usps.flags`. Intervals are Student's 95%, over the seeds.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.shifts import Settings
from tfuda.cli.flags import parse_flags
from tfuda.config.resolve import resolve_leniently
from tfuda.config.settings import setting_fields
from tfuda.fitting.candidate import Candidate
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader

_RECIPE = Path(__file__).parents[1] / "recipes/mnist_usps.flags"
_MODELS = {
    "Source only": {"method": "source_only", "norm": "bn"},
    "CDAN + BN": {"norm": "bn"},
    "CDAN + TransNorm": {},
}


@dataclasses.dataclass(frozen=True)
class DigitsTask:
    name: str
    settings: Settings
    test_split: Path
    loader: Loader

    def train(self, changes: Settings) -> Candidate:
        with tempfile.TemporaryDirectory() as scratch:
            settings = resolve_leniently(self.settings | changes)
            job = Job(settings, self.loader, lambda name: RunFolder(scratch))
            job.load()
            return job.train().model

    def accuracy(self, candidate: Candidate) -> float:
        model = candidate.classifier(candidate.inputs.backbone.image_size).stored
        with np.load(self.test_split) as split:
            images, labels = np.repeat(split["images"][..., None], 3, axis=-1), split["labels"]
        return 100 * np.mean(model.predict(images, batch_size=256, verbose=0).argmax(1) == labels)


def tasks_and_seeds(usage: str | None) -> tuple[list[DigitsTask], list[int]]:
    """From the command line."""
    parser = argparse.ArgumentParser(description=usage, allow_abbrev=False)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--seeds", default="0,1,2")
    arguments, flags = parser.parse_known_args()
    recipe, loader = parse_flags(setting_fields(), [f"--flagfile={_RECIPE}", *flags])[0], Loader()

    def task(source: str, target: str) -> DigitsTask:
        domains = {"source": f"{source}_train.npz", "target": f"{target}_train.npz"}
        settings = recipe | domains | {"data_dir": arguments.digits}
        test_split = arguments.digits / f"{target}_test.npz"
        return DigitsTask(f"{source} to {target}", settings, test_split, loader)

    return [task("mnist", "usps"), task("usps", "mnist")], [*map(int, arguments.seeds.split(","))]


def with_interval(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def main() -> None:
    tasks, seeds = tasks_and_seeds(__doc__)
    print(f"| task | {' | '.join(_MODELS)} | TransNorm's lead |")
    for task in tasks:
        rows = []
        for seed in seeds:
            rows.append([task.accuracy(task.train(m | {"seed": seed})) for m in _MODELS.values()])
            print(f"  seed {seed}: {np.round(rows[-1], 1)}", flush=True)
        columns = [*np.transpose(rows), np.diff(rows)[:, -1]]
        print(f"| {task.name} | {' | '.join(map(with_interval, columns))} |", flush=True)


if __name__ == "__main__":
    main()
