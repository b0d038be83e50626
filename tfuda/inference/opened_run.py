"""A finished model, applied to new images."""

import contextlib
import functools
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image, ImageOps

from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.data.readers.find import find_images
from tfuda.data.readers.in_memory import list_in_memory
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.locate import locate
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import Images, load_images
from tfuda.data.store.scaling import KeptRange, announce_range, scaled
from tfuda.errors import InputError
from tfuda.fitting.classifier import Classifier
from tfuda.fitting.outcomes import Outcome, classify
from tfuda.fitting.task import report_bad_images
from tfuda.run.folder import RunFolder
from tfuda.run.objects import is_list_of_paths
from tfuda.run.stored_classifier import read_classifier, read_value_range, stored_resize
from tfuda.surgery.graph import calls


def location_of(images: Any, data_dir: str | os.PathLike | None) -> Any:
    """A path's absolute form. Images from Python stay as they are."""
    if not isinstance(images, str | os.PathLike):
        return images
    return locate(os.fspath(images), os.fspath(data_dir) if data_dir else None)


@contextlib.contextmanager
def new_images(
    location: Any, data_dir: str | None, kept: KeptRange | None = None
) -> Iterator[tuple[Listing, Cache]]:
    """These images are seen once, so they stream instead of filling the user's cache."""
    with _unwinding_on_sigterm(), tempfile.TemporaryDirectory() as scratch:
        cache = Cache(Path(scratch), limit=0)
        if isinstance(location, str):
            listing = find_images(location, data_dir, cache)
        elif is_list_of_paths(location):
            listing = Listing("images", [*map(os.fspath, location)], [None] * len(location))
        else:
            listing = list_in_memory(_as_batch(location), "images", cache)
        yield scaled(listing, kept=kept), cache


def _as_batch(images: Any) -> Any:
    if isinstance(images, Image.Image):
        return np.asarray(ImageOps.exif_transpose(images).convert("RGBA"))[None]
    shape = tuple(getattr(images, "shape", ()))
    return (
        np.asarray(images)[None] if len(shape) == 2 + (shape[-1:] in [(1,), (3,), (4,)]) else images
    )


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default the signal ends the process at once, which would leave what was unpacked."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class OpenedModel:
    """A classifier, and how images are brought to it."""

    def __init__(
        self, name: str, classifier: Classifier, resize: str, value_range: KeptRange | None
    ) -> None:
        self.name, self.classifier, self.class_names = name, classifier, classifier.class_names
        self.resize, self.value_range = resize, value_range
        self._function = functools.cache(self._compile)

    def load(self, listing: Listing, cache: Cache, skip_bad_images: bool) -> Images:
        listing = scaled(listing, kept=self.value_range)
        images = load_images(listing, self.classifier.resize_to, cache, "images", self.resize)
        announce_range(listing)
        report_bad_images(images.problems, skip_bad_images)
        if not images:
            raise InputError(f"None of the images in {listing.origin} can be read.")
        return images

    def classify(
        self, images: Images, with_features: bool = False, all_probabilities: bool = False
    ) -> Outcome:
        """The features are those that go into the head, for a run with a frozen backbone."""
        function, size = self._function(with_features), self.classifier.resize_to
        positions, batch_size = np.arange(len(images)), inference_batch_size(size)
        return classify(
            function, [images.read], positions, batch_size, "Classifying", all_probabilities
        )

    def _compile(self, with_features: bool) -> Callable:
        model = self.classifier.model
        features = calls(model)[-1].inputs[0] if with_features else model.output[:, :0]
        return compiled(keras.Model(model.input, [features, model.output]))


class OpenedRun(OpenedModel):
    def __init__(self, path: str) -> None:
        self.folder = folder = RunFolder(path)
        self.metrics = metrics = folder.read_metrics()
        classifier = read_classifier(folder, metrics["class_names"])
        super().__init__(
            str(folder.path), classifier, stored_resize(metrics), read_value_range(folder)
        )
