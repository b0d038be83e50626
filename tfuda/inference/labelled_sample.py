"""The labels by which a model is measured, and whether they stand for all the images."""

from pathlib import Path

import numpy as np

from tfuda.data.readers.answers import read_answers
from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Listing
from tfuda.evaluation import reliability
from tfuda.inference.opened_run import OpenedRun
from tfuda.report.mistakes import Predictions
from tfuda.run.class_order import is_indexed
from tfuda.run.reference import ADAPTED, NEW
from tfuda.run.target_classes import UNKNOWN


def read_labels(
    table: str | None, listing: Listing, indices: np.ndarray, names: list[str]
) -> np.ndarray:
    """Class numbers, or -1. An image of no class has a number that only an open set predicts."""
    answers: dict[int, str | None] = {}
    if table:
        paths = [listing.paths[index] for index in indices]
        answers = read_answers(Path(table).expanduser(), paths, names)
    elif matches := _matches(listing, names):
        folders = (listing.labels[index] for index in indices)
        answers = {position: matches.get(name) for position, name in enumerate(folders) if name}
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    numbers[None] = numbers.get(UNKNOWN, len(names))
    labels = np.full(len(indices), -1)
    labels[list(answers)] = [numbers[name] for name in answers.values()]
    return labels


def folders_of_no_class(listing: Listing, names: list[str]) -> list[str]:
    """Empty where no folder names a class: such folders are cameras or days, and no labels."""
    matches = _matches(listing, names)
    return [name for name in listing.class_names if name not in matches] if matches else []


def why_no_sample(
    table: str | None, run: OpenedRun, paths: list[str], p: Predictions, roles: np.ndarray
) -> str | None:
    """None if the labels stand for all the images."""
    is_labelled = p.labels >= 0
    if not is_labelled.any() or reliability.covers_all(is_labelled[roles <= ADAPTED]):
        return None
    if not table:
        return "partly_sorted"
    forms = (run.folder.to_label.stem, run.folder.spot_check.stem)
    spot_check = {image["path"] for image in run.metrics.get("spot_check", ())}
    is_from_spot_check = all(paths[i] in spot_check for i in np.flatnonzero(is_labelled))
    for rows in (roles == NEW, roles == ADAPTED):
        is_top_of_draw = is_labelled[rows][: is_labelled[rows].sum()].all()
        if is_top_of_draw:
            continue
        if is_from_spot_check or Path(table).stem.startswith(forms):
            return "chosen_by_the_run"
        if not reliability.is_random_sample(is_labelled[rows], p.classes[rows], p.confidence[rows]):
            return "unlike_the_rest"
    return None


def _matches(listing: Listing, names: list[str]) -> dict[str, str]:
    """Labels that came as numbers, and name no class, are the outputs' numbers."""
    by_number = {str(n): name for n, name in enumerate(names)} if is_indexed(listing) else {}
    return match_names(names, listing.class_names) or by_number
