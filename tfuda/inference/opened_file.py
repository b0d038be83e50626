"""A model's file as the rival of a run: how it is fed, and which class each output is."""

import dataclasses

import keras
import numpy as np

from tfuda.backbones.input_form import InputForm, declared_range, declared_resize
from tfuda.backbones.model_file import Layout
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.config.class_names import join_names, read_names, split_names
from tfuda.data.store.images import Images
from tfuda.errors import InputError, some_of
from tfuda.fitting.classifier import Classifier
from tfuda.fitting.task import Task
from tfuda.inference.opened_run import OpenedModel, OpenedRun
from tfuda.run.class_order import check_order, is_right_in_any_order
from tfuda.run.given_model import open_model, stored_statistics
from tfuda.run.input_evidence import Evidence
from tfuda.run.target_classes import UNKNOWN
from tfuda.training.resize import BILINEAR


class OpenedFile(OpenedModel):
    """What the flags leave open is as in the run, if that has the same layers.

    Otherwise `settle` finds it from the images.
    """

    def __init__(
        self,
        name: str,
        run: OpenedRun,
        pixel_range: str | None,
        channel_order: str | None,
        names: str | None,
        model: keras.Model | None,
    ) -> None:
        own, adapted = open_model(name, None, model).classifier, run.classifier.own
        relative = adapted if adapted and _shapes(adapted) == _shapes(own) else None
        size = relative.image_size if relative and not own.model.inputs[0].shape[1] else None
        self._own = dataclasses.replace(own, image_size=size or own.image_size)
        self._pixel_range = pixel_range or declared_range(own.model)
        self._channel_order, self._is_order_known = channel_order, bool(names or relative)
        if relative:
            self._pixel_range = self._pixel_range or relative.form.pixel_range
            self._channel_order = self._channel_order or relative.form.channel_order
        class_names = _class_names(own, run, names)
        resize = declared_resize(own.model) or (run.resize if relative else BILINEAR)
        classifier = Classifier(own.model, class_names, self._own.image_size, self._own)
        super().__init__(name, classifier, resize, run.value_range)

    def settle(self, images: Images, classes: list[str]) -> None:
        """`classes` are the labels of the `images`, or the run's answers where there are none."""
        own, numbers = self._own, {name: n for n, name in enumerate(self.class_names)}
        labels = np.array([numbers.get(name, -1) for name in classes])
        sample, labels = images.where(labels >= 0), labels[labels >= 0]
        task = Task(sample, labels, images, labels[:0], self.class_names)
        is_grey = Layout.of(own.model, own.name).channels == 1
        evidence = Evidence(
            own.name,
            own.classifier,
            is_grey,
            task,
            stored_statistics(own),
            is_right_in_any_order,
            labels_name="the labels or the run's answers",
        )
        order = self._channel_order
        form = InputForm(self._pixel_range or evidence.pixel_range(order), order)
        form = form if order else evidence.by_statistics(form)
        if sample and not self._is_order_known:
            check_order(evidence, form)
        self.classifier = dataclasses.replace(
            self.classifier, own=dataclasses.replace(own, form=form)
        )


def _shapes(own: OwnClassifier) -> list[tuple]:
    """Of the weights before the last layer, which new classes widen."""
    return [tuple(w.shape) for part in (own.backbone.model, own.head[0]) for w in part.weights]


def _class_names(own: OwnClassifier, run: OpenedRun, given: str | None) -> list[str]:
    if given:
        choices = [split_names(join_names(read_names(given)))]
    else:
        new = run.metrics["settings"].get("new_classes")
        old = [name for name in run.class_names if not (new and name in split_names(new))]
        choices = [run.class_names, old, [name for name in old if name != UNKNOWN]]
    for names in choices:
        if len(names) == own.classes:
            return names
    raise InputError(
        f"{own.name} tells {own.classes:,} classes apart, but there are {len(choices[0]):,} names: "
        f"{some_of(choices[0])}. Pass --class_names, with a name for each of its outputs in order."
    )
