"""Whole commands as contenders, from this checkout or from another commit's."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import environment, serve


def train(checkout: str, *flags: str) -> Callable[[], object]:
    """Each time in a new folder. The warm-up fills the cache."""

    def job() -> None:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            done = subprocess.run(
                [sys.executable, Path(checkout, "tools/train.py"), *flags],
                env=environment() | {"PYTHONPATH": checkout},
                capture_output=True,
                text=True,
                check=bool(flags[1:]),
            )
        for line in done.stdout.splitlines():
            if line.startswith("Target accuracy"):
                print(line, file=sys.stderr)

    return job


if __name__ == "__main__":
    serve({"train": train})
