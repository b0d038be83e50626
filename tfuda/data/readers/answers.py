"""Tables in which someone has filled in a `true_class` for some images."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import composed, loosely
from tfuda.data.readers.manifests import named_columns
from tfuda.declarations import suggestion
from tfuda.errors import InputError, some_of
from tfuda.files import read_text

ANSWERS_HEADER = ("path", "true_class")

_NO_CLASS = ("none", "other", "neither", "unknown")
# Two classes of one data set often share most of their letters.
_TYPO_LIKENESS = 0.85
_NO_ANSWER = ("", "?", "-")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
# Half a million rows with long paths.
_LARGEST_BYTES = 100_000_000

# Each answered image's class by its index, or None where it is of none of the classes.
Answers = dict[int, str | None]


def read_answers(
    table: Path,
    paths: Sequence[str],
    class_names: list[str],
    earlier: Collection[int] = (),
    may_grow: bool = False,
) -> Answers:
    """Rows are matched with `paths` by their ends, so the images may have moved.

    Args:
        earlier: The indices of images that a row names only if it fits no other as well.
        may_grow: Whether a class that is not among the `class_names` could be added.
    """
    by_name, answers = defaultdict(list), Answers()
    for index, path in enumerate(paths):
        by_name[_parts(path)[-1]].append(index)
    rows = answered_rows(table, class_names, ("path",))
    for text, path in rows:
        where = f"{table}, {path}"
        for index in _indices_of(path, paths, by_name, table, earlier):
            add_answer(answers, index, class_of(text, class_names, where, may_grow), where)
    return answers


def answered_rows(table: Path, class_names: list[str], columns: Sequence[str]) -> list[list[str]]:
    """The `true_class` and these `columns` of each row that has been filled in."""
    if table.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{table} is a workbook. Save it as CSV, and pass that.")
    if not table.is_file():
        raise InputError(f"There is no file {table}.")
    if table.stat().st_size > _LARGEST_BYTES:
        raise InputError(f"{table} is over {_LARGEST_BYTES // 10**6} MB, the limit for labels.")
    rows = named_columns(read_text(table), table, "true_class", columns)
    if answered := [row for row in rows if row[0] not in _NO_ANSWER or row[0] in class_names]:
        return answered
    workbooks = [other for suffix in _WORKBOOKS if (other := table.with_suffix(suffix)).exists()]
    hint = f" If you did so in {workbooks[0].name}, save that as CSV." if workbooks else ""
    raise InputError(
        f"{table} has no answers yet. Fill in its true_class column from the top.{hint}"
    )


def add_answer(answers: Answers, index: int, answer: str | None, where: str) -> None:
    if answers.setdefault(index, answer) != answer:
        raise InputError(f"{where} is listed twice, with different classes. Keep one.")


def numbered_class(number: int) -> str:
    """How a table gives a class by its output's number, as labels from Python often do."""
    return f"#{number}"


def class_of(text: str, class_names: list[str], where: str, may_grow: bool = False) -> str | None:
    number = text[1:] if re.fullmatch(r"#\d{1,9}", text) else None
    for spelling in (text, number or as_integer(text)):
        if match := match_names(class_names, [spelling]):
            return match[spelling]
    if number and int(number) < len(class_names):
        return class_names[int(number)]
    if loosely(text) in _NO_CLASS:
        return None
    hint = suggestion(text, class_names) or f" The classes are {some_of(class_names, 10)}."
    if may_grow:
        typo = suggestion(text, class_names, least_likeness=_TYPO_LIKENESS)
        hint = f" If it is a new one, add it by --new_classes={text}.{typo}"
    raise InputError(
        f"{where}: '{text}' is not a class.{hint} For an image of none of them, write none."
    )


def word_for_no_class(class_names: list[str]) -> str:
    """One that `class_of` does not take for a class."""
    return next((word for word in _NO_CLASS if not match_names(class_names, [word])), "?")


def ends_with(path: str, end: str, spelling: Callable[[str], str] = str) -> bool:
    """Whether the path's last folders and name are those of `end`."""
    whole, last = ([*map(spelling, _parts(each))] for each in (path, end))
    return whole[-len(last) :] == last


def as_integer(text: str) -> str:
    """Spreadsheets may save 7 as 7.0 or 7,00."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def plain(text: str) -> str:
    """Saving in a legacy encoding turns the letters that it lacks into question marks."""
    return re.sub(r"[^A-Za-z0-9]", "", text)


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", composed(path)) if part not in ("", ".")] or [""]


def _indices_of(
    path: str,
    paths: Sequence[str],
    by_name: dict[str, list[int]],
    table: Path,
    earlier: Collection[int],
) -> list[int]:
    """The image whose path has the longest end in common; several if it is listed again."""
    if not path:
        raise InputError(f"{table} has an answer without a path. Keep its column headed path.")
    parts = _parts(path)
    found = by_name.get(parts[-1], [])
    if not found and "?" in parts[-1]:
        found = [i for name in by_name if plain(name) == plain(parts[-1]) for i in by_name[name]]
    if os.path.isfile(path) and not any(ends_with(paths[index], path) for index in found):
        # Each week's folder may have a frame_001.jpg, and last week's label is not for this one.
        found = [
            i
            for i in found
            if not os.path.isfile(paths[i]) or filecmp.cmp(path, paths[i], shallow=False)
        ]
    if not found:
        raise InputError(
            f"{table} lists {path}, which is not among the readable images. Pass the images that "
            "the table was made for, or remove the row."
        )
    for depth in range(2, len(parts) + 1):
        folders = {index: _parts(paths[index])[-depth:][0] for index in found}
        alike = [i for i in found if folders[i] == parts[-depth]] or [
            i for i in found if "?" in parts[-depth] and plain(folders[i]) == plain(parts[-depth])
        ]
        if not alike:
            break
        found = alike
    found = [index for index in found if index not in earlier] or found
    if len(different := {paths[index] for index in found}) > 1:
        raise InputError(
            f"{table} lists {path}, which could be {some_of(sorted(different), 3)}. Give more of "
            "its path."
        )
    return found
