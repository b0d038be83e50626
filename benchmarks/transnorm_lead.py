"""What moves TransNorm's lead over BN under CDAN on digits: one suspect changed at a time.

Usage: python -m benchmarks.transnorm_lead DIGITS_FOLDER [--seeds=0,1,2] [--SETTING=VALUE ...]

The runs are those of `benchmarks.digits`. Intervals are Student's 95%, over the seeds.
"""

import dataclasses

import numpy as np

from benchmarks.digits import DigitsTask, tasks_and_seeds, with_interval
from tfuda.fitting.candidate import Candidate
from tfuda.surgery.graph import all_layers
from tfuda.types import DOMAINS

_NORMS = ("bn", "transnorm")
_AVERAGED_BATCHES = 50


def with_averaged_statistics(candidate: Candidate) -> Candidate:
    """Takes the momentum's lag and noise out of the moving statistics, and changes no weight."""
    method, recipe, inputs = candidate.method, candidate.recipe, candidate.inputs
    norms = [layer for layer in all_layers(method) if hasattr(layer, "moving_mean")]
    random = np.random.default_rng(0)
    for seen in range(_AVERAGED_BATCHES):
        for norm in norms:
            norm.momentum = seen / (seen + 1)
        halves = [
            inputs.reader(recipe, d)(random.choice(inputs.positions(d), recipe.batch_size))
            for d in DOMAINS
        ]
        method.forward(np.concatenate(halves).astype("float32"), training=True)
    # A copy, because a candidate keeps the models that it has folded.
    return dataclasses.replace(candidate)


def accuracies(task: DigitsTask, seed: int) -> dict[str, list[float]]:
    """BN's and TransNorm's, for each change."""

    def trained(**changes: object) -> list[Candidate]:
        return [task.train({"norm": norm, "seed": seed} | changes) for norm in _NORMS]

    def scored(candidates: list[Candidate]) -> list[float]:
        return [task.accuracy(candidate) for candidate in candidates]

    pair = trained()
    unchanged = scored(pair)
    undoubled = task.train({"seed": seed, "preserve_outputs": True})
    return {
        "none": unchanged,
        "averaged statistics": scored([*map(with_averaged_statistics, pair)]),
        "no doubling": [unchanged[0], task.accuracy(undoubled)],
        "a quarter of the batch": scored(trained(batch_size=pair[0].recipe.batch_size // 4)),
        "a quarter of the steps": scored(trained(steps=pair[0].recipe.steps // 4)),
    }


def main() -> None:
    tasks, seeds = tasks_and_seeds(__doc__)
    print("| task | change | BN | TransNorm | lead |")
    for task in tasks:
        runs = []
        for seed in seeds:
            runs.append(accuracies(task, seed))
            print(f"  seed {seed}: {np.round([*runs[-1].values()], 1).tolist()}", flush=True)
        for change in runs[0]:
            bn, transnorm = np.transpose([run[change] for run in runs])
            cells = map(with_interval, (bn, transnorm, transnorm - bn))
            print(f"| {task.name} | {change} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
