"""Settling the pixel range and channel order of a user's network from the run's images."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import keras
import numpy as np
from scipy import stats

from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.backbones.input_form import InputForm
from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.backbones.stored_statistics import StoredStatistics
from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.fitting.task import Task
from tfuda.training.resize import crop_view

logger = logging.getLogger(__name__)

_LABELLED_IMAGES = 256
_MEASURED_IMAGES = 64
_P_VALUE = 0.01
# The stored statistics choose a form that is this many times nearer to them than any other,
_CLEAR_RATIO = 3
# and nearer than the training images would be at twice their contrast.
_FARTHEST = 0.5
# Two samples of one domain may be this far apart.
_NOISE = 0.02
# Two domains under one form are often this far apart, so it rules no form out.
_ORDINARY_SHIFT = 0.25
# These differ as a light and a dark domain do, so a target alone cannot tell them apart.
_OFFSET_APART = ("0,255", "caffe")


@dataclasses.dataclass
class Evidence:
    """What a network makes of a task's images in each form.

    Attributes:
        network: From squares that are already in its form, to probabilities or features.
        statistics: Those that tell of its training images, if it has any.
        is_right: Takes its outputs for source images and their labels; gives a mask of the images
            that it gets right, whatever the order of its classes.
    """

    name: str
    network: keras.Model
    is_grey: bool
    task: Task
    statistics: StoredStatistics | None
    is_right: Callable[[np.ndarray, np.ndarray], np.ndarray]
    labels_name: str = "the source's labels"

    def __post_init__(self) -> None:
        self.outputs = functools.cache(self._outputs)
        self.distance = functools.cache(self._distance)
        self.labels = self.task.source_labels[:_LABELLED_IMAGES]

    def pixel_range(self, channel_order: str | None) -> str:
        """The one that the statistics or the labels single out; otherwise it asks for the flag."""
        names = ["0,255", "0,1", "-1,1"] if self.is_grey else list(PIXEL_RANGES)
        forms = [InputForm(name, channel_order) for name in names]
        form, reason = self._nearest(forms, _FARTHEST), "its batch norm's statistics"
        if not form and self.task.source:
            right = {
                form: self.is_right(self.outputs(form), self.labels) for form in self._wide(forms)
            }
            best = max(right.values(), key=np.sum)
            kept = {form.pixel_range for form, each in right.items() if not is_better(best, each)}
            forms, reason = [f for f in forms if f.pixel_range in kept], self.labels_name
            form = forms[0] if len(forms) == 1 else self._nearest(forms, np.inf)
        if form and not self.task.source and form.pixel_range in _OFFSET_APART:
            forms = [each for each in forms if each.pixel_range in _OFFSET_APART]
            form = form if len(forms) == 1 else None
        if not form:
            raise asking_for_range(self.name, [form.pixel_range for form in forms])
        logger.info(f"By {reason}, {self.name} takes --pixel_range={form.pixel_range}.")
        return form.pixel_range

    def swapped(self, form: InputForm) -> InputForm | None:
        """The form with the other channel order, where that makes a difference."""
        if self.is_grey or np.ptp(self._views[0], axis=-1).max() == 0:
            return None
        return form._replace(channel_order="rgb" if form.is_bgr else "bgr")

    def by_statistics(self, form: InputForm) -> InputForm:
        """`form`, unless the stored statistics contradict its channel order."""
        other = self.swapped(form)
        if not (other and self.statistics):
            return form
        near, far = self.distance(other), self.distance(form)
        if near > _FARTHEST or far < _CLEAR_RATIO * (near + _NOISE):
            return form
        if not self.task.source:
            raise InputError(
                f"The target's colours match the statistics of {self.name} only with red and blue "
                "swapped. If it was trained on OpenCV's BGR, pass --channel_order=bgr; if the "
                "target only has a colour cast, --channel_order=rgb."
            )
        return self.announced(other, "its batch norm's statistics")

    def announced(self, form: InputForm, reason: str) -> InputForm:
        logger.info(f"By {reason}, {self.name} takes --channel_order={form.channel_order}.")
        return form

    def _wide(self, forms: list[InputForm]) -> list[InputForm]:
        """With the other channel order too, where it is open."""
        others = (self.swapped(form) for form in forms if form.channel_order is None)
        return [*forms, *filter(None, others)]

    def _nearest(self, forms: list[InputForm], limit: float) -> InputForm | None:
        if not self.statistics:
            return None
        distances = [min(map(self.distance, self._wide([form]))) for form in forms]
        best, second = np.argsort(distances)[:2]
        if distances[best] > limit or distances[second] < _CLEAR_RATIO * (distances[best] + _NOISE):
            return None
        if not self.task.source:
            # The target differs from the training images. It may also be their negative.
            rivals = [form for form in forms if form != forms[best]]
            as_negative = min(self.distance(form, is_negative=True) for form in rivals)
            if distances[second] < _ORDINARY_SHIFT or as_negative < distances[best]:
                return None
        return forms[best]

    def _distance(self, form: InputForm, is_negative: bool = False) -> float:
        assert self.statistics
        views = (255 - view if is_negative else view for view in self._views)
        return min(self.statistics.distance(np.asarray(form(view))) for view in views)

    @functools.cached_property
    def _views(self) -> list[np.ndarray]:
        """A pale target under one range passes for the training images under another.

        So it is also tried at full contrast, where the true range matches as well or better.
        """
        images = self.task.source or self.task.target
        pixels = self._squares(images, np.arange(min(len(images), _MEASURED_IMAGES)))
        if self.task.source:
            return [pixels]
        low, high = np.percentile(pixels, (1, 99)).tolist()
        return [pixels, ((pixels - low) * 255 / max(high - low, 1)).clip(0, 255)]

    def _outputs(self, form: InputForm) -> np.ndarray:
        size, count = inference_batch_size(self.network.input_shape[1]), len(self.labels)
        chunks = (np.arange(start, min(start + size, count)) for start in range(0, count, size))
        batches = (form(self._squares(self.task.source, chunk)) for chunk in chunks)
        return np.concatenate([self._function(batch) for batch in batches])

    @functools.cached_property
    def _function(self) -> Callable[[np.ndarray], np.ndarray]:
        return compiled(self.network)

    def _squares(self, images: Images, positions: np.ndarray) -> np.ndarray:
        """The first positions are a random sample, because images are ordered by their hashes."""
        return crop_view(images.read(positions), self.network.input_shape[1], 0).astype("float32")


def is_better(right: np.ndarray, other: np.ndarray) -> bool:
    """Whether one mask of right answers beats another by more than chance: McNemar's exact test."""
    wins, losses = np.sum(right & ~other), np.sum(other & ~right)
    return bool(stats.binom.sf(wins - 1, wins + losses, 0.5) < _P_VALUE)


def neighbour_is_right(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each image's nearest other one, by the cosine, has its class."""
    centred = np.nan_to_num(features - features.mean(axis=0))
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)
    return labels[np.argmax(unit @ unit.T - 3 * np.eye(len(unit)), axis=1)] == labels


def asking_for_range(name: str, candidates: list[str]) -> InputError:
    return InputError(
        f"Nothing tells which pixel values {name} was trained on. Pass --pixel_range="
        f"{' or '.join(candidates)}: 0,1 for pixels / 255, -1,1 for MobileNet's preprocess_input, "
        "caffe for ResNet's and VGG's, and imagenet for DenseNet's or torchvision's."
    )
