"""Time, peak memory and checkpoints of a whole run, as the images or the classes grow.

The backbone is one random layer, so that 2,048 features an image cost next to nothing.

Usage: python -m benchmarks.scale IMAGES... [--classes=31] [any flag of tfuda train]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT, environment, peak_gb

_SIDE = 16
# In a process of its own, because a child's peak memory starts from its parent's.
_WRITE_BACKBONE = f"""
import keras
from keras import layers
members = [layers.Rescaling(1 / 64, -2), layers.Flatten(), layers.Dense(2048), layers.ReLU()]
keras.Sequential([keras.Input(({_SIDE}, {_SIDE}, 3)), *members]).save("backbone.keras")
"""


def write_images(root: Path, count: int, classes: int) -> None:
    """Noisy copies of a pattern for each class: three in the source to one in a paler target."""
    random = np.random.default_rng(0)
    patterns = random.integers(60, 190, (classes, _SIDE, _SIDE, 3))
    for index in range(count):
        label, domain = index // 4 % classes, "source" if index % 4 else "target"
        path = root / domain / f"class_{label}" / f"image_{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = patterns[label] + random.integers(-60, 60, patterns.shape[1:])
        Image.fromarray((pixels if index % 4 else 0.7 * pixels + 70).astype("uint8")).save(path)


def measure(root: Path, more_flags: list[str]) -> str:
    subprocess.run(
        [sys.executable, "-c", _WRITE_BACKBONE], cwd=root, check=True, capture_output=True
    )
    flags = ["--source=source", "--target=target", "--backbone=backbone.keras", *more_flags]
    command = [sys.executable, str(ROOT / "tools/train.py"), *flags]
    command += ["--cache_dir=cache", "--output_dir=run"]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=root, env=environment(), stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"The run failed: {command}")
    checkpoints = sum(path.stat().st_size for path in root.glob("run/checkpoints/**/*.npz"))
    seconds = time.perf_counter() - start
    return f"{seconds:.0f} s, peak {peak_gb(usage):.2f} GB, checkpoints {checkpoints / 1e6:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("images", type=int, nargs="+")
    parser.add_argument("--classes", type=int, default=31)
    options, train_flags = parser.parse_known_args()
    for count in options.images:
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder), count, options.classes)
            print(f"{count:,} images: {measure(Path(folder), train_flags)}", flush=True)
