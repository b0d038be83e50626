"""Exporting a run's model: once, never among another run's versions, nor over a better one."""

import dataclasses
import functools
import hashlib
import io
import json
import logging
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from tfuda.data.store.value_range import USUAL_RANGES
from tfuda.export.saved_model import EXTRAS, write_saved_model
from tfuda.export.servable import Servable, servable_of
from tfuda.export.versions import versions
from tfuda.fitting.classifier import Classifier
from tfuda.run.folder import RunFolder
from tfuda.run.stored_classifier import read_classifier, read_value_range, stored_resize
from tfuda.training.resize import resize
from tfuda.types import DomainName

logger = logging.getLogger(__name__)

_ORIGIN = "origin.json"


def default_export_dir(folder: RunFolder, class_names: list[str]) -> Path:
    """`saved_models/NAME`, with a suffix where a run of that name in another folder has it."""
    origin = _origin(folder)
    plain = Path("saved_models", os.path.basename(os.path.abspath(folder.path)))
    if not (found := versions(plain)):
        return plain
    if stored := _read(found[-1], _ORIGIN):
        is_ours = any(stored.get(key) == origin[key] for key in ("model", "folder"))
    else:
        is_ours = _read(found[-1], "class_names.json") == class_names
    return plain if is_ours else plain.with_name(f"{plain.name}-{origin['folder'][:8]}")


def publish(
    folder: RunFolder,
    metrics: Mapping[str, Any],
    export_dir: str | None,
    classifier: Classifier | None = None,
) -> str | None:
    """Returns the version that holds the run's model, and writes one if none does.

    A server loads the highest version, so a model that adapting made worse is not added to a
    folder that has one; the result is then None.

    Args:
        export_dir: The flag, if it was given.
        classifier: The folder's, where it is still in memory.
    """
    names, origin = metrics["class_names"], _origin(folder, metrics["settings"])
    place = Path(export_dir or default_export_dir(folder, names)).expanduser()
    found = versions(place)
    for version in reversed(found):
        if _holds(version, origin, metrics.get("saved_model")):
            return os.path.abspath(version)
    if found and is_worse_than_baseline(metrics):
        # A run calls this before and after it finishes, and says it once.
        if folder.is_finished:
            logger.warning(
                f"Adapting made the model worse, so no version was added to {place}, where a "
                "server would switch to it. `tfuda export` adds one on request."
            )
        return None
    return os.path.abspath(add_version(folder, metrics, place, classifier=classifier))


def add_version(
    folder: RunFolder,
    metrics: Mapping[str, Any],
    export_dir: Path,
    domain: DomainName = "target",
    classifier: Classifier | None = None,
) -> Path:
    origin = _origin(folder, metrics["settings"], "" if domain == "target" else f":{domain}")
    classifier = classifier or read_classifier(folder, metrics["class_names"], domain)
    servable = as_servable(classifier, folder, stored_resize(metrics), domain)
    return write_saved_model(servable, export_dir, {_ORIGIN: origin})


def is_worse_than_baseline(metrics: Mapping[str, Any]) -> bool:
    """By the run's verdict, or by its held-out accuracy, or else by that on the whole target."""
    if (metrics.get("verdict") or {}).get("finding") == "likely hurt":
        return True
    for name in ("target_held_out_accuracy", "target_accuracy"):
        after, before = metrics.get(name), (metrics.get("baseline") or {}).get(name)
        if after is not None and before is not None:
            return after < before
    return False


def as_servable(
    classifier: Classifier, folder: RunFolder, method: str, domain: DomainName
) -> Servable:
    to_size = functools.partial(resize, method=method)
    servable = servable_of(classifier.model, classifier.class_names, resize=to_size)
    kept = read_value_range(folder, domain)
    # Arrays of ordinary pixels say nothing about the files that will be served.
    if kept and (kept.is_of_files or kept.range not in USUAL_RANGES):
        return dataclasses.replace(servable, value_range=kept.range)
    return servable


def _holds(version: Path, origin: dict[str, str], recorded: str | None) -> bool:
    if not (stored := _read(version, _ORIGIN)):
        # Release 1 wrote no origin, and only its `metrics.json` names the version.
        return recorded is not None and version.resolve() == Path(recorded).resolve()
    same = {key for key, value in origin.items() if stored.get(key) == value}
    # A run that failed late saves the same weights again, in a file with other bytes.
    return "model" in same or {"weights", "folder"} <= same


def _origin(folder: RunFolder, settings: object = None, suffix: str = "") -> dict[str, str]:
    """Hashes, because a served model should not reveal the paths of the machine that made it."""
    folder.check_model_is_whole()
    with folder.model.open("rb") as file:
        model = hashlib.file_digest(file, "sha256")
    with zipfile.ZipFile(folder.model) as archive, archive.open("model.weights.h5") as packed:
        weights = hashlib.file_digest(cast(io.BufferedIOBase, packed), "sha256")
    # Another run in the same folder may keep the weights, and differ in classes or scaling.
    weights.update(json.dumps(settings, sort_keys=True).encode())
    return {
        "model": model.hexdigest() + suffix,
        "weights": weights.hexdigest() + suffix,
        "folder": hashlib.sha256(bytes(folder.path.resolve())).hexdigest(),
    }


def _read(version: Path, name: str) -> Any:
    try:
        return json.loads((version / EXTRAS / name).read_bytes())
    except (OSError, ValueError):
        return None
