"""Peak memory and time of a whole run, as the number of images grows.

Usage: python -m benchmarks.scale 28000 280000
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT, environment, peak_gb

_CLASSES = 12
_SIDE = 32


def write_images(root: Path, count: int) -> None:
    """Distinct small JPEGs, three in the source for each in the target, about as in VisDA."""
    random = np.random.default_rng(0)
    colours = random.integers(40, 200, (_CLASSES, 3))
    for index in range(count):
        label, domain = index // 4 % _CLASSES, "source" if index % 4 else "target"
        path = root / domain / f"class_{label}" / f"image_{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = colours[label] + random.integers(-40, 40, (_SIDE, _SIDE, 3))
        Image.fromarray(pixels.astype("uint8")).save(path)


def measure(root: Path) -> str:
    flags = [
        "--source=source",
        "--target=target",
        "--backbone=dtn",
        "--image_size=16",
        "--steps=50",
    ]
    flags += ["--cache_dir=cache", "--output_dir=run"]
    start = time.perf_counter()
    command = [sys.executable, str(ROOT / "tools/train.py"), *flags]
    process = subprocess.Popen(command, cwd=root, env=environment(), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"The run failed: {command}")
    return f"{time.perf_counter() - start:.0f} s, peak {peak_gb(usage):.2f} GB"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder), count)
            print(f"{count:,} images: {measure(Path(folder))}", flush=True)
