"""Deciding which names mean the same class, within a listing and between two."""

import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tfuda.data.readers.listing import Listing, composed, loosely
from tfuda.errors import some_of

logger = logging.getLogger(__name__)

UNLABELLED = -1

# CVAT's and Roboflow's folders for images that nobody has labelled, spelled as `loosely` does.
_NO_LABEL = ("nolabel", "unlabeled", "unlabelled", "untagged", "unassigned")
# How data frames, databases and spreadsheets write a missing value.
_MISSING = ("nan", "NaN", "NA", "<NA>", "N/A", "n/a", "null", "NULL", "#N/A", "#REF!", "#VALUE!")


def number_labels(listing: Listing, numbers: dict[str, int]) -> np.ndarray:
    return np.array([numbers.get(label or "", UNLABELLED) for label in listing.labels], "int32")


def without_placeholders(listing: Listing, missing: Collection[str] = _MISSING) -> Listing:
    """Takes the labels that stand for no label away."""
    names = listing.class_names
    found = {name for name in names if loosely(name) in _NO_LABEL}
    # Beside `crooked_label`, `no_label` is a kind of defect.
    if any("label" in name.lower() for name in names if name not in found):
        found.clear()
    if found := found.union(name for name in names if name in missing):
        logger.warning(
            f"In {listing.origin}, {some_of(map(repr, sorted(found)))} is read as no label. If it "
            "is a class, rename it."
        )
    labels = [None if label in found else label for label in listing.labels]
    return dataclasses.replace(listing, labels=labels)


def merge_spellings(listing: Listing) -> Listing:
    """Gives labels such as `Mug` and `mug` their most common spelling."""
    groups = defaultdict(list)
    counts = Counter(filter(None, listing.labels))
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        # `A` and `a` are two classes in a data set of letters.
        groups[loosely(name) if len(name) > 1 else name].append(name)
    merged: dict[str | None, str] = {}
    for names in (names for names in groups.values() if len(names) > 1):
        found = f"{listing.origin} has the labels {some_of(map(repr, names))}"
        if listing.ids or _are_sibling_folders(listing, names):
            logger.warning(f"{found}. Each has its own folder or number, so they stay apart.")
        else:
            logger.warning(f"{found}. They are read as one class; rename one if they are not.")
            merged |= dict.fromkeys(names, names[0])
    return dataclasses.replace(listing, labels=[merged.get(name, name) for name in listing.labels])


def _are_sibling_folders(listing: Listing, names: list[str]) -> bool:
    """True for `train/Mug` and `train/mug`, and false for `train/Mug` and `val/mug`."""
    siblings = defaultdict(set)
    for path, label in zip(listing.paths, listing.labels, strict=True):
        if label in names:
            parts = Path(composed(path)).parts
            if label not in parts:
                return False
            siblings[parts[: parts.index(label)]].add(label)
    return any(len(labels) > 1 for labels in siblings.values())


def match_classes(
    source: Listing, class_names: list[str], target: Listing
) -> tuple[np.ndarray, list[str]]:
    """Returns each target image's index into `class_names`, and the classes that have none."""
    matches = match_names(class_names, target.class_names)
    if _names_are_only_numbers(source) != _names_are_only_numbers(target) or not matches:
        matches = _by_id(class_names, source, target) or matches
    else:
        _warn_of_different_numbers(source, target, matches)
    unknown = [name for name in target.class_names if name not in matches]
    if unknown and not matches:
        logger.warning(
            f"None of the target's folders or labels ({some_of(unknown)}) names a class of the "
            f"source ({some_of(class_names)}), so the target is treated as unlabelled."
        )
    elif unknown:
        logger.warning(
            f"The target has classes that are unknown to the source: {some_of(unknown, 20)}. "
            "Without --open_set, or --new_classes for a --model, their images are given known "
            "classes, and are not scored."
        )
    positions = {name: index for index, name in enumerate(class_names)}
    numbers = {name: positions[match] for name, match in matches.items()}
    return number_labels(target, numbers), unknown


def _names_are_only_numbers(listing: Listing) -> bool:
    return all(name == str(number) for name, number in listing.ids.items())


def match_names(source_names: list[str], target_names: list[str]) -> dict[str, str]:
    """The source's name for each of `target_names` that has one, however it is spelled."""

    def key(name: str) -> str:
        # Spreadsheets strip the zeros from 007.
        return str(int(name)) if name.isdecimal() else loosely(name)

    spellings = Counter(map(key, source_names))
    loose = {key(name): name for name in source_names if spellings[key(name)] == 1}
    exact = set(source_names)
    matches = {name: name if name in exact else loose.get(key(name)) for name in target_names}
    return {name: match for name, match in matches.items() if match is not None}


def _by_id(class_names: list[str], source: Listing, target: Listing) -> dict[str, str]:
    """Matches by class number, for two lists that share no names."""
    names = {source.ids[name]: name for name in class_names if name in source.ids}
    return {name: names[number] for name, number in target.ids.items() if number in names}


def _warn_of_different_numbers(source: Listing, target: Listing, matches: dict[str, str]) -> None:
    for name, match in matches.items():
        if name in target.ids and match in source.ids and target.ids[name] != source.ids[match]:
            logger.warning(
                f"The two lists number their classes differently: '{match}' is {source.ids[match]} "
                f"in {source.origin} but {target.ids[name]} in {target.origin}. The numbers are "
                "ignored, and classes are matched by their folders' names."
            )
            return
