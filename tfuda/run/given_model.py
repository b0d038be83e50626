"""What `--model` names, and what it does not say itself: its classes and its pixel range."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from scipy.optimize import linear_sum_assignment

from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.backbones.model_file import (
    as_stock_model,
    image_size_for,
    load_model_file,
    own_pixel_range,
)
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.config.class_names import join_names
from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import Listing
from tfuda.data.store.images import Images
from tfuda.errors import InputError, some_of
from tfuda.fitting.task import Task
from tfuda.report.summary import is_frozen
from tfuda.run.folder import RunFolder
from tfuda.training.resize import crop_view

logger = logging.getLogger(__name__)

_TRIED_IMAGES = 128
# A smaller difference in accuracy on that many images may be chance.
_CLEAR_GAIN = 0.1
# In nats. Trained models' logits differ between images by several, on pixels of the right scale.
_LEAST_SPREAD = 0.2


class GivenModel(NamedTuple):
    """A classifier, and what its file or its run says of it.

    Attributes:
        knows_range: Whether its pixel range is more than a first guess.
        class_names: Those of its run, if it has one.
        had_frozen_backbone: Whether only its head was trained.
    """

    classifier: OwnClassifier
    knows_range: bool
    class_names: list[str] | None
    had_frozen_backbone: bool


def open_model(
    name: str, image_size: int | None, pixel_range: str | None, model: keras.Model | None = None
) -> GivenModel:
    """Opens a file or a run's folder, unless the `model` is given."""
    path, names, was_frozen = Path(name), None, False
    folder = RunFolder(path if path.is_dir() else path.parent)
    if model is not None:
        model = as_stock_model(model, name)
    elif path.is_dir() or (path == folder.model and folder.is_finished):
        metrics = folder.read_metrics()
        folder.check_model_is_whole()
        model = load_model_file(str(folder.model))
        names, was_frozen = metrics["class_names"], is_frozen(metrics)
        if stored := folder.read_model_input():
            image_size = image_size or stored["image_size"]
            pixel_range = pixel_range or stored["pixel_range"]
        pixel_range = pixel_range or "0,255"
    else:
        model = load_model_file(name)
    pixel_range = pixel_range or own_pixel_range(model)
    size = image_size_for(model, name, image_size)
    own = OwnClassifier(model, name, size, pixel_range or "0,255")
    was_frozen |= bool(model.trainable_weights) and not own.backbone.model.trainable_weights
    return GivenModel(own, bool(pixel_range), names, was_frozen)


def class_names_of(given: GivenModel, typed: list[str] | None, source: Listing | None) -> list[str]:
    """In the order of the model's outputs. Without any names, they are its outputs' numbers."""
    own = given.classifier
    numbers = [str(number) for number in range(own.classes)]
    names, origin = typed or given.class_names, "--class_names"
    if not names and source and not set(source.class_names) <= set(numbers):
        # Keras's loaders sort folders as text.
        names = sorted(source.class_names, key=lambda name: (source.ids.get(name, 0), name))
        origin = f"the source {source.origin}"
    if names and len(names) != own.classes:
        raise InputError(
            f"{own.name} tells {own.classes:,} classes apart, but {origin} has {len(names):,}: "
            f"{some_of(names)}. Pass --class_names, with a name for each of its outputs in order."
        )
    names = names or numbers
    found = source.class_names if source else []
    if unknown := sorted(set(found) - match_names(names, found).keys()):
        raise InputError(
            f"The source has classes that {own.name} lacks: {some_of(unknown)}. Its own are "
            f"{some_of(names)}. Remove or rename them, or pass --class_names."
        )
    return names


def fitted_to(given: GivenModel, task: Task) -> OwnClassifier:
    """The classifier with a pixel range that suits it, checked against the source's labels."""
    own = given.classifier
    if not given.knows_range:
        own = _with_likely_range(own, task)
        logger.warning(
            f"{own.name} has no Rescaling layer. By its outputs, it takes --pixel_range="
            f"{own.pixel_range}. If your client feeds it other values, pass that flag: the "
            "adapted model works only on the range that it was adapted on."
        )
    if task.source:
        _check_class_order(own, task)
    return own


def _with_likely_range(own: OwnClassifier, task: Task) -> OwnClassifier:
    # A model made for bytes sees pixels from 0 to 1 as black, and gives all images one output.
    unit = dataclasses.replace(own, pixel_range="0,1")
    logits = np.log(np.maximum(_probabilities(unit, task.source or task.target), 1e-30))
    spread = (logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean()
    plain, *others = ("0,1", "-1,1", "imagenet") if spread > _LEAST_SPREAD else ("0,255", "caffe")
    choices = {name: dataclasses.replace(own, pixel_range=name) for name in (plain, *others)}
    if not task.source:
        return choices[plain]
    scores = {name: _best_matching(_confusion(each, task))[1] for name, each in choices.items()}
    scores[plain] += _CLEAR_GAIN
    return choices[max(scores, key=scores.__getitem__)]


def _check_class_order(own: OwnClassifier, task: Task) -> None:
    confusion = _confusion(own, task)
    order, best = _best_matching(confusion)
    if best > max(np.trace(confusion) + _CLEAR_GAIN, 0.8):
        raise InputError(
            f"{own.name} gets {np.trace(confusion):.0%} of the source right, but {best:.0%} with "
            "the classes in another order. If that is the order of its outputs, pass "
            f"--class_names={join_names([task.class_names[index] for index in order])}"
        )


def _probabilities(own: OwnClassifier, images: Images) -> np.ndarray:
    function, count = compiled(own.classifier), min(len(images), _TRIED_IMAGES)
    chunks = np.array_split(np.arange(count), count // inference_batch_size(own.image_size) + 1)
    crops = (crop_view(images.read(chunk), own.image_size, 0) for chunk in chunks if len(chunk))
    return np.concatenate([function(batch) for batch in crops])


def _confusion(own: OwnClassifier, task: Task) -> np.ndarray:
    """Shares of the source's images, with a row for each output and a column for each label."""
    predicted = _probabilities(own, task.source).argmax(axis=1)
    confusion = np.zeros((own.classes, own.classes))
    np.add.at(confusion, (predicted, task.source_labels[: len(predicted)]), 1 / len(predicted))
    return confusion


def _best_matching(confusion: np.ndarray) -> tuple[np.ndarray, float]:
    """The label for each output that gives the highest accuracy, and that accuracy."""
    # Where no image decides, an output keeps its label.
    outputs, labels = linear_sum_assignment(
        confusion + 1e-9 * np.eye(len(confusion)), maximize=True
    )
    return labels, float(confusion[outputs, labels].sum())
