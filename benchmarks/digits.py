"""TransNorm against BN on digits: adapted on the training splits, and scored on a test split.

Usage: python -m benchmarks.digits DIGITS_FOLDER [--seeds=0,1,2] [--SETTING=VALUE ...]

The settings are those of `recipes/mnist_usps.flags`. Intervals are Student's 95%, over the seeds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.shifts import Settings
from tfuda.cli.flags import parse_flags
from tfuda.config.resolve import resolve_leniently
from tfuda.config.settings import setting_fields
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader

_RECIPE = Path(__file__).parents[1] / "recipes/mnist_usps.flags"
_MODELS = {
    "Source only": ("source_only", "bn"),
    "CDAN + BN": ("cdan", "bn"),
    "CDAN + TransNorm": ("cdan", "transnorm"),
}


def accuracy_on(test: Path, settings: Settings, loader: Loader) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(resolve_leniently(settings), loader, lambda name: RunFolder(scratch))
        job.load()
        model = job.train().model.classifier(job.settings.resize_to).stored
    with np.load(test) as split:
        images, labels = np.repeat(split["images"][..., None], 3, axis=-1), split["labels"]
    return 100 * np.mean(model.predict(images, batch_size=256, verbose=0).argmax(axis=1) == labels)


def with_interval(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--seeds", default="0,1,2")
    arguments, flags = parser.parse_known_args()
    recipe, loader = parse_flags(setting_fields(), [f"--flagfile={_RECIPE}", *flags])[0], Loader()
    print(f"| task | {' | '.join(_MODELS)} | TransNorm's lead |")
    for source, target in (("mnist", "usps"), ("usps", "mnist")):
        task = recipe | {"source": f"{source}_train.npz", "target": f"{target}_train.npz"}
        task["data_dir"], test = arguments.digits, arguments.digits / f"{target}_test.npz"
        rows = []
        for seed in map(int, arguments.seeds.split(",")):
            runs = (task | {"method": m, "norm": n, "seed": seed} for m, n in _MODELS.values())
            rows.append([accuracy_on(test, settings, loader) for settings in runs])
            print(f"  seed {seed}: {np.round(rows[-1], 1)}", flush=True)
        columns = [*np.transpose(rows), np.diff(rows)[:, -1]]
        print(f"| {source} to {target} | {' | '.join(map(with_interval, columns))} |", flush=True)


if __name__ == "__main__":
    main()
