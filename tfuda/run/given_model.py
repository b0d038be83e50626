"""The user's own network, as `--model` or `--backbone`, and the way in which it is fed."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras

from tfuda.backbones import Backbone
from tfuda.backbones.input_form import InputForm, declared_range, is_untrained
from tfuda.backbones.model_file import Layout, as_stock_model, image_size_for, load_model_file
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.backbones.own_model import OwnBackbone
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.stored_statistics import StoredStatistics
from tfuda.config.settings import Settings
from tfuda.data.readers.listing import Listing
from tfuda.errors import InputError, first_line
from tfuda.fitting.task import Task
from tfuda.report.summary import is_frozen
from tfuda.run.class_order import by_labels, is_right_in_any_order
from tfuda.run.folder import RunFolder
from tfuda.run.input_evidence import Evidence, asking_for_range, neighbour_is_right
from tfuda.run.stored_classifier import stored_form
from tfuda.surgery.grow import grow_outputs


class GivenModel(NamedTuple):
    """A classifier, and what its file or its run says of it.

    Attributes:
        classifier: Fed bytes as they are, until `settle_model` gives it its form.
        run: The finished run that it is the result of, if any.
        class_names: That run's.
        had_frozen_backbone: Whether only its head was trained.
        is_open_set: Whether its last output is that run's unknown class.
    """

    classifier: OwnClassifier
    run: RunFolder | None
    class_names: list[str] | None
    had_frozen_backbone: bool
    is_open_set: bool = False


def open_model(name: str, image_size: int | None, model: keras.Model | None = None) -> GivenModel:
    """Opens a file or a run's folder, unless the `model` is given."""
    run, names, was_frozen, is_open = None, None, False, False
    if model is not None:
        model = as_stock_model(model, name)
    elif run := run_of(name):
        metrics = run.read_metrics()
        run.check_model_is_whole()
        model = load_model_file(str(run.model))
        names, was_frozen = metrics["class_names"], is_frozen(metrics)
        is_open = bool(metrics["settings"].get("open_set"))
        image_size = image_size or (run.read_model_input() or {}).get("image_size")
    else:
        model = load_model_file(name)
    own = OwnClassifier(model, name, image_size_for(model, name, image_size))
    was_frozen |= bool(model.trainable_weights) and not own.backbone.model.trainable_weights
    return GivenModel(own, run, names, was_frozen, is_open)


def check_range_can_be_told(given: GivenModel, s: Settings) -> None:
    """Asks for the flag before the images are read, where they could not tell it either."""
    own = given.classifier
    if not (s.source or stored_statistics(own) or _known_form(own.model, given.run, s)[0]):
        raise asking_for_range(own.name, list(PIXEL_RANGES))


def settle_model(
    given: GivenModel, s: Settings, task: Task, source: Listing | None, fingerprint: str | None
) -> tuple[OwnClassifier, list[str]]:
    """The classifier in its form, and the names of its outputs in order.

    Args:
        fingerprint: The classifier's in a run that has begun, which keeps its form.
    """
    own = given.classifier

    def fed(form: InputForm) -> OwnClassifier:
        return dataclasses.replace(own, form=form)

    is_grey = Layout.of(own.model, own.name).channels == 1
    evidence = Evidence(
        own.name, own.classifier, is_grey, task, stored_statistics(own), is_right_in_any_order
    )
    pixel_range, order = _known_form(own.model, given.run, s)
    form = _begun_form(lambda each: Backbone(fed(each).classifier), fingerprint, s, pixel_range)
    may_swap = not (form or order)
    if not form:
        form = InputForm(pixel_range or evidence.pixel_range(order), order)
        form = form if order else evidence.by_statistics(form)
    if not (source and task.source):
        return fed(form), task.class_names
    is_order_known = bool(s.class_names or given.class_names)
    form, names = by_labels(evidence, form, source, may_swap, is_order_known)
    return fed(form), names


def with_more_outputs(own: OwnClassifier, position: int, count: int) -> OwnClassifier:
    """For new classes and an open set's unknown one. It answers as before until it is trained."""
    if not count:
        return own
    try:
        return dataclasses.replace(own, model=grow_outputs(own.model, position, count))
    except ValueError as error:
        raise InputError(
            f"{own.name} cannot get more outputs: {first_line(error)}. Pass it as --backbone, "
            "for a new head."
        ) from error


def settle_backbone(own: OwnBackbone, s: Settings, task: Task, fingerprint: str | None) -> Backbone:
    """As `settle_model`. The run's own model takes RGB bytes, whichever form this is."""
    pixel_range, order = _known_form(own.network, run_of(s.backbone), s)
    if form := _begun_form(own.fed, fingerprint, s, pixel_range):
        return own.fed(form)
    network = own.unscaled.model
    statistics = StoredStatistics.of(network)
    is_grey = own.layout.channels == 1
    evidence = Evidence(s.backbone, network, is_grey, task, statistics, neighbour_is_right)
    if not pixel_range:
        pixel_range = "0,255" if is_untrained(own.network) else evidence.pixel_range(order)
    form = InputForm(pixel_range, order)
    return own.fed(form if order else evidence.by_statistics(form))


def run_of(name: str) -> RunFolder | None:
    path = Path(name)
    folder = RunFolder(path if path.is_dir() else path.parent)
    return folder if path.is_dir() or (path == folder.model and folder.is_finished) else None


def _known_form(
    model: keras.Model, run: RunFolder | None, s: Settings
) -> tuple[str | None, str | None]:
    """The pixel range and the channel order, as far as the flags, its run or its layers tell."""
    if not run or s.pixel_range:
        return s.pixel_range or declared_range(model), s.channel_order
    form = stored_form(run)
    return form.pixel_range, s.channel_order or ("bgr" if form.is_bgr else "rgb")


def stored_statistics(own: OwnClassifier) -> StoredStatistics | None:
    """A frozen base's tell of its pretraining, and its head may have learned on another range."""
    return StoredStatistics.of(own.classifier, with_frozen=not own.model.trainable_weights)


def _begun_form(
    fed: Callable[[InputForm], Backbone], fingerprint: str | None, s: Settings, likely: str | None
) -> InputForm | None:
    """The form that gives the fingerprint, however the release that began the run chose it."""
    if not fingerprint:
        return None
    ranges = [s.pixel_range] if s.pixel_range else sorted(PIXEL_RANGES, key=lambda r: r != likely)
    orders = [s.channel_order] if s.channel_order else ["rgb", "bgr"]
    forms = (InputForm(name, order) for name, order in itertools.product(ranges, orders))
    return next((form for form in forms if fed(form).fingerprint == fingerprint), None)
