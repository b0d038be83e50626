"""Finding a list's images again, when it was written on another machine."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tfuda.data.readers.folders import walk
from tfuda.data.readers.listing import composed, loosely
from tfuda.errors import InputError, some_of

logger = logging.getLogger(__name__)

Parts = tuple[str, ...]


def relocate(written: Sequence[str], roots: Sequence[Path], origin: Path) -> list[str]:
    """Gives each written path's file: as it stands, under a root, or by its longest tail.

    A file that is not found keeps a path that does not exist, to be reported with the broken ones.
    """
    names_by_folder: dict[str, list[str]] = defaultdict(list)
    for path in written:
        folder, name = os.path.split(path)
        names_by_folder[folder].append(name)

    # The list's own folder comes first: a relative path is most likely meant from there.
    found = {
        folder: place
        for folder, names in names_by_folder.items()
        if (place := _as_written(folder, names, roots[::-1]))
    }
    lost = {folder: names for folder, names in names_by_folder.items() if folder not in found}
    if lost:
        found |= _find_by_tails(lost, roots, origin, has_anchor=bool(found))
    if written and not found:
        raise InputError(
            f"None of the images that {origin} lists, such as {written[0]}, is under "
            f"{' or '.join(dict.fromkeys(map(str, roots)))}. Pass their folder as --data_dir."
        )
    spellings = _Spellings()
    return [
        spellings.path(found.get(folder) or os.path.join(roots[0], folder), name)
        for folder, name in map(os.path.split, written)
    ]


def _as_written(folder: str, names: list[str], roots: Sequence[Path]) -> str | None:
    for root in roots:
        place = os.path.abspath(os.path.join(root, os.path.expanduser(folder)))
        if any(os.path.isfile(os.path.join(place, name)) for name in names):
            return place
    return None


def _find_by_tails(
    lost: dict[str, list[str]], roots: Sequence[Path], origin: Path, has_anchor: bool
) -> dict[str, str]:
    places_by_name: dict[str, list[Path]] = defaultdict(list)
    for root in roots:
        wanted = {_file_key(name) for names in lost.values() for name in names}
        for place, names in walk(root):
            for key in wanted.intersection(map(_file_key, names)):
                places_by_name[key].append(place)
        if places_by_name:
            break
    index = _TailIndex(places_by_name)
    matches = {folder: index.longest(_parts(folder), names) for folder, names in lost.items()}

    # Where other folders of the list match by a longer way, a short match is a stranger: say
    # amazon's `images/mug`, when webcam's is missing.
    moved_roots = {_parts(f)[: len(_parts(f)) - n] for f, (n, places) in matches.items() if places}
    found = {}
    for folder, (length, places) in matches.items():
        prefix = _parts(folder)[: len(_parts(folder)) - length]
        is_stranger = any(prefix[:end] in moved_roots for end in range(len(prefix)))
        if not places or is_stranger or (has_anchor and prefix):
            continue
        if len(places) > 1:
            raise InputError(
                f"{origin} lists {os.path.join(folder, lost[folder][0])}, which could be in "
                f"{some_of(places, 3)}. Pass a --data_dir that holds only the right one, or move "
                "the list into its domain's folder."
            )
        found[folder] = str(places[0])
    if found:
        logger.info(f"Found the images of {origin.name} in {os.path.commonpath([*found.values()])}")
    return found


class _TailIndex:
    """The folders that hold any wanted file, by every tail of their paths."""

    def __init__(self, places_by_name: dict[str, list[Path]]) -> None:
        self.places_by_name = {name: set(places) for name, places in places_by_name.items()}
        self.places_by_tail: dict[Parts, set[Path]] = defaultdict(set)
        for place in set().union(*self.places_by_name.values()):
            parts = _parts(place.as_posix())
            for start in range(len(parts) + 1):
                self.places_by_tail[parts[start:]].add(place)

    def longest(self, parts: Parts, names: list[str]) -> tuple[int, list[Path]]:
        """The length of the longest matching tail, and the folders that have it."""
        holders = [self.places_by_name.get(_file_key(name), set()) for name in names]
        for start in range(len(parts) + 1):
            candidates = self.places_by_tail.get(parts[start:], set())
            if places := set().union(*(candidates & holder for holder in holders)):
                # Two links to one folder are no ambiguity.
                return len(parts) - start, list({p.resolve(): p for p in sorted(places)}.values())
        return 0, []


class _Spellings:
    """Finds a file whose name differs from the written one in case or in how accents are stored."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, str]] = {}

    def path(self, folder: str, name: str) -> str:
        path = os.path.join(folder, name)
        if os.path.lexists(path) or not os.path.isdir(folder):
            return path
        if folder not in self._names:
            self._names[folder] = {_file_key(real): real for real in os.listdir(folder)}
        return os.path.join(folder, self._names[folder].get(_file_key(name), name))


def _file_key(name: str) -> str:
    return composed(name).casefold()


def _parts(folder: str) -> Parts:
    return tuple(loosely(part) for part in folder.split("/") if part not in ("", "."))
