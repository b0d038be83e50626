"""A benchmark's results as Markdown and as CSV. All accuracies are in percent."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfuda.benchmark.grid import METRICS, Role
from tfuda.benchmark.published import Published
from tfuda.errors import InputError
from tfuda.evaluation.scorers import SCORERS
from tfuda.files import read_text, staged
from tfuda.run.tables import write_table

Key = TypeVar("Key", bound=Hashable)

_SUMMARY_COLUMNS = ("method", "task", "mean", "deviation", "seeds", "paper")
_METRIC_NAMES = {
    "target_accuracy": "Target accuracy",
    "mean_class_accuracy": "Mean per-class target accuracy",
    "ten_crop_accuracy": "Ten-crop target accuracy",
    "h_score": "H-score",
}


class Entry(NamedTuple):
    """A run's place in the tables. `result` is None until it has finished."""

    row: str
    role: Role
    task: str
    seed: int
    name: str
    paper: Published
    result: dict[str, Any] | None

    @property
    def label(self) -> str:
        labels = {
            "plain": self.row,
            "shared classes": f"{self.row}, from the shared classes",
            "few labels": f"{self.row}, from a few target labels",
        }
        return labels[self.role]


class Figure(NamedTuple):
    """The mean over seeds and their sample deviation. The mean is None while a run is missing."""

    mean: float | None
    deviation: float | None
    seeds: int
    paper: float | None

    def __str__(self) -> str:
        ours = "unfinished" if self.mean is None else f"{self.mean:.1f}"
        spread = "" if self.deviation is None else f" ± {self.deviation:.1f}"
        return ours + spread + ("" if self.paper is None else f" ({self.paper:.1f})")


def check_no_foreign_files(folder: Path) -> None:
    """An earlier benchmark's tables may be replaced, but nothing else of their names."""
    summary = folder / "results.csv"
    if summary.is_file() and read_text(summary).startswith(",".join(_SUMMARY_COLUMNS)):
        return
    for name in (
        "results.csv",
        "results.md",
        "runs.csv",
        "gaps.csv",
        "accuracy.png",
        "features.png",
    ):
        if (folder / name).exists():
            raise InputError(f"{folder / name} is in the way. Pass another --output_dir.")


def write_tables(folder: Path, entries: Sequence[Entry], metric: str) -> str:
    """Writes `results.md`, `results.csv`, `runs.csv` and perhaps `gaps.csv`; returns the first."""
    rows = {
        label: _figures(row, metric) for label, row in grouped(entries, lambda e: e.label).items()
    }
    columns = list(next(iter(rows.values())))
    caption = f"{_METRIC_NAMES[metric]} in percent, at the last step."
    every_figure = [figure for row in rows.values() for figure in row.values()]
    if any(figure.seeds > 1 for figure in every_figure):
        caption += " ± is the deviation over seeds."
    if any(figure.paper for figure in every_figure):
        caption += " The paper's figure, from its own protocol, is in brackets."
    body = [[label, *(str(row.get(c, "")) for c in columns)] for label, row in rows.items()]
    text = f"{caption}\n\n{_markdown(['method', *columns], body)}"
    write_table(
        folder / "results.csv",
        _SUMMARY_COLUMNS,
        (
            (label, task, *map(_rounded, f))
            for label, row in rows.items()
            for task, f in row.items()
        ),
    )
    write_table(
        folder / "runs.csv",
        ("method", "task", "seed", *METRICS[:-1], *SCORERS, "seconds", "run", METRICS[-1]),
        _run_rows(entries),
    )
    if gaps := _gaps(entries, metric):
        header = ("method", "task", "CNG", "ONG", "PNG")
        write_table(
            folder / "gaps.csv", header, ((*gap[:2], *map(_rounded, gap[2:])) for gap in gaps)
        )
        table = _markdown(header, [[*gap[:2], *(f"{g:+.1f}" for g in gap[2:])] for gap in gaps])
        text += f"\nNegative-transfer gaps in points; above 0, transfer did harm.\n\n{table}"
    with staged(folder / "results.md") as partial:
        partial.write_text(text, "utf-8", "backslashreplace")
    return text


def _figures(row: Sequence[Entry], metric: str) -> dict[str, Figure]:
    tasks = grouped(row, lambda entry: entry.task)
    figures = {task: _figure(runs, metric, runs[0].paper.figure) for task, runs in tasks.items()}
    if len(tasks) > 1:
        papers = [figure.paper for figure in figures.values() if figure.paper is not None]
        paper = float(np.mean(papers)) if len(papers) == len(tasks) else None
        if all(entry.paper.tasks == len(tasks) for entry in row):
            paper = row[0].paper.mean
        figures["mean"] = _figure(row, metric, paper)
    return figures


def _figure(entries: Sequence[Entry], metric: str, paper: float | None) -> Figure:
    seeds = grouped(entries, lambda entry: entry.seed).values()
    if not all(entry.result and entry.result.get(metric) is not None for entry in entries):
        return Figure(None, None, len(seeds), paper)
    means = [100 * np.mean([e.result[metric] for e in runs if e.result]) for runs in seeds]
    deviation = float(np.std(means, ddof=1)) if len(means) > 1 else None
    return Figure(float(np.mean(means)), deviation, len(means), paper)


def _gaps(entries: Sequence[Entry], metric: str) -> list[tuple[str, str, float, float, float]]:
    """Section 3.6 of Xu et al. (ICCV 2019)."""
    groups = grouped(entries, lambda entry: (entry.row, entry.task, entry.role))
    means = {key: _figure(runs, metric, None).mean for key, runs in groups.items()}
    gaps = []
    for row, task, role in means:
        partial, closed = means[row, task, role], means.get((row, task, "shared classes"))
        few = next((mean for key, mean in means.items() if key[1:] == (task, "few labels")), None)
        if role == "plain" and partial is not None and closed is not None and few is not None:
            gaps.append((row, task, few - closed, closed - partial, few - partial))
    return gaps


def _run_rows(entries: Sequence[Entry]) -> Iterable[list[str | float | None]]:
    for entry in entries:
        if result := entry.result:
            *accuracies, h_score = [
                result.get(name) and _rounded(100 * result[name]) for name in METRICS
            ]
            scores = [result["scores"].get(name) for name in SCORERS]
            yield [
                entry.label,
                entry.task,
                entry.seed,
                *accuracies,
                *scores,
                result["seconds"],
                entry.name,
                h_score,
            ]


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Key]) -> dict[Key, list[Entry]]:
    groups: dict[Key, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return groups


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        # Folder names stay text. An underscore inside a word is no markup.
        escaped = (re.sub(r"[\\|<>\[\]*`&~]|\b_|_\b", r"\\\g<0>", cell) for cell in cells)
        return f"| {' | '.join(' '.join(cell.split()) for cell in escaped)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))
