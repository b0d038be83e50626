"""From the settings that were given to all the settings of a run."""

import dataclasses
import hashlib
import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tfuda.backbones import kind_of
from tfuda.data.readers import demo
from tfuda.data.readers.find import locate
from tfuda.errors import InputError
from tfuda.experiment.declarations import checked, declaration_of, suggestion
from tfuda.experiment.defaults import CANDIDATES
from tfuda.experiment.settings import FIELDS, Settings
from tfuda.training.replicas import check_batch_divides, check_xla_fits

logger = logging.getLogger(__name__)

DEMO_DATA = {"source": demo.PRINTED, "target": demo.HANDWRITTEN}
DEMO_RECIPE = {
    "backbone": "dtn",
    "method": "mcc",
    "image_size": 16,
    "steps": 800,
    "batch_size": 32,
}

# What the baseline's training shares with the run's.
_SHARED_WITH_BASELINE = (
    *("source", "target", "backbone", "weights", "image_size", "resize_to", "batch_size", "seed"),
    *("holdout", "ten_crop", "balance_source", "strategy", "sync_norm", "precision", "xla"),
    "checkpoint_every",
)


def resolve(given: Mapping[str, Any], from_flagfile: Collection[str] = ()) -> Settings:
    """Checks the given settings and fills in the defaults, up to those that `complete` adds.

    A setting that does not apply is an error, unless it is among those `from_flagfile`.
    """
    settings, dropped = resolve_dropping(given, from_flagfile)
    if dropped:
        flags = ", ".join(f"--{name}" for name in dropped)
        logger.info(f"Ignoring what does not apply to this run in the flagfile: {flags}")
    return settings


def resolve_dropping(
    given: Mapping[str, Any], droppable: Collection[str]
) -> tuple[Settings, list[str]]:
    """`resolve`, which also returns the `droppable` settings that did not apply."""
    for name in given.keys() - FIELDS.keys():
        raise InputError(f"There is no setting {name}.{suggestion(name, list(FIELDS))}")
    values = {name: checked(FIELDS[name], v) for name, v in given.items() if v is not None}
    values = _with_data(values)
    dropped = []
    if values.get("method") == "source_only" and values.get("norm", "bn") != "bn":
        if "norm" not in droppable:
            raise InputError(
                f"--norm={values['norm']} needs a method that adapts: source_only never sees the "
                "target. Leave the flag out."
            )
        dropped.append("norm")
        del values["norm"]

    resolved = SimpleNamespace()
    for name, field in FIELDS.items():
        declaration = declaration_of(field)
        value = values.get(name)
        if declaration.applies and not declaration.applies.holds(resolved):
            if value is not None and name not in droppable:
                raise InputError(
                    f"--{name} does not apply to this run: it needs {declaration.applies.needs}."
                )
            dropped += [name] * (value is not None)
            value = None
        elif value is None:
            default = declaration.default
            value = default(resolved) if callable(default) else default
        setattr(resolved, name, value)
    if (resolved.warmup_steps or 0) >= resolved.steps:
        raise InputError(
            f"--warmup_steps={resolved.warmup_steps} leaves none of the {resolved.steps} --steps "
            "to adapt in. Lower it, or raise --steps."
        )
    if resolved.method == "self_training" and resolved.weights == "none":
        raise InputError(
            "--method=self_training guesses labels from pretrained features, and this backbone has "
            "none. Pass --weights, or another --backbone or --method."
        )
    return _with_absolute_paths(Settings(**vars(resolved))), dropped


def complete(settings: Settings, image_size: int, replicas: int = 1) -> Settings:
    """Adds and checks what depends on the backbone and the machine, and names the folders."""
    check_batch_divides(settings.batch_size, replicas)
    check_xla_fits(settings.xla, replicas)
    has_margin = kind_of(settings.backbone) in ("application", "hub")
    resize_to = settings.resize_to or (round(image_size * 8 / 7) if has_margin else image_size)
    if resize_to < image_size:
        raise InputError(f"--resize_to={resize_to} is less than the image size, {image_size}.")
    settings = dataclasses.replace(settings, image_size=image_size, resize_to=resize_to)
    if settings.augmentation:
        settings.augmentation.check_installed()
    output_dir = settings.output_dir or os.path.join("runs", run_name(settings))
    export_dir = settings.export_dir or default_export_dir(output_dir)
    return dataclasses.replace(
        settings,
        output_dir=os.path.expanduser(output_dir),
        export_dir=os.path.expanduser(export_dir),
    )


