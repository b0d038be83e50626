"""How a finished run does on new images: with a few labels, or with none."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfuda.data.readers.answers import ANSWERS_HEADER, read_answers
from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.locate import locate
from tfuda.data.store.cache import Cache
from tfuda.declarations import declare
from tfuda.errors import InputError
from tfuda.evaluation import reliability
from tfuda.evaluation.drift import drifted
from tfuda.evaluation.gain import Gain, gain_of
from tfuda.files import check_writable
from tfuda.fitting.outcomes import Outcome
from tfuda.inference.opened_run import OpenedRun, new_images
from tfuda.inference.predict import check_output
from tfuda.report.album import SHEET_SIZE, Album, short_paths
from tfuda.report.evaluation_page import MARK, Findings, write_evaluation
from tfuda.report.mistakes import Predictions, shown_positions
from tfuda.run.reference import describe_images, read_reference
from tfuda.run.reporting import read_album
from tfuda.run.tables import write_predictions, write_table
from tfuda.run.target_classes import UNKNOWN

logger = logging.getLogger(__name__)

_DRAWN_IMAGES = 200
_FEWEST_FOR_DRIFT = 10
_DIFFERENCES = {
    "appearance": "colour, contrast or sharpness",
    "features": "the backbone's features",
}


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `tfuda evaluate`."""

    run: str = declare("The folder of a finished run.")
    images: str = declare("A folder, a list file, an .npz, or tfds:NAME[:SPLIT].")
    labels: str | None = declare(
        "A table of path,true_class for a random few of them. By default their own labels, if any."
    )
    against: str | None = declare("Another run's folder, to compare with.")
    wanted_precision: float = declare(
        "The share of the accepted predictions that must be right.", 0.9, above=0, below=1
    )
    draw: str | None = declare(
        f"A new CSV file for up to {_DRAWN_IMAGES} of the images in random order, to label."
    )
    output: str | None = declare("A CSV file for the predictions, calibrated if labels allow it.")
    report: str | None = declare("An HTML file for the findings, in which you can also label.")
    data_dir: str | None = declare("The folder that --images and a list's paths are relative to.")
    skip_bad_images: bool = declare("Go on without images that cannot be read.", False)


class Evaluation(NamedTuple):
    lines: list[str]
    has_drifted: bool


class _Seen:
    """What one run makes of the images. Each array has an entry for each readable image."""

    def __init__(self, run: OpenedRun, listing: Listing, cache: Cache, skip: bool) -> None:
        self.run = run
        self.reference = read_reference(run.folder.reference, run.folder.repair)
        self.images = run.load(listing, cache, skip)
        self.paths = [listing.paths[index] for index in self.images.indices]
        trained_on = self.reference.labelled if self.reference else self.images.digests[:0]
        self.was_trained_on = np.isin(self.images.digests, trained_on)

    def classify(self) -> Outcome:
        has_features = self.reference is not None and "features" in self.reference.descriptions
        return self.run.classify(self.images, has_features)


