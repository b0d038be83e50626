"""From the settings that were given to all the settings of a run."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

from tfuda.backbones import crop_of, kind_of
from tfuda.config.class_names import join_names, read_names
from tfuda.config.defaults import SUPERVISED, for_network, for_task, has_teacher, is_source_free
from tfuda.config.paths import absolute_paths
from tfuda.config.settings import OWN_FIELDS, Settings, setting_fields
from tfuda.data.readers import demo
from tfuda.declarations import checked, declaration_of, fields_of, suggestion
from tfuda.errors import InputError
from tfuda.methods import METHODS
from tfuda.training.replicas import check_batch_divides, check_xla_fits

logger = logging.getLogger(__name__)

DEMO_DATA = {"source": demo.PRINTED, "target": demo.HANDWRITTEN}
DEMO_RECIPE = {"backbone": "dtn", "method": "mcc", "image_size": 16, "steps": 800, "batch_size": 32}


def resolve(given: Mapping[str, Any], from_flagfile: Collection[str] = ()) -> Settings:
    """Checks the given settings and fills in the defaults, up to those that `complete` adds.

    A setting that does not apply is an error, unless it is among those `from_flagfile`.
    """
    settings = _resolve(given, from_flagfile)
    if dropped := sorted(ignored(settings)):
        flags = ", ".join(f"--{name}" for name in dropped)
        logger.info(f"Ignoring what does not apply to this run in the flagfile: {flags}")
    return settings


def resolve_leniently(given: Mapping[str, Any]) -> Settings:
    """Leaves out, in silence, the settings that do not apply."""
    return _resolve(given, droppable=given)


def ignored(settings: Settings) -> set[str]:
    """The names of the given settings that were left out."""
    names = settings.given.keys() - settings.applicable().keys()
    return names | (
        {"norm"} if settings.given.get("norm", settings.norm) != settings.norm else set()
    )


def complete(settings: Settings, image_size: int, replicas: int = 1) -> Settings:
    """Adds and checks what depends on the backbone and the machine."""
    if "batch_size" not in settings.given:
        rounded_up = settings.batch_size + -settings.batch_size % replicas
        settings = dataclasses.replace(settings, batch_size=rounded_up)
    check_batch_divides(settings.batch_size, replicas)
    check_xla_fits(settings.xla, replicas)
    crop = 1.0 if settings.model else crop_of(settings.backbone)
    resize_to = settings.resize_to or round(image_size / crop)
    if resize_to < image_size:
        raise InputError(f"--resize_to={resize_to} is less than the image size, {image_size}.")
    defaults = for_network(settings, image_size)
    return dataclasses.replace(settings, image_size=image_size, resize_to=resize_to, **defaults)


def sized_for(settings: Settings, images: int, classes: int) -> Settings:
    """Puts in the defaults that depend on the task."""
    new = {k: v for k, v in for_task(settings, images, classes).items() if k not in settings.given}
    steps = new.pop("steps", settings.steps)
    parameters = tuple((dict(settings.parameters) | new).items())
    return dataclasses.replace(settings, steps=steps, parameters=parameters)


def _resolve(given: Mapping[str, Any], droppable: Collection[str]) -> Settings:
    fields = setting_fields()
    for name in given.keys() - fields.keys():
        raise InputError(f"There is no setting {name}.{suggestion(name, list(fields))}")
    # Two methods may give one parameter different bounds.
    method = METHODS.get(str(given.get("method")).lower())
    bounded = fields | (fields_of(method.Config) if method else {}) | OWN_FIELDS
    given = {name: checked(bounded[name], v) for name, v in given.items() if v is not None}
    values = _with_data(dict(given))
    # --train_from implies fine-tuning, unless --freeze_backbone was given at least as directly.
    overrules = "train_from" not in droppable and "freeze_backbone" in droppable
    if "train_from" in values and (overrules or "freeze_backbone" not in values):
        values["freeze_backbone"] = False
    has_norm = values.get("method") in SUPERVISED and values.pop("norm", "bn") != "bn"
    if has_norm and "norm" not in droppable:
        raise InputError(
            f"--norm={given['norm']} needs a method that adapts: {values['method']} never sees the "
            "unlabelled target. Leave the flag out."
        )

    resolved = SimpleNamespace()
    for name, field in fields.items():
        declaration = declaration_of(field)
        value = values.get(name)
        if declaration.applies and not declaration.applies.holds(resolved):
            if value is not None and name not in droppable:
                raise InputError(
                    f"--{name} does not apply to this run: it needs {declaration.applies.needs}."
                )
            value = None
        elif value is None:
            default = declaration.default
            value = default(resolved) if callable(default) else default
        setattr(resolved, name, value)
    _check_combination(resolved)
    own = {name: vars(resolved).pop(name) for name in OWN_FIELDS}
    parameters = tuple(item for item in vars(resolved).items() if item[1] is not None)
    # So that resolving the given values again leads to the same run.
    given |= {"freeze_backbone": False} if own["train_from"] else {}
    return _with_absolute_paths(Settings(**own, parameters=parameters, given=given))


def _check_combination(s: SimpleNamespace) -> None:
    if (s.warmup_steps or 0) >= s.steps:
        raise InputError(
            f"--warmup_steps={s.warmup_steps} leaves none of the {s.steps} --steps to adapt in. "
            "Lower it, or raise --steps."
        )
    _check_teacher(s)
    if s.method not in ("auto", "distillation") and is_source_free(s) and not s.model:
        raise InputError(f"--method={s.method} adapts a finished classifier. Pass it as --model.")
    needs_none = s.method == "fine_tuning" or (s.method == "source_only" and s.model)
    if not (s.source or is_source_free(s) or needs_none):
        raise InputError(f"--method={s.method} needs --source. Pass that, or leave --method out.")
    if not s.source and (s.holdout or s.balance_source):
        raise InputError("--holdout and --balance_source need --source. Leave them out.")
    if is_source_free(s) and (s.norm == "autodial" or s.alpha not in (None, "paper")):
        raise InputError("AutoDIAL and the ablations of --alpha need a method that has the source.")
    if s.model and not s.warm_start:
        raise InputError("--model starts from its own head, so it cannot have --nowarm_start.")
    if s.warm_start and s.preserve_outputs is False:
        raise InputError(
            "--warm_start needs the network to start as it was, which --nopreserve_outputs "
            "changes. Leave one of the two out."
        )


def _check_teacher(s: SimpleNamespace) -> None:
    method = METHODS.get(s.method)
    is_self_taught = method and method.learns_pseudo_labels and s.source and not has_teacher(s)
    if method and (method.makes_guesses() or is_self_taught) and s.weights == "none":
        raise InputError(
            f"--method={s.method} pseudo-labels from pretrained features, and this backbone has "
            "none. Pass --weights or a --teacher, or another --backbone or --method."
        )
    if s.teacher == "none" and not (s.source or s.model):
        raise InputError(
            "Without --source or --model, only a teacher can label. Leave --teacher=none out."
        )


def _with_data(values: dict[str, Any]) -> dict[str, Any]:
    if "model" in values or ("class_names" in values and "source" not in values):
        if "target" not in values:
            raise InputError("--target is missing: the images to adapt to.")
        return values
    missing = [name for name in DEMO_DATA if name not in values]
    if len(missing) == 2 and "data_dir" not in values:
        is_dtn = values.get("backbone", "dtn") == "dtn"
        return DEMO_DATA | (DEMO_RECIPE if is_dtn else {}) | values
    if missing:
        raise InputError(
            f"--{missing[0]} is missing. Pass --target, and --source, --model or --class_names."
        )
    return values


def _with_absolute_paths(settings: Settings) -> Settings:
    changes = absolute_paths(vars(settings))
    if settings.class_names:
        changes["class_names"] = join_names(read_names(settings.class_names))
    if settings.new_classes:
        changes["new_classes"] = join_names(read_names(settings.new_classes, "new_classes"))
    if not settings.model:
        # Refuses an unknown name.
        kind_of(settings.backbone)
    return dataclasses.replace(settings, **changes)
