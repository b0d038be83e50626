"""Frozen against fine-tuned, from finished benchmarks. docs/results.md has their commands.

Usage: python -m benchmarks.finetune_figure PICTURE BENCHMARK_FOLDER ...
"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfuda.report.figures import STYLE
from tfuda.report.summary import short_name

_ROWS = {"source_only": "Source only", "bn": "BN", "transnorm": "TransNorm"}
_COLOURS = {"frozen": "#aab3bf", "fine_tuned": "#d55e00"}


def draw(axes: Axes, folder: Path) -> None:
    results = [json.loads(path.read_bytes()) for path in sorted(folder.glob("runs/*/result.json"))]
    settings = [result["settings"] for result in results]
    rows = [_ROWS.get(each["method"]) or _ROWS[each["norm"]] for each in settings]
    for offset, (kind, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        heights = [100 * result["fine_tuning"][kind]["target_accuracy"] for result in results]
        places = [number + offset for number in range(len(rows))]
        bars = axes.bar(places, heights, 0.38, color=colour, label=kind.replace("_", "-"))
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(rows)), rows)
    axes.set_title(" → ".join(short_name(settings[0][name]) for name in ("source", "target")))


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
