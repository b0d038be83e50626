"""Tables of images in CSV, TSV or JSON Lines, and text that is safe to write into one."""

import csv
import io
import itertools
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfuda.data.readers.listing import loosely
from tfuda.data.store.decode import IMAGE_SUFFIXES
from tfuda.errors import InputError, some_of

logger = logging.getLogger(__name__)

ROBOFLOW_TABLE = "_classes.csv"

# In order of preference, spelled as `loosely` does.
_PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename"),
    *("image", "img", "photo", "picture"),
)
# Tried last, because these often only number the rows.
_ID_COLUMNS = ("imageid", "imgid", "idcode", "id")
_LABEL_COLUMNS = (
    *("classname", "labelname", "categoryname", "label", "class", "category", "labels"),
    *("classid", "labelid", "target"),
)
_DELIMITERS = ",;\t|"
# A title, a date or Excel's `sep=;` may stand above the header.
_ROWS_ABOVE_HEADER = 20
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_BITS = {"0": False, "0.0": False, "": False, "1": True, "1.0": True}
# Stands for the label of a row that has more than one. No text file holds this character.
_SEVERAL_LABELS = "\0"

# A header and the rows below it.
_Table = tuple[list[str], list[list[str]]]


def as_spreadsheet_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def manifest_rows(text: str, origin: Path) -> list[tuple[str, str]] | None:
    """The `(path, label)` of each row, or None where `text` is a plain list and not a table."""
    if origin.suffix.lower() == ".jsonl":
        return _paths_and_labels(*_json_table(text, origin), origin)
    table = _table(text, origin, _PATH_COLUMNS, _DELIMITERS)
    if table is None and origin.suffix.lower() in (".csv", ".tsv"):
        rows = _rows_from_first_image(text, origin)
        if rows and not any(any(row[2:]) for row in rows):
            # Two columns need no headings: the one with image paths is known by its contents.
            header = ["path", "label"] if _is_image_path(rows[0][0]) else ["label", "path"]
            return _paths_and_labels(header, rows, origin)
        table = _table(text, origin, _ID_COLUMNS, _DELIMITERS)
        if rows and table is None:
            raise InputError(
                f"{origin} has several columns, and none is headed `path`. Give it a header row "
                "that names a `path` and a `label` column."
            )
    elif table is None and _table(text, origin, _PATH_COLUMNS, " "):
        # Paths may hold spaces, so a plain list cannot be split like a table.
        raise InputError(
            f"{origin} starts with a header but is separated by spaces. Remove the header, or "
            "separate the columns by commas or tabs."
        )
    return None if table is None else _paths_and_labels(*table, origin)


def named_columns(
    text: str, origin: Path, required: str, optional: Sequence[str]
) -> list[list[str]]:
    """Each row's cells under these headings, wherever they stand. An absent column is empty."""
    if (table := _table(text, origin, (loosely(required),), _DELIMITERS)) is None:
        raise InputError(
            f"{origin} has no column headed {required}. Keep the header, and save as CSV."
        )
    header, rows = table
    columns = [_column(header, (loosely(name),)) for name in (required, *optional)]
    return [[_cell(row, column) for column in columns] for row in rows]


def _table(text: str, origin: Path, headings: tuple[str, ...], delimiters: str) -> _Table | None:
    """The first row that has one of `headings` and the rows below it, or None."""
    for delimiter in delimiters:
        top = itertools.islice(_rows(text, delimiter, origin, check=False), _ROWS_ABOVE_HEADER)
        for index, header in enumerate(top):
            if not _has_no_image_path(header):
                break
            if _column(header, headings) is not None:
                return header, list(_rows(text, delimiter, origin))[index + 1 :]
    return None


