"""What a run learns from: two domains, checked and with their classes matched."""

import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from tfuda.data.near_copies import near_copy_groups
from tfuda.data.readers.classes import match_classes, match_names, number_labels
from tfuda.data.readers.listing import Listing
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import Images, load_images
from tfuda.errors import InputError, some_of
from tfuda.fitting.split import Split, split_target
from tfuda.training.resize import ANTIALIASED
from tfuda.types import DomainName

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Task:
    """All that training may see. The source may be empty, as for a finished classifier.

    Attributes:
        target_labels: The few that the user gave for training, and -1 for the other images.
        source_held_out: How many of the source's last images are kept from training.
        source_starts: As `Listing.starts`.
        unknown_class: In an open set, the last class, which has no source images.
        descriptions: What the user says that some classes look like, by name.
        resize: How the images were squashed.
        new_classes: How many of the last known classes the user's model has yet to learn.
        earlier_start: In the target's listing, the first of an earlier run's labelled images.
    """

    source: Images
    source_labels: np.ndarray
    target: Images
    target_labels: np.ndarray
    class_names: list[str]
    source_held_out: int = 0
    source_starts: tuple[int, ...] = ()
    unknown_class: int | None = None
    descriptions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    resize: str = ANTIALIASED
    new_classes: int = 0
    earlier_start: int | None = None
    _split: Split | None = None

    def with_split(
        self, paths: list[str], holdout: float | None, visible_share: float, trains_on_sample: bool
    ) -> "Task":
        """Sets the target's held-out images aside, as `split_target` does."""

        def groups_of(positions: np.ndarray) -> np.ndarray:
            return near_copy_groups(self.target.where(positions), [paths[i] for i in positions])

        visible = max(round(visible_share * len(self.target)), 1)
        split = split_target(
            self.target_labels, groups_of, holdout, visible, trains_on_sample, self.is_earlier
        )
        return dataclasses.replace(self, _split=split)

    @property
    def split(self) -> Split:
        assert self._split, "`with_split` comes first"
        return self._split

    @property
    def is_earlier(self) -> np.ndarray:
        """Marks the images that came with the user's model. They only teach."""
        return self.target.indices >= (self.earlier_start or np.inf)

    @property
    def training_target_labels(self) -> np.ndarray:
        is_seen = np.isin(np.arange(len(self.target)), self.split.adapted)
        return np.where(is_seen, self.target_labels, -1)

    @property
    def judging_labels(self) -> np.ndarray:
        """For the sample's distinct images. The user's model has learned the earlier ones."""
        is_earlier = self.split.of_groups(self.is_earlier.astype(int)) > 0
        return np.where(is_earlier, -1, self.split.of_groups(self.target_labels))

    @property
    def known_classes(self) -> list[str]:
        return self.class_names[: self.unknown_class]

    @property
    def source_numbers(self) -> np.ndarray:
        """Which of several sources each source image is from."""
        return np.searchsorted(self.source_starts, self.source.indices, "right")

    def images(self, domain: DomainName) -> Images:
        return self.source if domain == "source" else self.target

    @property
    def training_labels(self) -> np.ndarray:
        return self.source_labels[: len(self.source) - self.source_held_out]


@dataclasses.dataclass(frozen=True)
class AnswerKey:
    """What only the final scoring may see: each target image's path and its label, or -1.

    Attributes:
        is_unknown: Whether an image is of one of the `unknown_classes`, which the source lacks.
    """

    paths: list[str]
    labels: np.ndarray
    unknown_classes: list[str]
    is_unknown: np.ndarray


def check_source(source: Listing) -> None:
    _check_classes(source.class_names, source.origin)
    if loose := [p for p, label in zip(source.paths, source.labels, strict=True) if label is None]:
        logger.warning(f"Leaving out source images that have no class: {some_of(loose, 3)}")


def load_task(
    source: Listing | None,
    target: Listing,
    size: int,
    resize: str,
    cache: Cache,
    skip_bad_images: bool,
    class_names: list[str] | None = None,
) -> tuple[Task, AnswerKey]:
    """The classes are the source's, unless a finished classifier has `class_names` already."""
    source_images = load_images(source, size, cache, "source", resize) if source else None
    target_images = load_images(target, size, cache, "target", resize)
    if source is None or source_images is None:
        ids = {name: number for number, name in enumerate(class_names or ())}
        source, source_images = Listing("the model", [], [], ids), target_images.where(np.arange(0))
    report_bad_images(source_images.problems | target_images.problems, skip_bad_images)
    if not target_images:
        raise InputError(f"None of the images in {target.origin} can be read.")

    if class_names is None:
        usable = {source.labels[index] for index in source_images.indices}
        class_names = [name for name in source.class_names if name in usable]
        _check_classes(class_names, source.origin)
    matches = match_names(class_names, source.class_names)
    positions = {name: number for number, name in enumerate(class_names)}
    labels = number_labels(source, {name: positions[match] for name, match in matches.items()})
    source_images = source_images.where(labels[source_images.indices] >= 0)
    none = np.full(len(target_images), -1, "int32")
    task = Task(
        source_images,
        labels[source_images.indices],
        target_images,
        none,
        class_names,
        source_starts=source.starts,
        resize=resize,
    )

    target_labels, unknown = match_classes(source, class_names, target)
    has_name = np.array([label is not None for label in target.labels])
    is_unknown = has_name & (target_labels < 0) & (target_labels.max() >= 0)
    rows = target_images.indices
    paths = [target.paths[index] for index in rows]
    return task, AnswerKey(paths, target_labels[rows], unknown, is_unknown[rows])


def report_bad_images(problems: dict[str, str], skip: bool) -> None:
    if not problems:
        return
    count = f"{len(problems):,} image{'s' * (len(problems) > 1)}"
    listed = "".join(f"\n  {path}: {reason}" for path, reason in sorted(problems.items()))
    if not skip:
        raise InputError(
            f"{count} cannot be read. Mend or remove them, or pass --skip_bad_images.{listed}"
        )
    logger.warning(f"Skipping {count} that cannot be read:{listed}")


def _check_classes(class_names: list[str], origin: str) -> None:
    if len(class_names) < 2:
        found = f"only one class, '{class_names[0]}'" if class_names else "no labels"
        raise InputError(
            f"The source {origin} has {found}. It needs at least two classes: a subfolder for "
            "each, or a label beside each path of a list."
        )


def describe(task: Task, batch_size: int) -> None:
    source = f"Source: {len(task.source):,} images in" if task.source else "There are"
    count, earlier = len(task.target), int(task.is_earlier.sum())
    logger.info(f"{source} {len(task.class_names):,} classes. Target: {count - earlier:,} images.")
    if earlier:
        logger.info(f"The model's run brings {earlier:,} labelled images, which teach again.")
    split = task.split
    if repeats := len(split.sample) - len(split.distinct):
        logger.info(f"{repeats:,} target images are near-copies of others, and count with those.")
    if held_out := int(split.held_out.sum()):
        logger.info(f"{held_out:,} target images are held out of training, to judge the result.")
    if labelled := int(np.sum(split.held_out & (task.target_labels >= 0))):
        logger.info(f"{labelled:,} of those have --target_labels, which judge and do not teach.")
    if min(len(task.source) or batch_size, len(task.target)) < batch_size:
        logger.info(f"A domain has fewer images than a batch of {batch_size}, so they will repeat.")
    if shared := int(np.isin(task.target.digests, task.source.digests).sum()):
        logger.warning(f"{shared:,} of the target's images are also in the source.")
