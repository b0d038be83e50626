"""The accuracy of self-training's pseudo-labels on the development tasks, without each part.

Usage: python -m benchmarks.pseudo_label_ablation --flagfile=recipes/office31_best_resnet50.flags
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tfuda.cli.flags import parse_flags
from tfuda.experiment.benchmark.runs import Job, Jobs
from tfuda.experiment.resolve import resolve
from tfuda.experiment.settings import FIELDS
from tfuda.training.pseudo_labels import PseudoLabeller
from tfuda.types import DOMAINS

DEVELOPMENT_TASKS = (("amazon", "webcam"), ("amazon", "dslr"), ("webcam", "amazon"))
VARIANTS = {
    "nothing": PseudoLabeller(),
    "the square root": PseudoLabeller(power=1),
    "whitening": PseudoLabeller(whitening=0),
    "balancing": PseudoLabeller(balances=False),
    "propagation": PseudoLabeller(smoothing=0),
    "refitting": PseudoLabeller(rounds=0),
}


def accuracy(labeller: PseudoLabeller, job: Job) -> float:
    source, target = map(job.trainer.features, DOMAINS)
    truth = job.key.labels
    guesses = labeller.label(source, job.trainer.domains.source_labels, target, len(truth))
    return 100 * float(np.mean(guesses == truth))


def main() -> None:
    given = parse_flags(FIELDS, sys.argv[1:])[0]
    with tempfile.TemporaryDirectory() as unused:
        maker = Jobs(Path(unused))
        tasks = [given | {"source": s, "target": t} for s, t in DEVELOPMENT_TASKS]
        jobs = [maker.prepare(resolve(task)) for task in tasks]
    print(f"| without | {' | '.join(map(' → '.join, DEVELOPMENT_TASKS))} | mean |")
    for name, labeller in VARIANTS.items():
        figures = [accuracy(labeller, job) for job in jobs]
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in (*figures, np.mean(figures)))} |")


if __name__ == "__main__":
    main()