def _rows(text: str, delimiter: str, origin: Path, check: bool = True) -> Iterator[list[str]]:
    """Yields the rows that are not empty. `check` is for when the delimiter is known."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    line, start = 1, 0
    try:
        for row in reader:
            if check and reader.line_num > line:
                _check_multiline_row(text[start : stream.tell()], delimiter)
            line, start = reader.line_num + 1, stream.tell()
            if any(cells := [cell.strip() for cell in row]):
                yield cells
    except csv.Error as error:
        raise InputError(
            f'{origin}, line {line}: a quote (") is probably not closed: {error}. Close or remove '
            "the quote."
        ) from error


def _check_multiline_row(text: str, delimiter: str) -> None:
    """A note may span lines, but a stray quote makes one cell of the rows below it."""
    lines = text.splitlines(keepends=True)
    row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    for line in (line for cell in row for line in cell.splitlines()[1:]):
        cells = [cell.strip() for cell in line.split(delimiter)]
        # A table of two columns has no notes.
        if len(cells) > 1 and (len(row) <= 2 or any(map(_is_image_path, cells))):
            raise csv.Error("the rows below it are inside the quote")


def _json_table(text: str, origin: Path) -> _Table:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                records.append({key: _json_cell(value) for key, value in json.loads(line).items()})
        except (ValueError, AttributeError) as error:
            raise InputError(
                f"{origin}, line {number}: not a JSON object. Write each line like "
                '{"file_name": "a.jpg", "label": "mug"}.'
            ) from error
    header = list(dict.fromkeys(key for record in records for key in record))
    return header, [[record.get(key, "") for key in header] for record in records]


def _json_cell(value: object) -> str:
    if isinstance(value, list):
        return _SEVERAL_LABELS if len(value) > 1 else "".join(map(str, value))
    return "" if value is None else str(value)


def _rows_from_first_image(text: str, origin: Path) -> list[list[str]]:
    """The rows from the first image path on, or none if no delimiter splits that row."""
    for delimiter in _DELIMITERS:
        rows = itertools.dropwhile(_has_no_image_path, _rows(text, delimiter, origin, check=False))
        if len(next(rows, [])) > 1:
            return list(itertools.dropwhile(_has_no_image_path, _rows(text, delimiter, origin)))
    return []


def _paths_and_labels(
    header: list[str], rows: list[list[str]], origin: Path
) -> list[tuple[str, str]]:
    if (path := _column(header, _PATH_COLUMNS + _ID_COLUMNS)) is None:
        raise InputError(f"{origin} names no images. Give each line a `file_name`.")
    rows = [row for row in rows if _cell(row, path)]
    labels = _labels(header, rows, path, origin)
    pairs = [(_cell(row, path), label) for row, label in zip(rows, labels, strict=True)]
    if several := [name for name, label in pairs if label == _SEVERAL_LABELS]:
        logger.warning(
            f"{origin} gives several labels to {some_of(several, 3)}. An image can have only one "
            "class, so these are read as unlabelled."
        )
    return [(name, "" if label == _SEVERAL_LABELS else label) for name, label in pairs]


def _labels(header: list[str], rows: list[list[str]], path: int, origin: Path) -> list[str]:
    label = _column(header, _LABEL_COLUMNS)
    others = [index for index, cell in enumerate(header) if cell and index != path]
    # One of Roboflow's classes may be called `label` or `target`.
    may_be_one_hot = len(others) > 1 and (label is None or origin.name == ROBOFLOW_TABLE)
    if may_be_one_hot and all(_cell(row, index) in _BITS for row in rows for index in others):
        classes = [index for index in others if header[index] != "Unlabeled"]
        marked = ([header[i] for i in classes if _BITS[_cell(row, i)]] for row in rows)
        return [_SEVERAL_LABELS if len(names) > 1 else "".join(names) for names in marked]
    if label is None and len(others) == 1 and loosely(header[path]) in _ID_COLUMNS:
        # Kaggle names the label after the task, as in `id,breed`.
        label = others[0]
    if label is None and others:
        logger.warning(
            f"{origin} is read as unlabelled. If one of its columns "
            f"({some_of(header[i] for i in others)}) holds the classes, rename it to `label`. "
            "If each is a class, they must hold only 0 and 1."
        )
    return [_cell(row, label) for row in rows]


def _has_no_image_path(row: list[str]) -> bool:
    return not any(map(_is_image_path, row))


def _is_image_path(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    spelled = [loosely(cell.lstrip("#")) for cell in header]
    return next((spelled.index(name) for name in names if name in spelled), None)


def _cell(row: list[str], column: int | None) -> str:
    cell = row[column] if column is not None and column < len(row) else ""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
