"""From settings and domains to a trained method."""

import dataclasses
import functools
import logging
from typing import Any

import keras
import numpy as np

from tfuda.backbones import Backbone
from tfuda.data.augment import Augmentation
from tfuda.data.batches import Batches
from tfuda.data.features import FeatureExtractor
from tfuda.data.resize import center_crop
from tfuda.data.rows import Reader
from tfuda.errors import InputError
from tfuda.experiment.domains import Domains, cache_of
from tfuda.experiment.folder import RunFolder
from tfuda.experiment.settings import Settings
from tfuda.methods import METHODS, Method
from tfuda.methods.options import Options
from tfuda.progress import format_duration
from tfuda.surgery import replace_batchnorm
from tfuda.surgery.graph import all_layers
from tfuda.surgery.rewrite import rewrite
from tfuda.training.checkpoints import Curves
from tfuda.training.devices import Devices, has_gpu
from tfuda.training.loop import Loop
from tfuda.types import DOMAINS, DomainName

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trained:
    """A trained method, and each domain's inputs to it at inference: features or centre crops."""

    settings: Settings
    method: Method
    curves: Curves
    inputs: dict[DomainName, Reader]


@dataclasses.dataclass(frozen=True)
class Trainer:
    """What a run and its baseline share. The backbone is copied, and never trained in place."""

    settings: Settings
    backbone: Backbone
    domains: Domains
    devices: Devices
    folder: RunFolder

    def train(self, settings: Settings, subfolder: str = "") -> Trained:
        keras.utils.set_random_seed(settings.seed)
        with self.devices.strategy.scope():
            method = self._build_method(settings)
            method.compile(jit_compile="auto" if settings.xla is None else settings.xla)
        images = {domain: getattr(self.domains, domain).read for domain in DOMAINS}
        stored = self.features if settings.freeze_backbone else images
        batches = Batches(
            stored["source"],
            self.domains.source_labels,
            None if settings.method == "source_only" else stored["target"],
            len(self.domains.target),
            settings.batch_size,
            settings.seed,
            settings.balance_source,
            augmentation_of(settings),
        )
        curves = Loop(
            method,
            batches.dataset,
            self.devices,
            settings.steps,
            settings.checkpoint_every,
            checkpoint_dir=self.folder.checkpoints / subfolder,
            tensorboard_dir=self.folder.tensorboard / (subfolder or "train"),
            title=f"Training {settings.method} + {settings.norm}",
            announce_pace=functools.partial(_announce_pace, settings),
        ).run()
        if not settings.freeze_backbone:
            stored = {
                d: functools.partial(_crops, r, settings.image_size) for d, r in images.items()
            }
        return Trained(settings, method, curves, stored)

    @functools.cached_property
    def features(self) -> dict[DomainName, Reader]:
        extractor = FeatureExtractor(self.backbone, cache_of(self.settings))
        return {
            domain: extractor.reader(getattr(self.domains, domain), domain) for domain in DOMAINS
        }

    def _build_method(self, settings: Settings) -> Method:
        kind = METHODS[settings.method]
        names = {*(field.name for field in dataclasses.fields(Options)), *kind.own_arguments}
        arguments: dict[str, Any] = {k: v for k, v in settings.applicable().items() if k in names}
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
        network = self.backbone.model
        if settings.norm == "transnorm" and _batch_norms(network):
            try:
                network = replace_batchnorm(
                    network, preserve_outputs=bool(settings.preserve_outputs)
                )
            except ValueError as error:
                raise InputError(f"{error} Or pass --norm=bn or --freeze_backbone.") from error
        elif settings.norm == "transnorm":
            logger.info("The backbone has no batch normalization, so only the head gets TransNorm.")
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


def augmentation_of(settings: Settings) -> Augmentation | None:
    if settings.augment is None:
        return None
    return Augmentation(settings.augment, settings.resize_to, settings.image_size)


def _batch_norms(model: keras.Model) -> list[keras.Layer]:
    return [
        layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)
    ]


def _crops(read: Reader, size: int, positions: np.ndarray) -> np.ndarray:
    return center_crop(read(positions), size).astype("float32")


def _announce_pace(settings: Settings, seconds: float, steps_left: int) -> None:
    if settings.is_pretrained and not settings.freeze_backbone and not has_gpu():
        logger.warning(
            f"There is no GPU: at {seconds:.1f} seconds a step, training the whole network will "
            f"take about {format_duration(seconds * steps_left)}. On a CPU, --freeze_backbone "
            "takes minutes; for Office-31 that is --flagfile=recipes/office31_cpu.flags."
        )