def evaluate(request: Request) -> Evaluation:
    run, location = OpenedRun(request.run), locate(request.images, request.data_dir)
    rival = OpenedRun(request.against) if request.against else None
    _check_files(request, run, location)
    names = _all_classes(run, rival)
    with new_images(location, request.data_dir) as (listing, cache):
        seen = _Seen(run, listing, cache, request.skip_bad_images)
        labels = _labels(request, listing, seen, names)
        is_scored, lines = ~seen.was_trained_on, []
        outcome = seen.classify()
        drift_line, has_drifted = _drift(seen, outcome)
        if rival:
            other = _Seen(rival, listing, cache, request.skip_bad_images)
            # Each run orders the images by its own size's pixels.
            order = np.argsort(other.images.indices)[np.argsort(np.argsort(seen.images.indices))]
            numbers = [names.index(name) for name in match_names(names, rival.class_names).values()]
            rival_classes = np.array(numbers)[other.classify().classes[order]]
            is_scored &= ~other.was_trained_on[order]
        if trained_on := int(np.sum(~is_scored & (labels >= 0))):
            lines.append(f"Left out {trained_on:,} labelled images that training was given.")
        labels = np.where(is_scored, labels, -1)
        shown = Predictions(
            names + ["none of the classes"] * bool(labels.max() == len(names)),
            outcome.classes,
            outcome.confidence,
            labels,
            rival_classes if rival else None,
            "The other run",
        )
        album = _album(listing, seen, shown, is_scored) if request.report else None

    confidence, is_right = outcome.confidence[labels >= 0], (outcome.classes == labels)[labels >= 0]
    if len(is_right):
        lines += _with_labels(outcome, confidence, is_right, request.wanted_precision)
    else:
        lines.append("Without labels the accuracy is unknown. --draw=FILE lists images to label.")
    if len(is_right) >= reliability.FEWEST_TO_CALIBRATE:
        calibrated = reliability.calibration(confidence, is_right)(outcome.confidence)
        lines.append(
            f"Mean confidence is {outcome.confidence.mean():.1%} as served, and "
            f"{calibrated.mean():.1%} when calibrated by the labels, as --output writes it."
        )
        outcome = dataclasses.replace(outcome, confidence=calibrated)
    else:
        lines.append(
            f"Confidence is not calibrated, which takes {reliability.FEWEST_TO_CALIBRATE} labels. "
            "It may be far above the accuracy."
        )
    gain = None
    if rival and is_scored.any():
        line, gain = _comparison(*(x[is_scored] for x in (outcome.classes, rival_classes, labels)))
        lines.append(line)
    lines.append(drift_line)
    _write_files(request, seen, outcome, is_scored)
    if request.report and album:
        own, against = run.folder.path.resolve(), rival.folder.path.resolve() if rival else None
        found = Findings(own, location, request.data_dir, against, lines, has_drifted, gain)
        earlier, path = read_album(run.folder) or Album(), Path(request.report).expanduser()
        album = dataclasses.replace(album, examples=earlier.examples)
        write_evaluation(path, found, shown, run.class_names, album, earlier)
        lines = [*lines, f"Report: {path}"]
    return Evaluation(lines, bool(has_drifted))


def _album(listing: Listing, seen: _Seen, shown: Predictions, is_scored: np.ndarray) -> Album:
    sample = np.flatnonzero(is_scored)[:SHEET_SIZE]
    return Album.of_target(
        lambda position: listing.content(seen.images.indices[position]),
        short_paths(seen.paths),
        {"sample": sample},
        shown_positions(shown, sample),
    )


def _check_files(request: Request, run: OpenedRun, location: str) -> None:
    if request.output:
        check_output(Path(request.output).expanduser(), run.folder, location)
    if request.draw and Path(request.draw).expanduser().exists():
        raise InputError(f"--draw={request.draw} exists, and may hold answers. Name a new file.")
    if request.report and (page := Path(request.report).expanduser()).exists():
        with page.open("rb") as file:
            if MARK not in file.read(1000):
                raise InputError(f"--report={page} is another file. Name a new one.")
    if request.report:
        check_writable("report", Path(request.report).expanduser().parent)
    chosen = (run.folder.to_label.stem, run.folder.spot_check.stem)
    if request.labels and Path(request.labels).stem.startswith(chosen):
        logger.warning(
            f"A run's {Path(request.labels).name} is no random sample, so these figures may be "
            "far off. --draw=FILE lists one."
        )


def _all_classes(run: OpenedRun, rival: OpenedRun | None) -> list[str]:
    """The run's own come first."""
    names, others = run.class_names, rival.class_names if rival else []
    matches = match_names(names, others)
    if rival and not matches:
        raise InputError(f"--against={rival.folder.path} has none of the run's classes.")
    return [*names, *(name for name in others if name not in matches)]


