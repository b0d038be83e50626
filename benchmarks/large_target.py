"""Adapting a user's model to a large target, beside only predicting it.

Usage: python -m benchmarks.large_target DIGITS_FOLDER [--images=200000]

The target is MNIST, repeated with noise. A small CNN of USPS teaches itself on it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT, environment
from benchmarks.labels import fit, small_cnn


def write_task(digits: Path, count: int, root: Path) -> None:
    with np.load(digits / "usps_train.npz") as usps:
        images = [Image.fromarray(x).resize((32, 32)).convert("RGB") for x in usps["images"]]
        fit(
            model := small_cnn(10), [(np.stack([*map(np.asarray, images)]), usps["labels"])], 0, 300
        )
    model.save(root / "mine.keras")
    with np.load(digits / "mnist_train.npz") as mnist:
        target = np.resize(np.pad(mnist["images"], [(0, 0), (2, 2), (2, 2)]), (count, 32, 32))
    noise = np.random.default_rng(0).integers(32, size=target.shape, dtype="uint8")
    np.savez(root / "target.npz", images=target ^ noise)


def cpu_seconds(root: Path, name: str, *flags: str) -> float:
    command = [sys.executable, str(ROOT / f"tools/{name}.py"), *flags]
    process = subprocess.Popen(command, cwd=root, env=environment(), stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"It failed: {command}")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--images", type=int, default=200_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_task(given.digits, given.images, root := Path(scratch))
        flags = ["--model=mine.keras", "--target=target.npz", "--teacher=none", "--cache_dir=cache"]
        adapting = cpu_seconds(root, "train", *flags, "--output_dir=run")
        predicting = cpu_seconds(root, "predict", "--run=run", "--images=target.npz")
    print(f"CPU seconds: {adapting:.0f} to adapt, and {predicting:.0f} to predict.")


if __name__ == "__main__":
    main()
