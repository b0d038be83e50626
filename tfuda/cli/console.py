"""Messages and progress on standard error: bars in a terminal, occasional lines in a log."""

import contextlib
import logging
import time
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from tfuda import progress

_SECONDS_BETWEEN_LINES = 15

# Users' names are text: nothing in them is markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    logger, handler = logging.getLogger("tfuda"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    token = progress.display.set(_bar if console.is_terminal else _lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def printable(text: str) -> str:
    """File names may hold bytes that are not text, or a terminal's control codes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {printable(record.getMessage())}", style="yellow")
        else:
            console.print(printable(record.getMessage()))


@contextlib.contextmanager
def _bar(description: str, total: int) -> Iterator[progress.Update]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=2, speed_estimate_period=120
    ) as bar:
        task = bar.add_task(description, total=total, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)


@contextlib.contextmanager
def _lines(description: str, total: int) -> Iterator[progress.Update]:
    # The pace is measured from the first update on, which leaves out compiling and resuming.
    first: tuple[float, int] | None = None
    last_line = time.monotonic()

    def update(done: int, note: str) -> None:
        nonlocal first, last_line
        now = time.monotonic()
        first = first or (now, done)
        if now - last_line >= _SECONDS_BETWEEN_LINES and first[1] < done < total:
            left = progress.format_duration((now - first[0]) / (done - first[1]) * (total - done))
            console.print(f"{description}: {done:,}/{total:,}, {left} left. {note}".strip())
            last_line = now

    yield update
