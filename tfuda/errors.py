"""The error that the command line prints without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """The user's settings or files are at fault; the message says how to mend them."""


def some_of(names: Iterable[object], most: int = 5) -> str:
    """Lists the first few of `names` for a message, and counts the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def first_line(error: BaseException) -> str:
    """Shortens another library's error to what fits in a one-line message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