def _labels(request: Request, listing: Listing, seen: _Seen, names: list[str]) -> np.ndarray:
    """Class numbers, or -1. An image of no class has a number that only an open set predicts."""
    answers: dict[int, str | None] = {}
    if request.labels:
        answers = read_answers(Path(request.labels).expanduser(), seen.paths, names)
    elif matches := match_names(names, listing.class_names):
        own = (listing.labels[index] for index in seen.images.indices)
        answers = {position: matches.get(name) for position, name in enumerate(own) if name}
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    numbers[None] = numbers.get(UNKNOWN, len(names))
    labels = np.full(len(seen.paths), -1)
    labels[list(answers)] = [numbers[name] for name in answers.values()]
    return labels


def _drift(seen: _Seen, outcome: Outcome) -> tuple[str, bool | None]:
    if seen.reference is None:
        return f"Drift is not tested: the run has no reference.npz. {seen.run.folder.repair}", None
    before = seen.reference.descriptions
    if min(len(seen.images), len(before["appearance"])) < _FEWEST_FOR_DRIFT:
        return f"Drift is not tested: it takes {_FEWEST_FOR_DRIFT} images, old and new.", None
    now = describe_images(seen.images, outcome.features if "features" in before else None)
    if found := " and in ".join(_DIFFERENCES[name] for name in drifted(before, now)):
        line = f"Drift: the images differ from those that the run adapted to, in {found}."
        return f"{line} That need not cost accuracy, which only labels can show.", True
    return "No drift: the images look like those that the run adapted to.", False


def _with_labels(
    outcome: Outcome, confidence: np.ndarray, is_right: np.ndarray, precision: float
) -> Iterator[str]:
    accuracy = reliability.estimate_accuracy(is_right)
    yield (
        f"Accuracy: {accuracy.value:.1%} (95% interval {accuracy.low:.1%} to {accuracy.high:.1%}), "
        f"from {len(is_right):,} labels."
    )
    wanted = f"a precision of {100 * precision:g}%"
    threshold = reliability.threshold_for(precision, confidence, is_right)
    if threshold is None:
        fewest = reliability.fewest_labels_for(precision)
        yield (
            f"These labels show {wanted} at no confidence. That takes at least {fewest:,} right "
            "answers among the surest: label more, or lower --wanted_precision."
        )
    else:
        yield (
            f"For {wanted}, accept a served confidence of {math.floor(1e6 * threshold) / 1e6:.6f} "
            f"or more. {np.mean(outcome.confidence < threshold):.1%} of the images then go to a "
            "person."
        )


def _comparison(
    classes: np.ndarray, rival_classes: np.ndarray, labels: np.ndarray
) -> tuple[str, Gain | None]:
    differ = classes != rival_classes
    line = f"The two runs disagree on {differ.mean():.1%} of the images."
    if not np.any(differ & (labels >= 0)):
        return line + " None of those has a label to show which is right." * bool(
            differ.any()
        ), None
    gain = gain_of(classes, rival_classes, labels)
    estimate, low, high = (100 * share for share in gain)
    conclusion = f"--{'run' if low > 0 else 'against'} is better."
    if low <= 0 <= high:
        conclusion = "That does not show which is better."
    return (
        f"{line} Gain of --run over --against: {estimate:+.1f} points (95% interval {low:+.1f} to "
        f"{high:+.1f}). {conclusion}"
    ), gain


def _write_files(request: Request, seen: _Seen, outcome: Outcome, is_scored: np.ndarray) -> None:
    if request.output:
        path = Path(request.output).expanduser()
        write_predictions(path, seen.paths, seen.run.class_names, outcome)
    if request.draw:
        # The images are in the order of their hashes.
        rows = [(seen.paths[i], "") for i in np.flatnonzero(is_scored)[:_DRAWN_IMAGES]]
        write_table(Path(request.draw).expanduser(), ANSWERS_HEADER, rows)
