"""Runs one comparison, and prints each contender's median time and its ratio to the first's.

Usage: python -m benchmarks.speed COMPARISON [--peers=PYTHON] [--office31=FOLDER] [--rounds=N]
    [--one_core]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, race, use_one_core

_LAYOUTS = ("channels_last", "contiguous_format")
_RUNTIMES = ("timm", "onnxruntime", "openvino")
_POLICIES = ("float32", "mixed_bfloat16")
_RELEASE_1 = "6c95887"


def comparisons(peers: str, office31: str, scratch: Path) -> dict[str, dict[str, list]]:
    ours = [sys.executable, "-m", "benchmarks.ours"]
    torch = [peers, "-m", "benchmarks.peer_torch"]
    train = [sys.executable, "-m", "benchmarks.commands", "train"]
    task = [f"--data_dir={Path(office31).resolve()}", "--source=amazon", "--target=webcam"]

    def frozen(job: str, precision: str, runtimes: tuple[str, ...]) -> dict[str, list]:
        peer = [peers, "-m", "benchmarks.peer_features", job, office31, precision]
        return {"tfuda": [*ours, job, office31, precision]} | {r: [*peer, r] for r in runtimes}

    return {
        "default_run": {
            "tfuda": [*train, ROOT, *task],
            "release 1": [*train, scratch / _RELEASE_1, *task],
            "tfuda train --help": [*train, ROOT, "--help"],
            "a mistyped flag": [*train, ROOT, "--sorce=amazon"],
            "release 1's --help": [*train, scratch / _RELEASE_1, "--help"],
        },
        "features": frozen("features", "float32", _RUNTIMES),
        "teacher": frozen("teacher", "float32", _RUNTIMES),
        # ONNX Runtime has no bfloat16 on x86.
        "features_bfloat16": frozen("features", "bfloat16", ("openvino",)),
        "teacher_bfloat16": frozen("teacher", "bfloat16", ("openvino",)),
        "features_int8": {p: [*ours, "features", office31, p] for p in ("float32", "int8")},
        "resnet": {
            "TransNorm": [*ours, "forward_backward", "transnorm", scratch / "tfuda"],
            "BatchNormalization": [*ours, "forward_backward", "bn"],
            "no normalization": [*ours, "forward_backward", "none"],
            **{
                f"PyTorch, {layout}": [*torch, "forward_backward", layout, scratch / layout]
                for layout in _LAYOUTS
            },
        },
        "train_step": {
            "TransNorm": [*ours, "train_step", "transnorm"],
            "BatchNormalization": [*ours, "train_step", "bn"],
            "TransNorm, two replicas": [*ours, "train_step", "transnorm", 16, "mirrored"],
            **{f"TransNorm, {n} images": [*ours, "train_step", "transnorm", n] for n in (8, 32)},
        },
        "train_step_bfloat16": {
            p: [*ours, "train_step", "transnorm", 16, "default", p] for p in _POLICIES
        },
        "norms": {
            f"{norm}, {p}": [*ours, "norms", norm, p]
            for norm in ("transnorm", "bn")
            for p in _POLICIES
        },
        "inference": {
            "SavedModel": [*ours, "inference", "exported"],
            "unfolded Keras model": [*ours, "inference", "keras"],
            "SavedModel, one image": [*ours, "inference", "exported", 1],
        },
        "head": {
            "tfuda": [*ours, "head_steps"],
            "tfuda, without weight decay": [*ours, "head_steps", 0],
            "adapt": [peers, "-m", "benchmarks.peer_adapt", "head_steps"],
        },
        "pipeline": {
            "tfuda": [*ours, "pipeline", office31],
            "tfuda, one core": [*ours, "pipeline", office31, 1e10, 1],
            "tfuda, streaming": [*ours, "pipeline", office31, 0],
            **{
                f"torchvision, {n} workers a domain": [*torch, "pipeline", office31, n]
                for n in (0, 1)
            },
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=list(comparisons("", "", Path())))
    parser.add_argument("--peers", default=".venv-peers/bin/python")
    parser.add_argument("--office31", default="data/office31")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one_core", action="store_true", help="and CPU time, for a busy machine")
    options = parser.parse_args()
    if options.one_core:
        use_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        if options.comparison == "default_run":
            archive = ["git", "archive", f"--prefix={_RELEASE_1}/", _RELEASE_1]
            files = subprocess.check_output(archive, cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", scratch], input=files, check=True)
        commands = comparisons(options.peers, options.office31, Path(scratch))[options.comparison]
        results = race(commands, options.rounds)
        first = next(iter(results.values()))
        print("| contender | seconds (range) | over the first's | peak GB |\n|---|---|---|---|")
        for name, (seconds, fastest, slowest, peak) in results.items():
            times = f"{seconds:.2f} ({fastest:.2f} to {slowest:.2f})"
            print(f"| {name} | {times} | {seconds / first.seconds:.2f} | {peak:.2f} |")
        if options.comparison == "resnet":
            compare_values(Path(scratch))


def compare_values(scratch: Path) -> None:
    """PyTorch's other layout shows how far float32 rounding alone takes two right programs."""
    reference = np.load(scratch / f"{_LAYOUTS[0]}.npz")
    for contender in ("tfuda", _LAYOUTS[1]):
        for name, values in np.load(scratch / f"{contender}.npz").items():
            error = np.linalg.norm(values - reference[name]) / np.linalg.norm(reference[name])
            print(f"{contender} against {_LAYOUTS[0]}, {name}: relative difference {error:.1e}")


if __name__ == "__main__":
    main()
