"""Frozen against fine-tuned, from finished benchmarks. docs/results.md has their commands.

Usage: python -m benchmarks.finetune_figure PICTURE BENCHMARK_FOLDER ...
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfuda.report.figures import STYLE
from tfuda.report.summary import short_name

_ROWS = {"source_only": "Source only", "bn": "BN", "transnorm": "TransNorm"}
_COLOURS = {"frozen": "#aab3bf", "fine_tuned": "#d55e00"}


def draw(axes: Axes, folder: Path) -> None:
    """Bars for the mean, and a dot for each of several seeds."""
    rows = defaultdict(list)
    for path in sorted(folder.glob("runs/*/result.json")):
        result = json.loads(path.read_bytes())
        settings = result["settings"]
        rows[_ROWS.get(settings["method"]) or _ROWS[settings["norm"]]].append(result["fine_tuning"])
    for offset, (kind, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        seeds = 100 * np.array([[r[kind]["target_accuracy"] for r in row] for row in rows.values()])
        places, label = np.arange(len(rows)) + offset, kind.replace("_", "-")
        bars = axes.bar(places, seeds.mean(axis=1), 0.38, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", fontsize=8, label_type="center", color="black")
        if seeds.shape[1] > 1:
            axes.plot(places, seeds, ".", color="black", markersize=4)
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set_title(" → ".join(short_name(settings[name]) for name in ("source", "target")))


def main() -> None:
    picture, *folders = sys.argv[1:]
    with matplotlib.rc_context(STYLE):
        figure = Figure((10, 3), layout="constrained")
        panels = figure.subplots(1, len(folders), sharey=True, squeeze=False)[0]
        for axes, folder in zip(panels, folders, strict=True):
            draw(axes, Path(folder))
        panels[0].set(ylabel="target accuracy in %", ylim=(0, 102))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
        figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main()
