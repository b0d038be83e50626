"""A run's `model.keras`, and the files that go with it."""

import zipfile
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tfuda.backbones.input_form import InputForm
from tfuda.backbones.own_classifier import OwnClassifier
from tfuda.data.store.scaling import KeptRange
from tfuda.data.store.value_range import ValueRange
from tfuda.errors import InputError, first_line
from tfuda.files import staged
from tfuda.fitting.classifier import Classifier
from tfuda.run.folder import FORMAT_VERSION, RunFolder, read_json, write_json
from tfuda.surgery.transplant import transplant
from tfuda.training.resize import ANTIALIASED, CENTER_CROP
from tfuda.types import DomainName

_VALUE_RANGES = "value_ranges.json"


def write_classifier(
    folder: RunFolder, classifier: Classifier, for_source: Classifier, resize: str
) -> None:
    """Of the source's model, only the weights that differ are kept, by their positions."""
    if own := classifier.own:
        form = {"pixel_range": own.form.pixel_range}
        form["channel_order"] = "bgr" if own.form.is_bgr else "rgb"
        sizes = {"image_size": own.image_size, "resize_to": classifier.resize_to, "resize": resize}
        write_json(folder.model_input, form | sizes)
    model, other = classifier.stored, for_source.stored
    if len(other.weights) != len(model.weights):
        other = transplant(model, other)
    pairs = enumerate(zip(model.get_weights(), other.get_weights(), strict=True))
    differing = {str(i): new for i, (old, new) in pairs if not np.array_equal(old, new)}
    with staged(folder.source_weights) as partial:
        np.savez(partial, allow_pickle=False, format_version=FORMAT_VERSION, **differing)
    with staged(folder.model) as partial:
        model.save(partial)


def read_classifier(
    folder: RunFolder, class_names: list[str], domain: DomainName = "target"
) -> Classifier:
    folder.check_model_is_whole()
    try:
        model = keras.saving.load_model(folder.model, compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(f"{folder.model} cannot be loaded: {first_line(error)}") from error
    if domain == "source":
        _load_source_weights(folder, model)
    if sizes := folder.read_model_input():
        own = OwnClassifier(model, str(folder.model), sizes["image_size"], stored_form(folder))
        return Classifier(model, class_names, sizes["resize_to"], own)
    return Classifier(model, class_names, model.get_layer(CENTER_CROP).input.shape[1])


def stored_form(folder: RunFolder) -> InputForm:
    """What `model.keras` takes."""
    stored = folder.read_model_input()
    return InputForm(stored["pixel_range"], stored.get("channel_order")) if stored else InputForm()


def stored_resize(metrics: Mapping[str, Any]) -> str:
    return metrics["settings"].get("resize", ANTIALIASED)


def write_value_ranges(folder: RunFolder, ranges: Mapping[DomainName, KeptRange]) -> None:
    """A run of 8-bit images has no such file."""
    if ranges:
        write_json(folder.path / _VALUE_RANGES, {d: kept._asdict() for d, kept in ranges.items()})


def read_value_range(folder: RunFolder, domain: DomainName = "target") -> KeptRange | None:
    path = folder.path / _VALUE_RANGES
    stored = read_json(path, (), folder.repair).get(domain) if path.exists() else None
    return KeptRange(**stored | {"range": ValueRange(*stored["range"])}) if stored else None


def _load_source_weights(folder: RunFolder, model: keras.Model) -> None:
    try:
        with np.load(folder.source_weights, allow_pickle=False) as stored:
            for position in filter(str.isdecimal, stored):
                model.weights[int(position)].assign(stored[position])
    except (EOFError, IndexError, OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{folder.source_weights} is missing or damaged; the first release wrote none. "
            f"{folder.repair}"
        ) from error
