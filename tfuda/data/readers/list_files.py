"""List files: `path label` on each line, or a table with a header."""

import dataclasses
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfuda.data.readers.listing import Listing, check_image_count, composed
from tfuda.data.readers.manifests import manifest_rows
from tfuda.data.readers.relocate import relocate
from tfuda.data.store.decode import IMAGE_SUFFIXES
from tfuda.errors import InputError
from tfuda.files import read_text

logger = logging.getLogger(__name__)

MAX_LIST_BYTES = 500_000_000

_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
_SEPARATOR = r"[\s,;]{1,99}"
# In order of preference: quoted; a path alone; a path that ends like an image's; any path.
_LINE_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf'"(.+?)"(?:{_SEPARATOR}(.*))?',
        rf"(.+{_SUFFIX})[,;]?()",
        rf"(.+{_SUFFIX}){_SEPARATOR}(.+)",
        rf"(.+?){_SEPARATOR}(-?\d+)",
        r"(.+)()",
    )
]
_UNLABELLED = ("", "-1")


def read_list_file(path: Path, data_dir: Path | None) -> Listing:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_LIST_BYTES // 10**6} MB for a list.")
    text = read_text(path)
    if "\0" in text:
        raise InputError(
            f"{path} is not a text file. Pass a folder, an .npz, or a list saved as text or CSV."
        )
    check_image_count(max(text.count("\n"), text.count("\r")) - 1, path)
    rows = manifest_rows(text, path)
    if rows is None:
        rows = list(_plain_rows(text))
    written = [name.replace("\\", "/") for name, _ in rows]
    labels = [_clean_label(label) for _, label in rows]
    roots = [root for root in (data_dir, path.parent) if root is not None]
    listing = Listing(str(path), relocate(written, roots, path), labels)
    _warn_of_conflicts(listing)
    return _name_numbered_classes(listing, written)


def _plain_rows(text: str) -> Iterator[tuple[str, str]]:
    for line in map(str.strip, text.splitlines()):
        is_comment = line.startswith("#") and not re.match(rf"#\S*{_SUFFIX}\b", line, re.IGNORECASE)
        if line and not is_comment:
            match = next(filter(None, (form.fullmatch(line) for form in _LINE_FORMS)))
            yield match[1], (match[2] or "").strip('"')


def _clean_label(label: str) -> str | None:
    # Data frames write whole numbers as 3.0 once a column has a gap.
    label = re.sub(r"^(-?\d+)[.,]0+$", r"\1", composed(label.strip()))
    return None if label in _UNLABELLED else label


def _warn_of_conflicts(listing: Listing) -> None:
    first: dict[str, str | None] = {}
    pairs = zip(listing.paths, listing.labels, strict=True)
    conflicts = {path for path, label in pairs if first.setdefault(path, label) != label}
    if conflicts:
        logger.warning(
            f"{listing.origin} lists {len(conflicts)} images more than once with different labels, "
            f"such as {min(conflicts)}. Keep one line for each image."
        )


def _name_numbered_classes(listing: Listing, written: Sequence[str]) -> Listing:
    """Calls each numbered class by its folder, since two lists need not agree on the numbers."""
    numbers = listing.class_names
    if not numbers or not all(number.isdecimal() for number in numbers):
        return listing
    counts = Counter(
        (label, path.rpartition("/")[0])
        for label, path in zip(listing.labels, written, strict=True)
        if label is not None
    )
    names = _folder_names(counts) or {number: str(int(number)) for number in numbers}
    return dataclasses.replace(
        listing,
        labels=[None if label is None else names[label] for label in listing.labels],
        ids={name: int(number) for number, name in names.items()},
    )


def _folder_names(counts: Counter[tuple[str, str]]) -> dict[str, str] | None:
    """Finds a level of the paths at which each number has a folder of its own."""
    split = [(number, folder.split("/"), count) for (number, folder), count in counts.items()]
    depth = min(len(parts) for _, parts, _ in split)
    for level in (-1, *range(depth), *range(-2, -depth - 1, -1)):
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for number, parts, count in split:
            votes[number][composed(parts[level])] += count
        names = {number: folders.most_common(1)[0][0] for number, folders in votes.items()}
        agreeing = sum(votes[number][name] for number, name in names.items())
        distinct = set(names.values()) - {"", ".", ".."}
        # A few images may have been relabelled without being moved.
        if len(distinct) == len(names) and agreeing >= 0.9 * counts.total():
            return names
    return None
