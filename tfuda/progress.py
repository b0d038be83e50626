"""How long work tells whoever is watching. Silent until the command line sets a display."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# Takes the number of items done so far, and a few words on how they went.
Update = Callable[[int, str], None]
Display = Callable[[str, int], contextlib.AbstractContextManager[Update]]


@contextlib.contextmanager
def _silent(description: str, total: int) -> Iterator[Update]:
    yield lambda done, note: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def task(description: str, total: int) -> contextlib.AbstractContextManager[Update]:
    return display.get()(description, total)


def chunks(description: str, total: int, size: int) -> Iterator[range]:
    """Yields `range(total)` in pieces, and counts each as done when the next is asked for."""
    with task(description, total) as update:
        for start in range(0, total, size):
            stop = min(start + size, total)
            yield range(start, stop)
            update(stop, "")


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
