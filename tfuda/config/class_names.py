"""`--class_names`: a list with commas, or a file."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tfuda.errors import InputError, some_of
from tfuda.files import read_text


def join_names(names: Iterable[object]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()


def split_names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def read_names(value: str) -> list[str]:
    """A file holds a name a line, one line with commas, or a JSON list."""
    if not os.path.isfile(path := os.path.expanduser(value)):
        names = split_names(value)
        if len(names) == 1:
            raise InputError(f"--class_names: {value} is no file, and no list with commas.")
    else:
        text = read_text(Path(path))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if text.lstrip().startswith(("[", "{")):
            names = _from_json(text, path)
        else:
            names = split_names(lines[0]) if len(lines) == 1 else lines
    while names and not names[-1]:
        names.pop()
    faulty = [name for name, count in Counter(names).items() if count > 1 or not name]
    if faulty or not names:
        found = some_of(map(repr, faulty)) or "none"
        raise InputError(f"--class_names needs names that differ and are not empty. Found: {found}")
    return names


def _from_json(text: str, path: str) -> list[str]:
    """A list, or a map between names and output numbers in either direction."""
    try:
        content = json.loads(text)
        if isinstance(content, dict):
            has_number_values = all(isinstance(value, int) for value in content.values())
            pairs = ((v, k) if has_number_values else (int(k), v) for k, v in content.items())
            by_number = dict(pairs)
            content = [by_number[number] for number in range(len(content))]
    except (KeyError, ValueError) as error:
        raise InputError(
            f"--class_names: {path} must hold a JSON list of names, or map them to 0, 1, 2 and on."
        ) from error
    return [str(name) for name in content]
