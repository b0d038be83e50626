"""What a method is fed: images, or the cached outputs of the backbone's frozen part."""

import functools
from collections.abc import Callable

import numpy as np

from tfuda.backbones import Backbone
from tfuda.backbones.bfloat16 import precision_key
from tfuda.backbones.inference import compiled, in_two_halves, inference_batch_size
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.data.store.cache import Cache
from tfuda.data.store.eviction import AS_LARGE_AS_IMAGES
from tfuda.data.store.images import Images
from tfuda.data.store.row_cache import CachedRows, RowKind
from tfuda.fitting.int8_features import CALIBRATION_IMAGES, in_8_bits
from tfuda.fitting.recipe import Recipe
from tfuda.fitting.student import NewHead, OwnModel, Student
from tfuda.fitting.task import Task
from tfuda.surgery.cut import cut
from tfuda.surgery.statistics import adabn, anchor_batchnorm
from tfuda.teachers.graph import nearest_neighbours
from tfuda.training.resize import crop_view, resize
from tfuda.types import DomainName, Features, Reader

# Enough images to estimate a channel's mean and variance by, in batches of the second size.
STATISTICS_IMAGES, STATISTICS_BATCH = 256, 64
_THUMBNAIL_SIZE = (16, 16)


class Inputs:
    """A task as one backbone sees it. All the fits of a run share one, and so its features.

    Attributes:
        own: The user's classifier, if the backbone is its first part.
        int8_features: Whether the backbone's cached features are computed in 8 bits.
    """

    def __init__(
        self,
        task: Task,
        backbone: Backbone,
        is_pretrained: bool,
        cache: Cache,
        own: OwnClassifier | None = None,
        int8_features: bool = False,
    ) -> None:
        self.int8_features = int8_features
        self.own = own
        self.student: Student = OwnModel(own) if own else NewHead()
        self.task = task
        self.backbone = backbone
        self.is_pretrained = is_pretrained
        self.cache = cache
        self._fronts: dict[tuple, Backbone] = {}
        self._readers: dict[tuple, Reader] = {}

    def positions(self, domain: DomainName) -> np.ndarray:
        """The domain's images that training may see."""
        if domain == "source":
            return np.arange(len(self.task.training_labels))
        return self.task.split.adapted

    def front(self, recipe: Recipe, domain: DomainName) -> Backbone | None:
        """The frozen layers before the method's own network, whose outputs are cached."""
        if (
            recipe.target_statistics
            and domain == "target"
            and self.student.adapts_cached_statistics
        ):
            key: tuple = ("statistics",)
            if key not in self._fronts:
                source, target = (self._crops(domain) for domain in ("source", "target"))
                anchored = anchor_batchnorm(self.backbone.model, source)
                self._fronts[key] = Backbone(adabn(anchored, target))
            return self._fronts[key]
        if recipe.freeze_backbone:
            return self.backbone
        if not recipe.train_from or (recipe.augmentation and recipe.augmentation.name != "none"):
            return None
        front = Backbone(cut(self.backbone.model, self.backbone.cut_point(recipe.train_from)))
        return self._fronts.setdefault(("before", recipe.train_from), front)

    def reader(self, recipe: Recipe, domain: DomainName, view: int = 0) -> Reader:
        """What the method takes at inference: a fixed crop of each image, or its front output."""
        if front := self.front(recipe, domain):
            return self._outputs(front, domain, view)
        read, size = self.task.images(domain).read, self.backbone.image_size
        return lambda positions: crop_view(read(positions), size, view).astype("float32")

    def features(self, recipe: Recipe) -> Features:
        """Those of the frozen backbone, for the images that training may see."""
        frozen = self.front(recipe, "target") if recipe.freeze_backbone else None
        read, adapted = (
            self._outputs(frozen or self.backbone, "target", 0),
            self.positions("target"),
        )
        return Features(
            self._outputs(self.backbone, "source", 0),
            self.task.training_labels,
            lambda positions: read(adapted[positions]),
            self.task.target_labels[adapted],
            self.task.source_numbers,
            self.task.unknown_class,
        )

    def initial_features(self, domain: DomainName, positions: np.ndarray) -> np.ndarray:
        """The untrained backbone's features, without a pass over all of a large domain."""
        images = self.task.images(domain)
        if (id(self.backbone), domain, 0) in self._readers or 2 * len(positions) > len(images):
            return self._outputs(self.backbone, domain, 0)(positions)
        sample = images.where(positions)
        return cached_outputs(self.backbone, sample, self.cache, domain)(np.arange(len(positions)))

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        return nearest_neighbours(self.distinct_features())

    def distinct_features(self) -> np.ndarray:
        """Of the sample's distinct images: initial features, or pixels where those are random."""
        positions = self.task.split.distinct_positions
        if self.is_pretrained:
            return self.initial_features("target", positions)
        chunks = np.array_split(positions, len(positions) // 64 + 1)
        small = [resize(self.task.target.read(chunk), _THUMBNAIL_SIZE) for chunk in chunks]
        return np.concatenate(small, dtype="float32").reshape(len(positions), -1)

    def _crops(self, domain: DomainName) -> list[np.ndarray]:
        positions = self.positions(domain)[:STATISTICS_IMAGES]
        chunks = np.array_split(positions, max(len(positions) // STATISTICS_BATCH, 1))
        read, size = self.task.images(domain).read, self.backbone.image_size
        return [crop_view(read(chunk), size, 0).astype("float32") for chunk in chunks]

    def _outputs(self, front: Backbone, domain: DomainName, view: int) -> Reader:
        key = id(front), domain, view
        if key not in self._readers:
            images, variant = self.task.images(domain), None
            if self.int8_features and front is self.backbone:
                variant = self.task.source.digests[:CALIBRATION_IMAGES].tobytes(), self._in_8_bits
            self._readers[key] = cached_outputs(front, images, self.cache, domain, view, variant)
        return self._readers[key]

    @functools.cached_property
    def _in_8_bits(self) -> Callable[[], Callable]:
        """Calibrated on the source alone, so that the baseline has seen no target image."""
        sample = self.task.source.read(np.arange(len(self.task.source))[:CALIBRATION_IMAGES])
        crops = crop_view(sample, self.backbone.image_size, 0)
        return functools.cache(lambda: in_8_bits(self.backbone, crops))


def cached_outputs(
    front: Backbone,
    images: Images,
    cache: Cache,
    name: str,
    view: int = 0,
    variant: tuple[bytes, Callable[[], Callable]] | None = None,
) -> Reader:
    """The outputs for one view, keyed by the pixels, the weights and the preprocessing.

    Args:
        variant: For another way to compute them: what adds to the key, and what makes the function.
    """
    function = (
        variant[1] if variant else functools.cache(lambda: compiled(front.model, front.bfloat16))
    )

    def compute(positions: np.ndarray) -> np.ndarray:
        crops = crop_view(images.read(positions), front.image_size, view)
        return in_two_halves(function(), crops)

    # Feature maps are as large as images, and are treated like them.
    shape = front.model.output_shape[1:]
    folder, what = ("features", "features") if len(shape) == 1 else (AS_LARGE_AS_IMAGES, "maps")
    precision = variant[:1] if variant else precision_key(front.bfloat16)
    made_from = front.fingerprint, view, *precision
    kind = RowKind(folder, made_from, shape, "float32", f"The {name}'s {what}")
    batch_size = 2 * inference_batch_size(front.image_size)
    return CachedRows(cache, kind, images.digests).fill(
        compute, f"Features of the {name}", batch_size
    )
