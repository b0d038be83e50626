"""Finding and loading what settings name: the images, the backbone and the user's model."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from tfuda.backbones import Backbone, kind_of, load_backbone
from tfuda.backbones.input_form import declared_resize
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.backbones.own_model import OwnBackbone
from tfuda.config.class_names import split_names
from tfuda.config.settings import Settings
from tfuda.data.readers.find import find_images
from tfuda.data.readers.listing import Listing
from tfuda.data.readers.locate import IN_MEMORY
from tfuda.data.readers.pool import pooled
from tfuda.data.store.cache import Cache
from tfuda.data.store.scaling import KeptRange, announce_range, applied_range, scaled
from tfuda.fitting.task import AnswerKey, Task, load_task
from tfuda.run.class_order import check_numbered_target, first_class_names
from tfuda.run.earlier_labels import EarlierLabels, read_earlier_labels
from tfuda.run.given_model import (
    GivenModel,
    check_range_can_be_told,
    open_model,
    run_of,
    settle_backbone,
    settle_model,
    with_more_outputs,
)
from tfuda.run.stored_classifier import read_value_range, stored_resize
from tfuda.types import DOMAINS, DomainName


class Loader:
    """Finds and loads what settings name. The jobs that share one load each thing once."""

    def __init__(
        self, in_memory: Mapping[str, Listing] | None = None, model: keras.Model | None = None
    ) -> None:
        self._model = functools.cache(functools.partial(open_model, model=model))
        self._backbone = functools.cache(load_backbone)
        self._backbone_file = functools.cache(OwnBackbone.open)
        self._earlier_labels = functools.cache(read_earlier_labels)
        self._scaled = functools.cache(self._scale)
        self._listings = dict(in_memory or {})
        self._tasks: dict[tuple, tuple[Task, AnswerKey, OwnClassifier | None]] = {}
        self._settled_backbones: dict[tuple, Backbone] = {}

    def listings(self, s: Settings) -> tuple[Listing | None, Listing]:
        """Their contents are 8-bit, or carry the range that makes them so."""
        target, earlier = self._domain(s, "target")[1][0], self.earlier_labels(s)
        return self._domain(s, "source")[0], earlier.after(target) if earlier else target

    def earlier_labels(self, s: Settings) -> EarlierLabels | None:
        """Those of the run that is the `--model`. Their images follow the target's own."""
        given = self.model(s)
        return self._earlier_labels(given.run) if given and given.run else None

    def value_ranges(self, s: Settings) -> dict[DomainName, KeptRange]:
        """Those of the loaded domains that are not 8-bit. Several sources must agree."""
        found = {d: {*map(applied_range, self._domain(s, d)[1])} - {None} for d in DOMAINS}
        return {d: kept for d in DOMAINS if len(found[d]) == 1 for kept in found[d] if kept}

    def model(self, s: Settings) -> GivenModel | None:
        # What was typed, because the size that a run fills in comes from the model.
        return self._model(s.model, s.given.get("image_size")) if s.model else None

    def inherited(self, s: Settings) -> dict[str, Any]:
        """The defaults that the user's network, or the run that made it, brings along."""
        if given := self.model(s):
            network, run = given.classifier.model, given.run
        elif kind_of(s.backbone) == "file":
            network, run = self._own_backbone(s).network, run_of(s.backbone)
        else:
            return {}
        resize = stored_resize(run.read_metrics()) if run else declared_resize(network)
        is_open = bool(given and given.is_open_set)
        return ({"resize": resize} if resize else {}) | ({"open_set": True} if is_open else {})

    def class_names(self, s: Settings) -> list[str] | None:
        """Those that no source decides: a model's in their likeliest order, or the typed ones."""
        if not (given := self.model(s)):
            return split_names(s.class_names) if s.class_names and not s.source else None
        own, (source, target) = given.classifier, self.listings(s)
        known = split_names(s.class_names) if s.class_names else given.class_names
        new = split_names(s.new_classes) if s.new_classes else []
        names = first_class_names(own.name, own.classes, known, source, new)
        # `adapt` scores nothing, so the order does not matter to it.
        if not (known or source or own.name.startswith(IN_MEMORY)):
            check_numbered_target(own.name, own.classes, target)
        check_range_can_be_told(given, s)
        return names

    def backbone(self, s: Settings) -> Backbone:
        """For its size and its layers. The user's own gets its input form in `network_for`."""
        if given := self.model(s):
            return given.classifier.backbone
        if kind_of(s.backbone) == "file":
            return self._own_backbone(s).unscaled
        # Only fresh weights depend on the seed, so runs with other seeds can share the rest.
        seed = 0 if s.is_pretrained else s.seed
        return self._backbone(
            s.backbone, s.weights, s.image_size, s.feature_layer, s.pixel_range, seed
        )

    def task(self, s: Settings, begun: Mapping[str, str] | None = None) -> tuple[Task, AnswerKey]:
        """The whole task, before any protocol narrows it.

        Args:
            begun: The fingerprints of the run, if it has begun. Its network is fed as before.
        """
        if (key := _task_key(s)) not in self._tasks:
            self._tasks[key] = self._load_task(s, begun or {})
        return self._tasks[key][:2]

    def network_for(
        self, s: Settings, task: Task, begun: Mapping[str, str] | None = None
    ) -> tuple[Backbone, OwnClassifier | None]:
        """The backbone and the user's classifier, in the form that they take images in."""
        if own := self._tasks[_task_key(s)][2]:
            return own.backbone, own
        if kind_of(s.backbone) != "file":
            return self.backbone(s), None
        if (key := (*_task_key(s), s.backbone, s.feature_layer)) not in self._settled_backbones:
            fingerprint = (begun or {}).get("backbone's layers")
            settled = settle_backbone(self._own_backbone(s), s, task, fingerprint)
            self._settled_backbones[key] = settled
        return self._settled_backbones[key], None

    def _load_task(
        self, s: Settings, begun: Mapping[str, str]
    ) -> tuple[Task, AnswerKey, OwnClassifier | None]:
        source, target = self.listings(s)
        load = functools.partial(
            load_task, source, target, s.resize_to, s.resize, cache_of(s), s.skip_bad_images
        )
        first, given = self.class_names(s), self.model(s)
        new = split_names(s.new_classes) if s.new_classes else []
        # An open set's unknown class is added to the task later, and stays the last output.
        has_unknown = bool(given and given.is_open_set and s.open_set)

        def all_of(outputs: list[str]) -> list[str]:
            return [*(outputs[:-1] if has_unknown else outputs), *new]

        task, key = load(first and all_of(first))
        for domain in DOMAINS:
            for listing in self._domain(s, domain)[1]:
                announce_range(listing)
        if not (given and first):
            return task, key, None
        count = len(task.class_names) - len(new)
        is_old = task.source_labels < count
        old = dataclasses.replace(
            task,
            source=task.source.where(is_old),
            source_labels=task.source_labels[is_old],
            class_names=first,
        )
        own, names = settle_model(given, s, old, source, begun.get("model"))
        if names != first:
            task, key = load(all_of(names))
        own = with_more_outputs(own, count, len(new) + bool(s.open_set and not has_unknown))
        start = len(self._domain(s, "target")[1][0].paths)
        return dataclasses.replace(task, new_classes=len(new), earlier_start=start), key, own

    def _own_backbone(self, s: Settings) -> OwnBackbone:
        return self._backbone_file(s.backbone, s.given.get("image_size"), s.feature_layer)

    def _domain(self, s: Settings, domain: DomainName) -> tuple[Listing | None, list[Listing]]:
        """A domain, and the listings that it is pooled from. Each has a range of its own."""
        locations = tuple(s.sources) if domain == "source" else (s.target,)
        for location in locations:
            if location not in self._listings:
                self._listings[location] = find_images(location, s.data_dir, cache_of(s))
        given = self.model(s)
        kept = read_value_range(given.run, domain) if given and given.run else None
        return self._scaled(locations, f"--{domain}_range", getattr(s, f"{domain}_range"), kept)

    def _scale(
        self, locations: tuple[str, ...], flag: str, given: str | None, kept: KeptRange | None
    ) -> tuple[Listing | None, list[Listing]]:
        parts = [scaled(self._listings[each], flag, given, kept) for each in locations]
        return pooled(parts) if parts else None, parts


def _task_key(s: Settings) -> tuple:
    images = s.source, s.target, s.source_range, s.target_range, s.resize_to, s.resize
    return (
        *images,
        s.model,
        s.class_names,
        s.new_classes,
        s.open_set,
        s.pixel_range,
        s.channel_order,
    )


def cache_of(settings: Settings) -> Cache:
    return Cache(Path(os.path.expanduser(settings.cache_dir)), settings.cache_limit_gb * 1e9)