def default_export_dir(run_folder: str | Path) -> str:
    return os.path.join("saved_models", os.path.basename(os.path.abspath(run_folder)))


def baseline_settings(settings: Settings) -> Settings:
    """Source-only: a head on the initial frozen features, unless the backbone has yet to learn."""
    if settings.method == "source_only" and not _has_frozen_trials(settings):
        return settings
    return _trial(settings, "source_only", _SHARED_WITH_BASELINE)


def candidate_settings(settings: Settings) -> list[Settings]:
    """What auto tries beside the baseline, on the same terms as it."""
    shared = (*_SHARED_WITH_BASELINE, "norm", "target_share")
    return [
        _trial(settings, method, shared)
        if _has_frozen_trials(settings)
        else chosen_settings(settings, method)
        for method in CANDIDATES
    ]


def chosen_settings(settings: Settings, method: str) -> Settings:
    """An auto run's settings for one method."""
    given = CANDIDATES.get(method, {}) | settings.applicable() | {"method": method}
    return resolve_dropping(given, FIELDS)[0]


def _has_frozen_trials(settings: Settings) -> bool:
    """Whether the run fine-tunes a backbone that is good enough to try things on frozen."""
    return settings.is_pretrained and not settings.freeze_backbone


def _trial(settings: Settings, method: str, shared: Collection[str]) -> Settings:
    if not _has_frozen_trials(settings):
        shared = [*shared, "steps", "stretch_schedules", "augment"]
    given = {name: value for name, value in settings.applicable().items() if name in shared}
    frozen = settings.freeze_backbone or settings.is_pretrained
    return resolve(
        CANDIDATES.get(method, {}) | given | {"method": method, "freeze_backbone": frozen}
    )


def _with_data(values: dict[str, Any]) -> dict[str, Any]:
    missing = [name for name in DEMO_DATA if name not in values]
    if len(missing) == 2 and "data_dir" not in values:
        is_dtn = values.get("backbone", "dtn") == "dtn"
        return DEMO_DATA | (DEMO_RECIPE if is_dtn else {}) | values
    if missing:
        raise InputError(f"--{missing[0]} is missing: a run needs both --source and --target.")
    return values


def _with_absolute_paths(settings: Settings) -> Settings:
    """Lets `run.flags` repeat the run from any folder."""

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    def existing_file(name: str, path: str, hint: str = "") -> str:
        if not os.path.isfile(absolute(path)):
            raise InputError(f"--{name}: there is no file {absolute(path)}.{hint}")
        return absolute(path)

    data_dir = settings.data_dir and absolute(settings.data_dir)
    changes: dict[str, Any] = {"data_dir": data_dir, "cache_dir": absolute(settings.cache_dir)}
    changes |= {name: locate(getattr(settings, name), data_dir) for name in ("source", "target")}
    if kind_of(settings.backbone) == "file":
        changes["backbone"] = existing_file("backbone", settings.backbone)
    weights = settings.weights or "none"
    if weights not in ("none", "imagenet") and not weights.startswith("hf://"):
        hint = " The other choices are imagenet, none and hf://timm/..."
        changes["weights"] = existing_file("weights", weights, hint)
    return dataclasses.replace(settings, **changes)


def run_name(settings: Settings) -> str:
    def short(location: str) -> str:
        path = Path(location)
        return re.sub(r"\W+", "_", path.parent.name if path.name == "images" else path.stem)[:30]

    digest = hashlib.sha256(json.dumps(settings.identity(), sort_keys=True).encode()).hexdigest()
    task = f"{short(settings.source)}-to-{short(settings.target)}"
    return "-".join(filter(None, (task, settings.method, settings.norm, digest[:8])))
