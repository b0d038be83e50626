"""Running what a benchmark still lacks, and keeping its tables up to date."""

import gc
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfuda.benchmark.cells import finish_job, prepare_job
from tfuda.benchmark.grid import Cell, Grid, cells_of
from tfuda.benchmark.plots import plot_accuracy, plot_features
from tfuda.benchmark.published import Published, data_set_of, published
from tfuda.benchmark.tables import (
    Entry,
    check_no_foreign_files,
    write_tables,
)
from tfuda.config.settings import Settings
from tfuda.errors import InputError
from tfuda.files import check_writable
from tfuda.report.summary import short_name
from tfuda.run.job import Job
from tfuda.run.loader import Loader

logger = logging.getLogger(__name__)

DEFAULT_FOLDER = "runs/benchmark"


class Outcome(NamedTuple):
    """The Markdown tables, where they were written, and why each failed run failed."""

    tables: str
    folder: Path
    failures: list[str]


def run_benchmark(grid: Grid, given: Mapping[str, Any], from_flagfile: Collection[str]) -> Outcome:
    cells = cells_of(grid, given, from_flagfile)
    folder = Path(given.get("output_dir", DEFAULT_FOLDER)).expanduser()
    check_writable("output_dir", folder)
    check_no_foreign_files(folder)
    loader = Loader()
    jobs = [prepare_job(cell.settings, loader, folder / "runs") for cell in cells]
    jobs[0].devices.announce()
    metric = grid.metric or _default_metric(jobs)
    entries = _entries(cells, jobs, grid)
    missing = [index for index, entry in enumerate(entries) if entry.result is None]
    logger.info(f"{len(jobs):,} runs, of which {len(jobs) - len(missing):,} are finished.")

    failures = []
    for number, index in enumerate(missing, start=1):
        entry = entries[index]
        title = f"{entry.task}, {entry.label}, seed {entry.seed}"
        try:
            finish_job(jobs[index])
        except InputError as error:
            # One run that diverges should not cost the others their night.
            failures.append(f"{title}: {error}")
            logger.warning(failures[-1])
            continue
        result = jobs[index].folder.read_metrics()
        entries[index] = entry._replace(result=result)
        logger.info(f"{number}/{len(missing)} {title}: {result['target_accuracy']:.1%}")
        write_tables(folder, entries, metric)
        # A traced training step is a web of cycles that holds the model.
        gc.collect()
    tables = write_tables(folder, entries, metric)
    if any(entry.result for entry in entries):
        plot_accuracy(folder / "accuracy.png", entries)
        plot_features(folder / "features.png", entries)
    return Outcome(tables, folder, failures)


def _entries(cells: Sequence[Cell], jobs: Sequence[Job], grid: Grid) -> list[Entry]:
    places = {place for cell in cells for place in (_origin(cell.settings), cell.settings.target)}
    namesakes = Counter(map(short_name, places))
    names = {p: short_name(p) if namesakes[short_name(p)] == 1 else p for p in places}
    # Of the settings that can be swept, the papers give figures for these only.
    is_comparable = all(s.startswith(("alpha=", "backbone=")) for s in grid.sweep or ())
    return [
        Entry(
            row,
            role,
            f"{names[_origin(settings)]} → {names[settings.target]}",
            settings.seed,
            job.folder.path.name,
            published(settings, _class_names(job)) if is_comparable else Published(),
            job.folder.read_metrics() if job.folder.is_finished else None,
        )
        for (row, role, settings), job in zip(cells, jobs, strict=True)
    ]


def _origin(settings: Settings) -> str:
    return settings.source or settings.model or ""


def _class_names(job: Job) -> list[str]:
    """The source's, before any protocol narrowed them."""
    return job.loader.task(job.settings)[0].class_names


def _default_metric(jobs: Sequence[Job]) -> str:
    if all(job.settings.ten_crop for job in jobs):
        return "ten_crop_accuracy"
    settings = jobs[0].settings
    data_set = data_set_of(settings, _class_names(jobs[0]))
    is_closed_visda = data_set and data_set.name == "visda" and not settings.target_classes
    return "mean_class_accuracy" if is_closed_visda else "target_accuracy"
