"""Reading the settings that earlier releases stored. No other code knows of their defaults."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

# Commits 6c95887 and 8885d7d. Each stored its settings in the version of its own number.
RELEASES = (1, 2)
SETTINGS_VERSION = 3
# The settings that neither release had, at the values that do what it did.
_ADDED = {"teacher": "none", "target_holdout": 0.0}
# Release 2 stored this setting, which chose between its own defaults and release 1's.
_RELEASE_KEY = "defaults_version"
# Release 1 built these with KerasHub. backbones/dinov2_migration.py converts their checkpoints.
_KERAS_HUB_DINOV2 = ("hf://facebook/dinov2-small", "hf://facebook/dinov2-base")


def former_defaults(release: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The release's defaults for a run with these settings, where they differ from today's."""
    defaults: dict[str, Any] = _ADDED | {"bfloat16_features": False, "resize": "antialiased"}
    if settings.get("backbone") == "MobileNetV3Large":
        defaults["weights"] = "imagenet"
    if settings.get("backbone") == "hf://google/siglip-base-patch16-224":
        defaults["resize_to"] = round(int(settings.get("image_size") or 224) * 8 / 7)
    if "model" in settings:
        defaults["open_set"] = False
    if release > 1:
        return defaults
    method = settings.get("method")
    defaults["sync_norm"] = False
    if method == "cdan":
        defaults["random_map"] = False
    if method == "self_training" and "model" not in settings:
        defaults["even_target"] = True
    if settings.get("freeze_backbone", True):
        return defaults | ({"steps": 1000} if method == "auto" else {})
    if settings.get("weights") != "none" and "model" not in settings:
        defaults["warm_start"] = False
    if method != "auto" and settings.get("backbone") != "dtn" and "train_from" not in settings:
        defaults["augment"] = "crop" if method in ("hafn", "safn") else "resized_crop"
    return defaults


def migrated_flags(arguments: list[str], release: int) -> list[str]:
    """The arguments of a release's `run.flags`, with all that it implied spelt out."""
    stored: dict[str, Any] = {}
    for argument in arguments:
        name, has_value, value = argument.lstrip("-").partition("=")
        if has_value:
            stored[name] = value
        else:
            stored[name.removeprefix("no")] = not name.startswith("no")
    implied = former_defaults(release, stored)
    return [f"--{name}={value}" for name, value in implied.items() if name not in stored] + [
        argument for argument in arguments if not argument.startswith(f"--{_RELEASE_KEY}=")
    ]


def migrated_record(record: dict[str, Any]) -> dict[str, Any]:
    """A `run.json`, `metrics.json` or `result.json`, with today's settings."""
    if "settings_version" in record:
        return record
    settings = _ADDED | record["settings"]
    release = settings.pop(_RELEASE_KEY, 1)
    if release == 1 and settings.get("backbone") in _KERAS_HUB_DINOV2:
        # The hash was of KerasHub's layout of the same weights.
        hashes = record.get("fingerprints", {}).items()
        record = record | {"fingerprints": {k: v for k, v in hashes if k != "backbone's weights"}}
    return record | {"settings": settings, "began_under_release": release}


def former_name(release: int, name: str, identity: Mapping[str, Any]) -> str:
    """The default folder that the release gave to the run that is called `name` today."""
    stored = {key: value for key, value in identity.items() if (key, value) not in _ADDED.items()}
    if release > 1:
        stored[_RELEASE_KEY] = release
    digest = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
    return f"{name.rpartition('-')[0]}-{digest[:8]}"
