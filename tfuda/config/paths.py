"""Checking the paths that settings name. This needs no TensorFlow, so a typo is told at once."""

import os
from collections.abc import Mapping
from typing import Any

from tfuda.data.readers.locate import IN_MEMORY, locate
from tfuda.errors import InputError
from tfuda.files import MODEL_SUFFIXES


def absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that are paths, so that `run.flags` repeats a run from any folder."""
    given = {name: value for name, value in values.items() if value}
    paths = {name: _absolute(given[name]) for name in given.keys() & {"data_dir", "cache_dir"}}
    for name in filter(given.get, ("source", "target")):
        places = (locate(place, paths.get("data_dir")) for place in given[name].splitlines())
        paths[name] = "\n".join(dict.fromkeys(places))
    if "target_labels" in given:
        tables = (existing_file("target_labels", t) for t in given["target_labels"].splitlines())
        paths["target_labels"] = "\n".join(dict.fromkeys(tables))
    if "model" in given:
        paths["model"] = _model_path(given["model"])
    elif given.get("backbone", "").endswith(MODEL_SUFFIXES):
        paths["backbone"] = existing_file("backbone", given["backbone"])
    teacher = given.get("teacher", "none")
    if teacher not in ("auto", "none") and not teacher.startswith("hf://"):
        if not os.path.isdir(_absolute(teacher)):
            raise InputError(
                f"--teacher: there is no folder {_absolute(teacher)}. The other choices are auto, "
                "none, and a repository such as hf://facebook/dinov2-base."
            )
        paths["teacher"] = _absolute(teacher)
    weights = given.get("weights", "none")
    if weights not in ("none", "imagenet") and not weights.startswith("hf://"):
        hint = " The other choices are imagenet, none and hf://timm/..."
        paths["weights"] = existing_file("weights", weights, hint)
    return paths


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def existing_file(name: str, path: str, hint: str = "") -> str:
    if not os.path.isfile(_absolute(path)):
        raise InputError(f"--{name}: there is no file {_absolute(path)}.{hint}")
    return _absolute(path)


def _model_path(name: str) -> str:
    if name.startswith(IN_MEMORY):
        return name
    path = _absolute(name)
    if not os.path.exists(path):
        raise InputError(f"--model: there is no file or folder {path}.")
    is_exported = os.path.exists(os.path.join(path, "saved_model.pb"))
    if is_exported or not (os.path.isdir(path) or path.endswith(MODEL_SUFFIXES)):
        raise InputError(
            f"--model: {path} is not a .keras or .h5 file, or a run's folder. Exported models have "
            'lost their layers; save yours with `model.save("mine.keras")`.'
        )
    return path
