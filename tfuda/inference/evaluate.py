"""How a finished run does on new images: with a few labels, or with none."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from tfuda.data.near_copies import near_copy_groups
from tfuda.data.readers.answers import ANSWERS_HEADER
from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.locate import IN_MEMORY
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.evaluation import reliability
from tfuda.evaluation.calibration import FEWEST_TO_CALIBRATE, platt_scaling
from tfuda.evaluation.drift import FEWEST_IMAGES, drifted
from tfuda.evaluation.gate import gate
from tfuda.evaluation.measurement import Figures, harm_by_class, measure, unknown_figures
from tfuda.fitting.outcomes import Outcome
from tfuda.inference.evaluation_request import DRAWN_IMAGES, JSON_MARK, Request
from tfuda.inference.labelled_sample import folders_of_no_class, read_labels, why_no_sample
from tfuda.inference.opened_file import OpenedFile
from tfuda.inference.opened_run import OpenedModel, OpenedRun, location_of, new_images
from tfuda.report.album import SHEET_SIZE, Album, short_paths
from tfuda.report.evaluation_lines import evaluation_lines, names_apart
from tfuda.report.evaluation_page import Places, write_evaluation
from tfuda.report.mistakes import Predictions, shown_positions
from tfuda.run.folder import write_json
from tfuda.run.given_model import run_of
from tfuda.run.identity import images_digest
from tfuda.run.reference import (
    ADAPTED,
    NEW,
    ROLES,
    SOURCE,
    describe_images,
    drift_sample,
    read_reference,
)
from tfuda.run.reporting import read_album
from tfuda.run.tables import write_predictions, write_table


class Evaluation(NamedTuple):
    """The `lines` and the page are made from the `figures` alone."""

    figures: Figures
    lines: list[str]

    @property
    def has_drifted(self) -> bool:
        return bool(self.figures["drift"].get("differences"))


class _RunOnImages:
    """What one run makes of the images. Each array has an entry for each readable image."""

    def __init__(self, run: OpenedRun, listing: Listing, cache: Cache, skip: bool) -> None:
        self.run, self.metrics = run, run.metrics
        self.reference = read_reference(run.folder.reference, run.folder.repair)
        self.images = run.load(listing, cache, skip)
        self.paths = [listing.paths[index] for index in self.images.indices]

    @functools.cached_property
    def outcome(self) -> Outcome:
        has_features = self.reference is not None and "features" in self.reference.descriptions
        return self.run.classify(self.images, has_features)

    @property
    def knows_its_images(self) -> bool:
        return self.reference is not None and "adapted" in self.reference.digests

    def roles(self) -> np.ndarray:
        """An index into `ROLES` for each image."""
        roles = np.full(len(self.images), NEW)
        if self.reference:
            roles = self.reference.roles_of(self.images)
        if self.knows_its_images:
            return roles
        # The releases stored only where their images were, and one hash of the whole target.
        if images_digest(self.images) == self.metrics["fingerprints"].get("target's images"):
            roles = roles.clip(ADAPTED)
        for role, flag in ((ADAPTED, "target"), (SOURCE, "source")):
            for place in self.metrics["settings"].get(flag, "").splitlines():
                is_there = [Path(p.rsplit("#")[0]).is_relative_to(place) for p in self.paths]
                roles[is_there] = roles[is_there].clip(role)
        return roles


def evaluate(request: Request, model: keras.Model | None = None) -> Evaluation:
    """`model` stands in for the file that `request.against` names."""
    run, location = OpenedRun(request.run), location_of(request.images, request.data_dir)
    place = location if isinstance(location, str) else f"{IN_MEMORY}images"
    request.check(run.folder, place)
    floors, rival = request.floors(run.class_names), _open_rival(request, run, model)
    names = _all_classes(run, rival)
    with new_images(location, request.data_dir) as (listing, cache):
        own = _RunOnImages(run, listing, cache, request.skip_bad_images)
        labels = read_labels(request.labels, listing, own.images.indices, names)
        groups, roles = near_copy_groups(own.images, own.paths), own.roles()
        rival_classes, are_roles_known = None, own.knows_its_images
        if isinstance(rival, OpenedRun):
            other = _RunOnImages(rival, listing, cache, request.skip_bad_images)
            order = _same_order(other.images, own.images)
            rival_classes = other.outcome.classes[order]
            roles = np.maximum(roles, other.roles()[order])
            are_roles_known &= other.knows_its_images
        elif rival:
            images = rival.load(listing, cache, request.skip_bad_images)
            images = images.where(_same_order(images, own.images))
            likeliest = np.where(labels >= 0, labels, own.outcome.classes)
            rival.settle(images, [[*names, ""][number] for number in likeliest])
            rival_classes = rival.classify(images).classes
        if rival:
            matches = match_names(names, rival.class_names).values()
            rival_classes = np.array([*map(names.index, matches)])[rival_classes]
        against = Path(rival.name).resolve() if rival else None
        places = Places(run.folder.path.resolve(), against, place, request.data_dir)
        run_name, rival_name = names_apart(places.run, places.against)
        p = Predictions(
            [*names, "none of the classes"] if labels.max() == len(names) else names,
            own.outcome.classes,
            own.outcome.confidence,
            np.where(roles <= ADAPTED, labels, -1),
            rival_classes,
            rival_name or "",
            len(run.class_names) - 1 if own.metrics["settings"].get("open_set") else None,
            groups,
        )
        figures, confidence = _measure(request, own, p, groups, roles, len(names))
        figures |= {
            "run": run_name,
            "against": rival_name,
            "images": {role: int(np.sum(roles == n)) for n, role in enumerate(ROLES)},
            "roles_are_known": are_roles_known,
            "folders_of_no_class": [] if request.labels else folders_of_no_class(listing, names),
            "calibration": own.metrics.get("calibration"),
            "drift": _drift(own, groups),
            "gate": gate(figures["new"], figures["per_class"], floors) if floors else None,
        }
        # The images are in the order of their hashes, so each role's first are a random sample.
        drawn = np.concatenate([np.flatnonzero(roles == role) for role in (NEW, ADAPTED)])
        lines = evaluation_lines(figures)
        if request.report:
            path, earlier = Path(request.report).expanduser(), read_album(run.folder) or Album()
            album = _album(listing, own, p, drawn, earlier)
            write_evaluation(path, figures, places, p, run.class_names, album, earlier)
            lines.append(f"Report: {path}")
    if request.output:
        outcome = dataclasses.replace(own.outcome, confidence=confidence)
        write_predictions(Path(request.output).expanduser(), own.paths, run.class_names, outcome)
    if request.draw:
        rows = [(own.paths[position], "") for position in drawn[:DRAWN_IMAGES]]
        write_table(Path(request.draw).expanduser(), ANSWERS_HEADER, rows)
    if request.json:
        write_json(Path(request.json).expanduser(), JSON_MARK | figures)
    return Evaluation(figures, lines)


def _open_rival(
    request: Request, run: OpenedRun, model: keras.Model | None
) -> OpenedRun | OpenedFile | None:
    if not request.against:
        return None
    name = os.path.expanduser(request.against)
    if not request.is_against_a_file:
        return OpenedRun(name)
    if model is None and (folder := run_of(name)):
        return OpenedRun(str(folder.path))
    form = request.pixel_range, request.channel_order
    return OpenedFile(name, run, *form, request.class_names, model)


def _same_order(images: Images, like: Images) -> np.ndarray:
    """Each model orders the images by its own size's pixels."""
    return np.argsort(images.indices)[np.argsort(np.argsort(like.indices))]


