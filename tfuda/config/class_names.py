"""`--class_names`: a list with commas, or a file. A tab parts a name from its description."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfuda.errors import InputError, some_of
from tfuda.files import read_text

# As Teachable Machine writes them, `0 bike`, or with a colon, a comma or a full stop.
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,]\s*|\.?\s+)(\S.*)")
_FILE = re.compile(r"\.(txt|csv|tsv|json)$", re.IGNORECASE)
_HEADER = re.compile(r"(?:name|class|label)\s*([,;\t])\s*description", re.IGNORECASE)


def join_names(names: Iterable[object]) -> str:
    """A mapping holds names with their output numbers, or names with their descriptions."""
    entries = _from_mapping(names) if isinstance(names, Mapping) else names
    csv.writer(text := io.StringIO(), lineterminator="").writerow(entries)
    return text.getvalue()


def split_names(text: str) -> list[str]:
    """The names in a list with commas, without their descriptions."""
    return [_name(entry) for entry in _split(text)]


def split_descriptions(text: str) -> list[str]:
    """Each class's description in a list with commas, in order; its name where it has none."""
    return [entry.split("\t", 1)[-1].strip() for entry in _split(text)]


def read_names(value: str, flag: str = "class_names") -> list[str]:
    """The checked entries of a list or a file, each `name` or `name<tab>description`."""
    if os.path.isfile(path := os.path.expanduser(value)):
        entries = _from_file(Path(path))
    elif len(entries := _split(value)) == 1 and (flag == "class_names" or _FILE.search(value)):
        raise InputError(f"--{flag}: {value} is no file, and no list with commas.")
    while entries and not entries[-1]:
        entries.pop()
    counts = Counter(map(_name, entries))
    faulty = [name for name, count in counts.items() if count > 1 or not name]
    if faulty or not entries:
        found = some_of(map(repr, faulty)) or "none"
        raise InputError(f"--{flag} needs names that differ and are not empty. Found: {found}")
    return entries


def _split(text: str) -> list[str]:
    return [entry.strip() for entry in next(csv.reader([text], skipinitialspace=True))]


def _name(entry: str) -> str:
    return entry.partition("\t")[0].strip()


def _entry(name: object, description: object = "", *_: object) -> str:
    # A line break would end the flag in `run.flags`.
    return f"{str(name).strip()}\t{' '.join(str(description).split())}".rstrip()


def _from_file(path: Path) -> list[str]:
    text = read_text(path).strip()
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if text.startswith(("[", "{")):
        try:
            content = json.loads(text)
        except ValueError as error:
            raise InputError(f"--class_names: {path} is not valid JSON: {error}") from error
        return _from_mapping(content) if isinstance(content, dict) else [*map(str, content)]
    if lines and (header := _HEADER.match(lines[0].replace('"', ""))):
        rows = csv.reader(io.StringIO(text), delimiter=header[1], skipinitialspace=True)
        return [_entry(*row) for row in rows if any(row)][1:]
    return _split(lines[0]) if len(lines) == 1 else _without_numbers(lines)


def _without_numbers(lines: list[str]) -> list[str]:
    """Leading numbers are output numbers only if they count the lines and the rest differs."""
    matches = filter(None, map(_NUMBERED.fullmatch, lines))
    by_number = dict(sorted((int(match[1]), match[2]) for match in matches))
    # `1 star` and `2 stars` are names.
    first = 1 if 0 not in by_number and len(lines) > 2 else 0
    counts_lines = list(by_number) == list(range(first, first + len(lines)))
    are_distinct = len(set(map(_name, by_number.values()))) == len(lines)
    return list(by_number.values()) if counts_lines and are_distinct else lines


def _from_mapping(content: Mapping) -> list[str]:
    if not any(isinstance(value, str) for value in content.values()):
        pairs = [(str(number), str(name)) for name, number in content.items()]
    elif all(str(key).isdecimal() for key in content):
        pairs = [(str(int(number)), str(name)) for number, name in content.items()]
    else:
        return [_entry(name, description or "") for name, description in content.items()]
    by_number, numbers = dict(pairs), [str(number) for number in range(len(pairs))]
    if by_number.keys() != set(numbers):
        raise InputError("--class_names must map the names to 0, 1, 2 and on, or to descriptions.")
    return [by_number[number] for number in numbers]
