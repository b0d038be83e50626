"""From settings and domains to a trained method."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from tfuda.backbones import Backbone
from tfuda.backbones.resize import crop_view, resize
from tfuda.data.batches import Batches
from tfuda.data.features import FeatureExtractor
from tfuda.data.store.rows import Reader
from tfuda.errors import InputError
from tfuda.evaluation.neighbours import nearest_neighbours
from tfuda.experiment.domains import Domains, cache_of
from tfuda.experiment.folder import RunFolder
from tfuda.experiment.settings import Settings
from tfuda.layers import ABLATIONS
from tfuda.methods import METHODS, Method
from tfuda.methods.options import Options
from tfuda.progress import format_duration
from tfuda.surgery.adabn import adabn
from tfuda.surgery.graph import all_layers
from tfuda.surgery.replace import replace_batchnorm_with
from tfuda.surgery.rewrite import rewrite
from tfuda.training.checkpoints import Curves
from tfuda.training.devices import Devices, has_gpu
from tfuda.training.loop import Loop
from tfuda.training.pseudo_labels import PseudoLabeller
from tfuda.types import DOMAINS, DomainName

logger = logging.getLogger(__name__)

# Enough images to estimate a mean and a variance by.
_ADABN_IMAGES = 10_000
# The label-free scores compare all pairs of this many target images.
SCORED_SIZE = 3000
_THUMBNAIL_SIZE = (16, 16)

# Given a method and its settings, makes the function that adds points to its curves.
Watcher = Callable[[Method, Settings], Callable[[], Mapping[str, float]]]


@dataclasses.dataclass(frozen=True)
class Trained:
    """A trained method, and what it gives for inference on each domain."""

    settings: Settings
    method: Method
    curves: Curves
    classifiers: dict[DomainName, keras.Model]


@dataclasses.dataclass(frozen=True)
class Trainer:
    """What a run and its baseline share. The backbone is copied, and never trained in place."""

    settings: Settings
    backbone: Backbone
    domains: Domains
    devices: Devices
    folder: RunFolder

    def train(
        self, settings: Settings, subfolder: str = "", watcher: Watcher | None = None
    ) -> Trained:
        keras.utils.set_random_seed(settings.seed)
        with self.devices.strategy.scope():
            method = self._build_method(settings)
            method.compile(jit_compile="auto" if settings.xla is None else settings.xla)
        curves = Loop(
            method,
            self._batches(settings).dataset,
            self.devices,
            settings.steps,
            settings.checkpoint_every,
            checkpoint_dir=self.folder.checkpoints / subfolder,
            tensorboard_dir=self.folder.tensorboard / (subfolder or "train"),
            title=f"Training {settings.method} + {settings.norm}",
            announce_pace=functools.partial(_announce_pace, settings),
            watch=watcher(method, settings) if watcher else None,
        ).run()
        domains = DOMAINS if self.devices.is_chief else ()
        classifiers = {domain: self._classifier(settings, method, domain) for domain in domains}
        return Trained(settings, method, curves, classifiers)

    @property
    def fingerprints(self) -> dict[str, str]:
        """Hashes of what the run starts from, beside its settings."""
        fingerprints = self.domains.fingerprints()
        if self.settings.is_pretrained:
            fingerprints["backbone's weights"] = self.backbone.weights_fingerprint
        return fingerprints

    def inputs(self, settings: Settings, domain: DomainName, view: int = 0) -> Reader:
        """What a method takes at inference: one fixed crop of each image, or its features."""
        if settings.freeze_backbone:
            return self.features(domain, view)
        read = getattr(self.domains, domain).read
        return lambda positions: crop_view(read(positions), settings.image_size, view).astype(
            "float32"
        )

    def features(self, domain: DomainName, view: int = 0) -> Reader:
        return self._extractor.reader(getattr(self.domains, domain), domain, view)

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        """Similar target images by the initial features, or by pixels where those are random."""
        positions = np.arange(min(len(self.domains.target), SCORED_SIZE))
        if self.settings.is_pretrained:
            return nearest_neighbours(self.features("target")(positions))
        chunks = np.array_split(positions, len(positions) // 64 + 1)
        small = [resize(self.domains.target.read(chunk), _THUMBNAIL_SIZE) for chunk in chunks]
        return nearest_neighbours(
            np.concatenate(small, dtype="float32").reshape(len(positions), -1)
        )

    @functools.cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.backbone, cache_of(self.settings))

    def _batches(self, settings: Settings) -> Batches:
        def stored(domain: DomainName) -> Reader:
            images = getattr(self.domains, domain)
            return self.features(domain) if settings.freeze_backbone else images.read

        labels = self.domains.source_labels[: self.domains.trained_on]
        target_count, pseudo_labels = self._count(settings, "target"), None
        if METHODS[settings.method].takes_pseudo_labels:
            source, target = map(self.features, DOMAINS)
            pseudo_labels = PseudoLabeller().label(source, labels, target, target_count)
        return Batches(
            stored("source"),
            labels,
            None if settings.method == "source_only" else stored("target"),
            target_count,
            settings.batch_size,
            settings.seed,
            settings.balance_source,
            settings.augmentation,
            pseudo_labels,
        )

    def _count(self, settings: Settings, domain: DomainName) -> int:
        """How many of the domain's first images training may see."""
        if domain == "source":
            return self.domains.trained_on
        return max(round((settings.target_share or 1) * len(self.domains.target)), 1)

    def _classifier(self, settings: Settings, method: Method, domain: DomainName) -> keras.Model:
        classifier = method.classifier(domain)
        if settings.norm != "adabn":
            return classifier
        count = min(self._count(settings, domain), _ADABN_IMAGES)
        chunks = np.array_split(np.arange(count), max(count // settings.batch_size, 1))
        return adabn(classifier, map(self.inputs(settings, domain), chunks))

    def _build_method(self, settings: Settings) -> Method:
        kind = METHODS[settings.method]
        names = {*(field.name for field in dataclasses.fields(Options)), *kind.own_arguments}
        arguments: dict[str, Any] = {k: v for k, v in settings.applicable().items() if k in names}
        arguments["norm"] = _trained_norm(settings)
        return kind(
            self._network(settings),
            len(self.domains.class_names),
            total_steps=settings.steps if settings.stretch_schedules else None,
            synchronized=settings.sync_norm,
            dtype=settings.precision,
            **arguments,
        )

    def _network(self, settings: Settings) -> keras.Model:
        if settings.freeze_backbone:
            features = keras.Input(self.backbone.model.output_shape[1:])
            return keras.Model(features, keras.layers.Identity()(features), name="cached_features")
        network, norm = self.backbone.model, _trained_norm(settings)
        if norm != "bn" and _batch_norms(network):
            try:
                network = replace_batchnorm_with(
                    norm, network, preserve_outputs=bool(settings.preserve_outputs)
                )
            except ValueError as error:
                raise InputError(f"{error} Or pass --norm=bn or --freeze_backbone.") from error
        elif norm != "bn":
            name = "TransNorm" if settings.norm == "transnorm" else "AutoDIAL"
            logger.info(f"The backbone has no batch normalization, so only the head gets {name}.")
        if network is self.backbone.model or settings.precision != "float32":
            network = rewrite(network, dtype=settings.precision)
        if not network.trainable_weights:
            logger.warning("Every layer of the backbone was saved frozen, so only the head learns.")
        for layer in all_layers(network):
            if hasattr(layer, "synchronized"):
                layer.synchronized = settings.sync_norm
        for layer in _batch_norms(network):
            # At Keras Applications' 0.99 or 0.999, a short run's statistics would lag far behind.
            layer.momentum = min(layer.momentum, 0.9)
        return network


def _trained_norm(settings: Settings) -> str:
    """AdaBN differs from batch normalization only after training."""
    if settings.alpha in ABLATIONS:
        return f"transnorm:{settings.alpha}"
    return "bn" if settings.norm == "adabn" else settings.norm


def _batch_norms(model: keras.Model) -> list[keras.Layer]:
    return [
        layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)
    ]


def _announce_pace(settings: Settings, seconds: float, steps_left: int) -> None:
    if settings.is_pretrained and not settings.freeze_backbone and not has_gpu():
        logger.warning(
            f"There is no GPU: at {seconds:.1f} seconds a step, training the whole network will "
            f"take about {format_duration(seconds * steps_left)}. On a CPU, --freeze_backbone "
            "takes minutes; for Office-31 that is --flagfile=recipes/office31_cpu.flags."
        )
