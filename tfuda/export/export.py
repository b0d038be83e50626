"""Writing a classifier into the next version folder."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import keras
import tensorflow as tf

from tfuda.export.signatures import serving_signatures
from tfuda.export.warmup import write_warmup_requests
from tfuda.files import remove_partial_files, staged
from tfuda.layers import DomainNorm
from tfuda.methods import Method
from tfuda.surgery import fold_transnorm
from tfuda.surgery.fuse import fuse_for_inference
from tfuda.surgery.graph import calls, contains
from tfuda.types import Tensor

EXTRAS = "assets.extra"


def export_saved_model(
    model: keras.Model,
    export_dir: str | os.PathLike,
    class_names: Sequence[str] | None = None,
    *,
    preprocess: Callable[[Tensor], Tensor] | None = None,
    image_size: int | None = None,
) -> Path:
    """Writes a float32 SavedModel of stock operations to `export_dir/<next integer>`.

    Its signatures are `serving_default`, for JPEG or PNG `image_bytes`, and `serving_pixels`, for
    uint8 `images`. Both resize their input, and return `probabilities`, `class_ids` and `classes`.

    Args:
        model: A tfuda method, or any Keras model from RGB images to class probabilities.
        export_dir: The folder that TensorFlow Serving watches.
        class_names: By default, the class numbers.
        preprocess: What was done to the training images, such as Keras Applications'
            `preprocess_input`. It gets float32 pixels from 0 to 255, as a tensor.
        image_size: Needed only for a model that takes images of any size.

    Returns:
        The new version's folder.
    """
    return export_version(model, Path(export_dir), class_names, {}, preprocess, image_size)


def versions(export_dir: Path) -> list[Path]:
    """Oldest first."""
    found = (path for path in export_dir.glob("*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))


def export_version(
    model: keras.Model,
    root: Path,
    class_names: Sequence[str] | None,
    extras: Mapping[str, Any],
    preprocess: Callable[[Tensor], Tensor] | None = None,
    image_size: int | None = None,
) -> Path:
    """`export_saved_model`, which also writes `extras` as JSON files beside the class names."""
    if isinstance(model, Method):
        model = model.classifier()
    elif contains(model, DomainNorm):
        model = fold_transnorm(model)
    model = fuse_for_inference(model)
    size = (image_size, image_size) if image_size else _image_size(model)
    count = model.outputs[0].shape[-1]
    names = [str(name) for name in (range(count) if class_names is None else class_names)]
    if len(names) != count:
        raise ValueError(f"The model has {count} classes. Received: {len(names)} class names")

    signatures = serving_signatures(model, names, size, preprocess or tf.identity)
    # Tracking the Keras model instead would store every weight twice.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]

    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".lock"):
        remove_partial_files(root)
        version = root / str(max((int(path.name) for path in versions(root)), default=0) + 1)
        with staged(version) as partial:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(module, str(partial), signatures, options)
            extra = partial / EXTRAS
            extra.mkdir()
            for name, content in {"class_names.json": names, **extras}.items():
                (extra / name).write_text(json.dumps(content))
            write_warmup_requests(extra, size)
    return version


def _image_size(model: keras.Model) -> tuple[int, int]:
    shapes = [tensor.shape for tensor in model.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][-1] != 3:
        raise ValueError(f"The model must take one batch of RGB images. Received: shapes={shapes}")
    first = calls(model)[0].operation
    if isinstance(first, keras.layers.Resizing) and None in shapes[0][1:3]:
        return first.height, first.width
    if None in shapes[0][1:3]:
        raise ValueError(
            "The model takes images of any size, so pass the `image_size` that it was trained at. "
            f"Received: input shape {shapes[0]}"
        )
    return shapes[0][1:3]
