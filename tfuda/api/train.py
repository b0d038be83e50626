"""`tfuda.train`."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import keras

from tfuda.api.boundary import called_from_python
from tfuda.api.keywords import OtherSettings
from tfuda.api.run import Place, Run
from tfuda.config.plugins import load_plugin
from tfuda.config.resolve import resolve
from tfuda.run.objects import name_objects
from tfuda.run.run import run


def train(
    *,
    source: Any = None,
    target: Any = None,
    model: keras.Model | Run | Place | None = None,
    class_names: Iterable[str] | Place | None = None,
    new_classes: Iterable[str] | Place | None = None,
    target_labels: Mapping[Any, Any] | Iterable[Any] | Place | None = None,
    output_dir: Place | None = None,
    method: str | None = None,
    teacher: Place | None = None,
    backbone: keras.Model | Place | None = None,
    freeze_backbone: bool | None = None,
    open_set: bool | None = None,
    steps: int | None = None,
    skip_bad_images: bool | None = None,
    **settings: Unpack[OtherSettings],
) -> Run:
    """Runs `tfuda train` from Python. Each flag is a keyword, and None takes its default.

    Args:
        source: Labelled images: a path, a list of paths for several sources, `(images, labels)`
            or a dataset. Pixels are from 0 to 255, or from 0 to 1.
        target: The images to adapt to, in those forms or without labels.
        model: A finished classifier to adapt, which is left as it is, or an earlier run.
        class_names: The `model`'s outputs in order, or the classes of a run without a source.
        new_classes: Classes to add to the `model`.
        target_labels: `{path or row number: class}` for a few target images, a table of
            `path,true_class`, or a list of those.
        output_dir: The run's folder. By default under `runs/`.
        method: By default `"auto"`.
        teacher: By default SigLIP 2, under `"auto"`. `"none"` downloads no teacher.
        backbone: A name, a file or a Keras model, for a new head. By default `"ResNet50"`.
        **settings: The other flags.

    Returns:
        The finished run. On workers other than the chief, it is empty.

    Raises:
        ValueError: If the settings or the files are at fault; the message says how.
    """
    given: dict[str, Any] = {**locals(), **settings}
    del given["settings"]
    with called_from_python():
        if plugin := given.pop("plugin", None):
            load_plugin(plugin)
        given, in_memory = name_objects(given)
        return Run(run(resolve(given), in_memory))
