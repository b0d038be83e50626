"""The papers' diagnostics for a benchmark's runs."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfuda.benchmark.cells import WATCHED_ACCURACY
from tfuda.benchmark.tables import Entry, grouped
from tfuda.files import staged
from tfuda.types import DOMAINS


def plot_accuracy(path: Path, entries: Sequence[Entry]) -> None:
    """Accuracy against steps: a panel for each task, and a line for each row's mean over seeds."""
    import matplotlib
    from matplotlib.figure import Figure as Plot

    from tfuda.report.figures import STYLE

    labels = list(grouped(entries, lambda entry: entry.label))
    colours = dict(zip(labels, _palette(len(labels)), strict=True))
    tasks = grouped((entry for entry in entries if entry.result), lambda entry: entry.task)
    across = min(len(tasks), 3)
    down = math.ceil(len(tasks) / across)
    with matplotlib.rc_context(STYLE):
        size = 3.6 * across + 3, max(3 * down + 0.4, 0.22 * len(labels))
        plot = Plot(size, layout="constrained")
        lines = {}
        for index, (task, runs) in enumerate(tasks.items(), start=1):
            axes = plot.add_subplot(down, across, index, title=task, xlabel="step", ylabel="%")
            for label, seeds in grouped(runs, lambda entry: entry.label).items():
                curves = [entry.result["curves"] for entry in seeds if entry.result]
                # A user's model that was left untrained has none.
                if not (curves := list(filter(None, curves))):
                    continue
                mean = 100 * np.mean([each[WATCHED_ACCURACY] for each in curves], axis=0)
                (lines[label],) = axes.plot(curves[0]["step"], mean, ".-", color=colours[label])
        plot.suptitle("Accuracy on a sample of the target (uses its labels)", x=0.01, ha="left")
        plot.legend(lines.values(), lines.keys(), loc="outside right center")
        with staged(path) as partial:
            plot.savefig(partial, dpi=110)


def plot_features(path: Path, entries: Sequence[Entry]) -> None:
    """The A-distance and each domain's mean feature norm, as means over tasks and seeds."""
    import matplotlib
    from matplotlib.figure import Figure as Plot

    from tfuda.report.figures import STYLE

    # Earlier releases did not record these, and a run without a source has none.
    recorded = (e for e in entries if e.result and e.result.get("a_distance") is not None)
    if not (rows := grouped(recorded, lambda entry: entry.label)):
        return

    def means(key: str) -> list[float]:
        return [float(np.mean([e.result[key] for e in row if e.result])) for row in rows.values()]

    places = np.arange(len(rows))
    with matplotlib.rc_context(STYLE):
        plot = Plot((8, 1.2 + 0.35 * len(rows)), layout="constrained")
        distance, norms = plot.subplots(1, 2, sharey=True)
        distance.bar_label(distance.barh(places, means("a_distance"), color="grey"), fmt=" %.2f")
        distance.set(title="A-distance (0: the domains look alike)", xlim=(0, 2.2))
        distance.set_yticks(places, list(rows))
        distance.invert_yaxis()
        for offset, domain in zip((-0.2, 0.2), DOMAINS, strict=True):
            norms.barh(places + offset, means(f"{domain}_feature_norm"), 0.4, label=domain)
        norms.set(title="Mean feature norm")
        plot.legend(loc="outside right center")
        with staged(path) as partial:
            plot.savefig(partial, dpi=110)


def _palette(count: int) -> np.ndarray:
    import matplotlib

    maps = ["tab10"] if count <= 10 else ["tab20", "tab20b", "tab20c"]
    colours = np.concatenate([matplotlib.colormaps[name](range(20)) for name in maps])
    return colours[np.arange(count) % len(colours)]
