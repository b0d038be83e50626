"""A run's two domains: found, checked, and with their classes matched."""

import dataclasses
import hashlib
import logging
from pathlib import Path

import numpy as np

from tfuda.data.readers.classes import match_classes, number_labels
from tfuda.data.readers.find import find_images
from tfuda.data.readers.listing import Listing
from tfuda.data.store.cache import Cache
from tfuda.data.store.images import Images, load_images
from tfuda.errors import InputError, some_of
from tfuda.experiment.settings import Settings

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Domains:
    """All that training may see. The source's last `held_out` images are kept for scoring."""

    source: Images
    source_labels: np.ndarray
    target: Images
    class_names: list[str]
    held_out: int = 0

    @property
    def trained_on(self) -> int:
        return len(self.source) - self.held_out

    def fingerprints(self) -> dict[str, str]:
        names = "\n".join(self.class_names).encode(errors="backslashreplace")
        source = self.source.digests.tobytes() + self.source_labels.tobytes() + names
        return {
            "source's images or labels": hashlib.sha256(source).hexdigest(),
            "target's images": hashlib.sha256(self.target.digests.data).hexdigest(),
        }


@dataclasses.dataclass(frozen=True)
class TargetKey:
    """What only the final scoring may see: each target image's path and its label, or -1."""

    paths: list[str]
    labels: np.ndarray
    unknown_classes: list[str]


def cache_of(settings: Settings) -> Cache:
    return Cache(Path(settings.cache_dir), settings.cache_limit_gb * 1e9)


def find_domains(settings: Settings) -> tuple[Listing, Listing]:
    cache = cache_of(settings)
    source = find_images(settings.source, settings.data_dir, cache)
    _check_classes(source.class_names, source.origin)
    if loose := [p for p, label in zip(source.paths, source.labels, strict=True) if label is None]:
        logger.warning(f"Leaving out source images that have no class: {some_of(loose, 3)}")
    return source, find_images(settings.target, settings.data_dir, cache)


def load_domains(settings: Settings, source: Listing, target: Listing) -> tuple[Domains, TargetKey]:
    cache = cache_of(settings)
    source_images = load_images(source, settings.resize_to, cache, "source")
    target_images = load_images(target, settings.resize_to, cache, "target")
    report_bad_images(source_images.problems | target_images.problems, settings.skip_bad_images)
    if not target_images:
        raise InputError(f"None of the images in {target.origin} can be read.")

    usable = {source.labels[index] for index in source_images.indices}
    class_names = [name for name in source.class_names if name in usable]
    _check_classes(class_names, source.origin)
    labels = number_labels(source, {name: number for number, name in enumerate(class_names)})
    source_images = source_images.where(labels[source_images.indices] >= 0)
    domains = Domains(source_images, labels[source_images.indices], target_images, class_names)

    target_labels, unknown = match_classes(source, class_names, target)
    paths = [target.paths[index] for index in target_images.indices]
    return domains, TargetKey(paths, target_labels[target_images.indices], unknown)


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


def describe(domains: Domains, batch_size: int) -> None:
    logger.info(
        f"Source: {len(domains.source):,} images in {len(domains.class_names):,} classes. "
        f"Target: {len(domains.target):,} images."
    )
    if min(len(domains.source), len(domains.target)) < batch_size:
        logger.info(f"A domain has fewer images than a batch of {batch_size}, so they will repeat.")
    if shared := int(np.isin(domains.target.digests, domains.source.digests).sum()):
        logger.warning(f"{shared:,} of the target's images are also in the source.")
