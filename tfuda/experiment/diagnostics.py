"""Collecting `diagnostics.npz`: all that the report draws."""

import os
from pathlib import Path

import keras
import numpy as np

from tfuda.backbones.inference import infer
from tfuda.backbones.resize import resize
from tfuda.data.store.images import Images
from tfuda.experiment.domains import TargetKey
from tfuda.experiment.folder import FORMAT_VERSION
from tfuda.experiment.selection import Observed
from tfuda.experiment.trainer import Trained, Trainer
from tfuda.files import staged
from tfuda.layers import TransNorm
from tfuda.surgery import fold_transnorm
from tfuda.surgery.cut import cut, graph_layers
from tfuda.types import DOMAINS

_DOUBTFUL_IMAGES = 24
_THUMBNAIL_SIZE = 112
_CHANNELS_EACH_END = 3
_IMAGES_PER_DOMAIN = 2


def write_diagnostics(
    path: Path, adapted: Observed, baseline: Observed, key: TargetKey, spot_check: np.ndarray
) -> None:
    trained, trainer, domains = adapted.trained, adapted.trainer, adapted.trainer.domains
    doubtful = np.argsort(adapted.outcomes.target.confidence, kind="stable")[:_DOUBTFUL_IMAGES]
    arrays = {
        "format_version": np.array(FORMAT_VERSION),
        "source_labels": domains.source_labels[: len(adapted.outcomes.source.features)],
        "target_labels": key.labels,
        **{f"curve_{name}": np.array(values) for name, values in trained.curves.items()},
        **_gallery("doubtful", doubtful, domains.target, key),
        **_gallery("spot_check", spot_check, domains.target, key),
        **_alphas(trained),
        **_channel_maps(trained, trainer),
    }
    for name, outcomes in (("adapted", adapted.outcomes), ("baseline", baseline.outcomes)):
        arrays[f"{name}_classes"] = outcomes.target.classes
        arrays[f"{name}_confidence"] = outcomes.target.confidence
        arrays |= {f"{name}_{d}_features": getattr(outcomes, d).features for d in DOMAINS}
    with staged(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)


def _thumbnails(images: np.ndarray) -> np.ndarray:
    return resize(images, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)).numpy()


def _gallery(
    name: str, positions: np.ndarray, target: Images, key: TargetKey
) -> dict[str, np.ndarray]:
    if not len(positions):
        return {}
    # The report is passed around, so it keeps the folders above the target to itself.
    shared = len(os.path.commonpath({os.path.dirname(path) for path in key.paths}))
    return {
        f"{name}_positions": positions,
        f"{name}_names": np.array([key.paths[index][shared:].lstrip("/\\") for index in positions]),
        f"{name}_thumbnails": _thumbnails(target.read(positions)),
    }


def _transnorms(model: keras.Model) -> list[TransNorm]:
    return [layer for layer in graph_layers(model) if isinstance(layer, TransNorm)]


def _alphas(trained: Trained) -> dict[str, np.ndarray]:
    layers = _transnorms(trained.method.backbone) + _transnorms(trained.method.bottleneck)
    alphas = {f"alpha_{index}": np.asarray(layer.alpha) for index, layer in enumerate(layers)}
    return alphas | {"alpha_layers": np.array([layer.name for layer in layers], str)}


def _channel_maps(trained: Trained, trainer: Trainer) -> dict[str, np.ndarray]:
    """The first adapted layer's most and least transferable channels, on a few images."""
    backbone = trained.method.backbone
    spatial = [n for n in _transnorms(backbone) if n.trainable and len(n.output.shape) == 4]
    if not spatial:
        return {}
    layer = spatial[0]
    alpha = np.asarray(layer.alpha)
    ranked = np.argsort(-alpha)
    channels = np.concatenate([ranked[:_CHANNELS_EACH_END], ranked[-_CHANNELS_EACH_END:]])
    images, maps = [], []
    for domain in DOMAINS:
        count = min(_IMAGES_PER_DOMAIN, len(getattr(trainer.domains, domain)))
        crops = trainer.inputs(trained.settings, domain)(np.arange(count))
        outputs = infer(fold_transnorm(cut(backbone, layer), domain), crops)
        images.append(_thumbnails(crops))
        maps.append(np.moveaxis(np.asarray(outputs, "float32"), layer.axis, 1)[:, channels])
    return {
        "channel_layer": np.array(layer.name),
        "channel_numbers": channels,
        "channel_alphas": alpha[channels],
        "channel_domains": np.repeat(DOMAINS, [len(batch) for batch in images]),
        "channel_images": np.concatenate(images),
        "channel_maps": np.concatenate(maps),
    }
