"""What makes a run the one it is. It is computed here, and compared here with a folder's."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from tfuda.backbones import Backbone, kind_of
from tfuda.config.plugins import plugin_digest
from tfuda.config.settings import Settings
from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.task import AnswerKey
from tfuda.methods import METHODS
from tfuda.run.folder import RunFolder

# Only a finished run has used the target's labels.
_LABELS = "target's labels"


def run_name(settings: Settings) -> str:
    def short(location: str) -> str:
        path = Path(location)
        return re.sub(r"\W+", "_", path.parent.name if path.name == "images" else path.stem)[:30]

    digest = _sha256(json.dumps(settings.identity(), sort_keys=True).encode())
    origin = "+".join(map(short, settings.sources[:3] or [settings.model or ""]))
    task = f"{origin}-to-{short(settings.target)}"
    return "-".join(filter(None, (task, settings.method, settings.norm, digest[:8])))


def fingerprints(settings: Settings, inputs: Inputs, key: AnswerKey) -> dict[str, str]:
    """Content hashes of all that the settings name, used to detect a changed run."""
    task, backbone = inputs.task, inputs.backbone
    is_file = not inputs.own and kind_of(settings.backbone) == "file"
    names = "\n".join(task.class_names).encode(errors="backslashreplace")
    source = task.source.digests.tobytes() + task.source_labels.tobytes() + names
    hashes = {
        "source's images or labels": _sha256(source),
        "target's images": images_digest(task.target),
        _LABELS: _sha256(key.labels.astype("int32").tobytes()),
        "table of --target_labels": (settings.target_labels or task.is_earlier.any())
        and _sha256(task.target_labels.tobytes()),
        "backbone's weights": settings.is_pretrained and backbone.weights_fingerprint,
        "backbone's layers": is_file and backbone.fingerprint,
        "model": inputs.own and Backbone(inputs.own.classifier).fingerprint,
        "plugin": plugin_digest(settings.method),
    }
    return {name: digest for name, digest in hashes.items() if digest}


def images_digest(images: Images) -> str:
    return _sha256(images.digests.tobytes())


def portable_digest(settings: Settings, hashes: dict[str, str]) -> int:
    """Equal on all the workers of one run, wherever each keeps its files."""
    contents = {name: digest for name, digest in hashes.items() if name != _LABELS}
    return int(
        _sha256(json.dumps([_without_paths(settings.identity()), contents]).encode())[:15], 16
    )


def check_identity(folder: RunFolder, settings: Settings, hashes: dict[str, str]) -> None:
    """Refuses a folder that holds another run's work. `hashes` is empty until the data is read."""
    if (stored := folder.stored_identity()) is None:
        return
    old, new = _without_paths(stored["settings"]), _without_paths(settings.identity())
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if changed == {"steps"} and new["steps"] > old["steps"]:
        _check_longer_run(folder, settings, old["steps"])
    elif changed:
        listed = "; ".join(f"--{n} was {old.get(n)}, is {new.get(n)}" for n in sorted(changed))
        raise InputError(
            f"{folder.path} holds a run with other settings ({listed}). Restore them, or pass "
            "another --output_dir."
        )
    for name, digest in sorted(hashes.items(), key=lambda item: item[0] == _LABELS):
        if stored["fingerprints"].get(name, digest) == digest:
            continue
        if name != _LABELS:
            raise InputError(
                f"The {name} changed since the run in {folder.path} began. Undo that, or pass "
                "another --output_dir."
            )
        if folder.is_finished:
            raise InputError(
                f"The {name} changed since the run in {folder.path} was scored. Pass another "
                f"--output_dir; a copy of {folder.checkpoints} in it saves training again."
            )


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """Files are compared by their contents, so they may move."""
    return {
        name: "a file"
        if name in ("backbone", "weights", "model", "target_labels", "teacher")
        and os.path.isabs(value)
        else value
        for name, value in settings.items()
        if name not in ("source", "target")
    }


def _check_longer_run(folder: RunFolder, settings: Settings, old_steps: int) -> None:
    has_schedules = settings.method not in METHODS or METHODS[settings.method].has_schedules
    if settings.warm_start or (settings.stretch_schedules and has_schedules):
        raise InputError(
            f"The run in {folder.path} has its schedules stretched to --steps={old_steps}, so a "
            "longer one differs from the first step on. Pass another --output_dir."
        )
    if folder.is_finished:
        raise InputError(
            f"The run in {folder.path} finished at --steps={old_steps}, and is never written "
            f"over. To train on from there, copy {folder.checkpoints} into a new --output_dir."
        )


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
