"""Exporting a run's model: once, and never among another run's versions."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from tfuda.export.saved_model import EXTRAS, write_saved_model
from tfuda.export.servable import Servable, servable_of
from tfuda.export.versions import versions
from tfuda.fitting.classifier import Classifier
from tfuda.run.folder import RunFolder
from tfuda.run.stored_classifier import read_classifier
from tfuda.training.resize import resize
from tfuda.types import DomainName

_ORIGIN = "origin.json"


def default_export_dir(folder: RunFolder, class_names: list[str]) -> Path:
    """`saved_models/NAME`, with a suffix where a run of that name in another folder has it."""
    origin = _origin(folder)
    plain = Path("saved_models", os.path.basename(os.path.abspath(folder.path)))
    if not (found := versions(plain)):
        return plain
    if stored := _read(found[-1], _ORIGIN):
        is_ours = any(stored.get(key) == value for key, value in origin.items())
    else:
        is_ours = _read(found[-1], "class_names.json") == class_names
    return plain if is_ours else plain.with_name(f"{plain.name}-{origin['folder'][:8]}")


def publish(
    folder: RunFolder,
    class_names: list[str],
    export_dir: Path,
    recorded: str | None = None,
    always: bool = False,
    domain: DomainName = "target",
    classifier: Classifier | None = None,
) -> Path:
    """Returns the version that holds the run's model, and writes one if none does, or `always`.

    Args:
        recorded: The version that `metrics.json` names. Release 1 left no other trace in it.
        classifier: The folder's, where it is still in memory.
    """
    origin = _origin(folder)
    origin["model"] += "" if domain == "target" else f":{domain}"
    for version in [] if always else reversed(versions(export_dir)):
        stored = _read(version, _ORIGIN)
        is_recorded = recorded and not stored and version.resolve() == Path(recorded).resolve()
        if is_recorded or (stored and stored.get("model") == origin["model"]):
            return version
    classifier = classifier or read_classifier(folder, class_names, domain)
    return write_saved_model(as_servable(classifier), export_dir, {_ORIGIN: origin})


def as_servable(classifier: Classifier) -> Servable:
    return servable_of(classifier.model, classifier.class_names, resize=resize)


def _origin(folder: RunFolder) -> dict[str, str]:
    """Hashes, because a served model should not reveal the paths of the machine that made it."""
    folder.check_model_is_whole()
    with folder.model.open("rb") as file:
        model = hashlib.file_digest(file, "sha256").hexdigest()
    return {"model": model, "folder": hashlib.sha256(bytes(folder.path.resolve())).hexdigest()}


def _read(version: Path, name: str) -> Any:
    try:
        return json.loads((version / EXTRAS / name).read_bytes())
    except (OSError, ValueError):
        return None
