"""CSV and TSV manifests, as spreadsheets save them, and text that is safe to write into one."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfuda.data.readers.listing import loosely
from tfuda.data.store.decode import IMAGE_SUFFIXES
from tfuda.errors import InputError, some_of

logger = logging.getLogger(__name__)

# In order of preference, spelled as `loosely` does.
_PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename"),
    *("image", "img", "photo", "picture"),
)
_LABEL_COLUMNS = (
    *("classname", "labelname", "categoryname", "label", "class", "category", "labels"),
    *("classid", "labelid", "target"),
)
_DELIMITERS = ",;\t|"
# A title, a date or Excel's `sep=;` may stand above the header.
_ROWS_ABOVE_HEADER = 20
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def as_spreadsheet_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def manifest_rows(text: str, origin: Path) -> list[tuple[str, str]] | None:
    """The `(path, label)` of each row, or None where `text` is a plain list and not a table."""
    is_table = origin.suffix.lower() in (".csv", ".tsv")
    try:
        for delimiter in _DELIMITERS + ("" if is_table else " "):
            rows = _rows(text, delimiter)
            for header in itertools.islice(rows, _ROWS_ABOVE_HEADER):
                if any(map(_is_image_path, header)):
                    break
                if (path := _column(header, _PATH_COLUMNS)) is None:
                    continue
                if delimiter == " ":
                    # Paths may hold spaces, so a plain list cannot be split like a table.
                    raise InputError(
                        f"{origin} starts with a header but is separated by spaces. Remove the "
                        "header, or separate the columns by commas or tabs."
                    )
                label = _label_column(header, path, origin)
                return [(_cell(row, path), _cell(row, label)) for row in rows if _cell(row, path)]
        return _rows_without_known_header(text, origin) if is_table else None
    except csv.Error as error:
        raise InputError(f"{origin} is not a readable table: {error}.") from error


def named_columns(
    text: str, origin: Path, required: str, optional: Sequence[str]
) -> list[list[str]]:
    """Each row's cells under these headings, wherever they stand. An absent column is empty."""
    try:
        for delimiter in _DELIMITERS:
            rows = _rows(text, delimiter)
            for header in itertools.islice(rows, _ROWS_ABOVE_HEADER):
                columns = [_column(header, (loosely(name),)) for name in (required, *optional)]
                if columns[0] is not None:
                    return [[_cell(row, column) for column in columns] for row in rows]
    except csv.Error as error:
        raise InputError(f"{origin} is not a readable table: {error}.") from error
    raise InputError(f"{origin} has no column headed {required}. Keep the header, and save as CSV.")


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ([cell.strip() for cell in row] for row in reader)
    return (row for row in rows if any(row))


def _rows_without_known_header(text: str, origin: Path) -> list[tuple[str, str]] | None:
    """Two columns need no names: the one with image paths is known by its contents."""
    for delimiter in _DELIMITERS:
        rows = list(itertools.dropwhile(_has_no_image_path, _rows(text, delimiter)))
        if not rows or len(rows[0]) == 1:
            continue
        if any(any(row[2:]) for row in rows):
            raise InputError(
                f"{origin} has several columns, and none is headed `path`. Give it a header row "
                "that names a `path` and a `label` column."
            )
        path = 0 if _is_image_path(rows[0][0]) else 1
        return [(_cell(row, path), _cell(row, 1 - path)) for row in rows if _cell(row, path)]
    return None


def _has_no_image_path(row: list[str]) -> bool:
    return not any(map(_is_image_path, row))


def _is_image_path(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    spelled = [loosely(cell.lstrip("#")) for cell in header]
    return next((spelled.index(name) for name in names if name in spelled), None)


def _label_column(header: list[str], path: int, origin: Path) -> int | None:
    label = _column(header, _LABEL_COLUMNS)
    others = [cell for index, cell in enumerate(header) if cell and index != path]
    if label is None and others:
        logger.warning(
            f"{origin} is read as unlabelled. If one of its columns ({some_of(others)}) holds the "
            "classes, rename it to `label`."
        )
    return label


def _cell(row: list[str], column: int | None) -> str:
    cell = row[column] if column is not None and column < len(row) else ""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