def _measure(
    request: Request,
    own: _RunOnImages,
    p: Predictions,
    groups: np.ndarray,
    roles: np.ndarray,
    class_count: int,
) -> tuple[Figures, np.ndarray]:
    """Returns the figures, and each image's confidence, calibrated where the labels allow it."""
    problem = why_no_sample(request.labels, own.run, own.paths, p, roles)
    new, adapted = (np.where(roles == role, p.labels, -1) for role in (NEW, ADAPTED))
    is_right, has_class = p.classes == p.labels, p.labels != p.unknown_class
    figures: Figures = {
        "labels": int(np.sum(p.labels >= 0)),
        "right": int(is_right.sum()),
        "label_problem": problem,
        "disagreement": None if p.other is None else float(np.mean(p.classes != p.other)),
        **dict.fromkeys(("accuracy", "gain", "new", "adapted", "harm", "unknown", "threshold")),
        "confidence": None,
        "per_class": {},
    }
    if problem or not figures["labels"]:
        return figures, p.confidence
    figures["new"] = measure(p.classes, p.other, new, groups)
    figures["adapted"] = measure(p.classes, p.other, adapted, groups)
    known = np.where(has_class, p.labels, -1)
    figures["harm"] = harm_by_class(p.class_names[:class_count], p.classes, p.other, known)
    if p.unknown_class is not None:
        figures["unknown"] = unknown_figures(p.unknown_class, p.classes, p.other, p.labels)
    if not figures["new"]:
        return figures, p.confidence

    figures |= {name: figures["new"].get(name) for name in ("accuracy", "gain")}
    figures["per_class"] = {
        name: measure(p.classes, p.other, np.where(new == number, new, -1), groups)
        for number, name in enumerate(p.class_names[:class_count])
        if number in new
    }
    sample, served = (p.confidence[new >= 0], is_right[new >= 0]), p.confidence[roles == NEW]
    threshold = reliability.threshold_for(request.wanted_precision, *sample, groups[new >= 0])
    figures["threshold"] = {
        "precision": request.wanted_precision,
        "confidence": threshold,
        "share_below": None if threshold is None else float(np.mean(served < threshold)),
    }
    if figures["new"]["groups"] < FEWEST_TO_CALIBRATE:
        return figures, p.confidence
    calibrated = platt_scaling(*sample)(p.confidence)
    figures["confidence"] = {
        "served": float(served.mean()),
        "calibrated": float(calibrated[roles == NEW].mean()),
    }
    return figures, calibrated


def _drift(own: _RunOnImages, groups: np.ndarray) -> Figures:
    if own.reference is None:
        return {"untested": f"the run has no reference.npz. {own.run.folder.repair}"}
    before, sample = own.reference.descriptions, drift_sample(groups)
    if min(len(sample), len(before["appearance"])) < FEWEST_IMAGES:
        return {"untested": f"it takes {FEWEST_IMAGES} distinct images, old and new."}
    features = own.outcome.features[sample] if "features" in before else None
    return {"differences": drifted(before, describe_images(own.images, sample, features))}


def _album(
    listing: Listing, own: _RunOnImages, p: Predictions, drawn: np.ndarray, earlier: Album
) -> Album:
    sample = drawn[:SHEET_SIZE]
    is_labelled = reliability.covers_all(p.labels[sample] >= 0)
    album = Album.of_target(
        lambda position: listing.content(own.images.indices[position]),
        short_paths(own.paths),
        {} if is_labelled else {"sample": sample},
        shown_positions(p, [] if is_labelled else sample),
    )
    return dataclasses.replace(album, examples=earlier.examples)


def _all_classes(run: OpenedRun, rival: OpenedModel | None) -> list[str]:
    """The run's own come first."""
    names, others = run.class_names, rival.class_names if rival else []
    matches = match_names(names, others)
    if rival and not matches:
        raise InputError(f"--against={rival.name} has none of the run's classes.")
    return [*names, *(name for name in others if name not in matches)]
