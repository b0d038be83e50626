"""From a run's settings to its recipes."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any

from tfuda.config.defaults import (
    CANDIDATES,
    WARM_BATCH,
    WARM_STEPS,
    auto_head_steps,
    candidates,
    has_teacher,
)
from tfuda.config.resolve import resolve_leniently
from tfuda.config.settings import Settings
from tfuda.fitting.recipe import Plan, Recipe, Stage
from tfuda.layers import ABLATIONS
from tfuda.methods import METHODS
from tfuda.training.augment import Augmentation

logger = logging.getLogger(__name__)

# What a fit that is only compared or started from takes over from the run's settings.
_SHARED = (
    *("source", "target", "backbone", "weights", "image_size", "resize_to"),
    *("seed", "balance_source", "sync_norm", "precision"),
)


def plan_of(settings: Settings, images: int, classes: int, has_labels: bool = False) -> Plan:
    """`images` are those of the larger domain."""
    baseline: Recipe | None
    head_steps = auto_head_steps(settings, images, classes)
    if settings.model:
        baseline, stages = _own_model_stages(settings)
    elif settings.method == "auto":
        baseline, stages = _auto_stages(settings, head_steps)
    else:
        baseline, stages = _named_stages(settings)
    if has_labels and settings.method == "auto":
        stages.insert(1, Stage("candidate_fine_tuning", _on_the_labels(settings, head_steps)))
    teacher = settings.teacher if has_teacher(settings) else None
    return Plan(tuple(stages), baseline, teacher, settings.max_minutes or 0)


def _named_stages(settings: Settings) -> tuple[Recipe | None, list[Stage]]:
    recipe = _recipe(settings)
    is_tuned = settings.is_pretrained and not settings.freeze_backbone
    if settings.method == "source_only" and not is_tuned:
        return recipe, [Stage("", recipe)]
    baseline = _trial(settings, "source_only", ()) if settings.source else None
    if not settings.warm_start:
        return baseline, [Stage("", recipe)]
    frozen = _trial(settings, settings.method, _shared_with_the_frozen_head(settings))
    name = "baseline" if frozen == baseline else "frozen"
    return baseline, [Stage(name, frozen), Stage("", recipe, starts_from=name, is_requested=True)]


def _own_model_stages(settings: Settings) -> tuple[Recipe, list[Stage]]:
    def untrained(method: str, **changes: Any) -> Recipe:
        recipe = _with_method(settings, method, teacher="none", **changes)
        return dataclasses.replace(recipe, steps=0, target_statistics=method == "statistics")

    baseline = untrained("source_only")
    norm = "transnorm" if settings.norm in (None, "transnorm") else "adabn"
    statistics = untrained("statistics", norm=norm, alpha=None)
    if settings.method in ("source_only", "statistics"):
        return baseline, [Stage("", statistics if settings.method == "statistics" else baseline)]
    is_auto = settings.method == "auto"
    method = candidates(settings)[0] if is_auto else settings.method
    return baseline, [
        Stage("baseline", baseline, is_candidate=is_auto),
        Stage("statistics", statistics, is_candidate=is_auto),
        Stage("", _with_method(settings, method)),
    ]


def _auto_stages(settings: Settings, head_steps: int) -> tuple[Recipe | None, list[Stage]]:
    is_tuned = settings.is_pretrained and not settings.freeze_backbone
    baseline = _trial(settings, "source_only", (), head_steps) if settings.source else None
    stages = [Stage("baseline", baseline)] if baseline else []
    for method in candidates(settings):
        if is_tuned:
            recipe = _trial(settings, method, _shared_with_the_frozen_head(settings), head_steps)
        else:
            recipe = _with_method(settings, method)
        stages.append(Stage(f"candidate_{method}", recipe))
    used = {name for stage in stages for name in vars(stage.recipe.config)}
    for name in sorted(dict(settings.parameters).keys() - used):
        logger.warning(f"--{name} is for a method that auto does not try here. Pass its --method.")

    head = stages[-1]
    if is_tuned:
        start = head.name if settings.warm_start else None
        tuned = _with_method(settings, head.recipe.method)
        stages.append(Stage("", tuned, start, is_requested=True))
    elif settings.max_minutes:
        stages += _optional_fine_tuning(settings, head)
    return baseline, stages


def _on_the_labels(settings: Settings, head_steps: int) -> Recipe:
    """The plain fine-tune that adapting has to beat."""
    if settings.model:
        return _with_method(settings, "fine_tuning", norm="bn", alpha=None)
    return _trial(settings, "fine_tuning", ("class_names",), head_steps)


def _optional_fine_tuning(settings: Settings, head: Stage) -> list[Stage]:
    """The whole network learns from the teacher, on the target's images alone."""
    # Those of the run are for its heads.
    defaults = {"steps": WARM_STEPS, "batch_size": settings.given.get("batch_size", WARM_BATCH)}
    changes = defaults | {"freeze_backbone": False, "norm": "bn", "learning_rate": None}
    tuned = _with_method(settings, "distillation", **changes)
    if head.recipe.method == "distillation":
        return [Stage("", tuned, head.name, is_optional=True)]
    start = _with_method(settings, "distillation", norm="bn", learning_rate=None)
    return [
        Stage("target_head", start, is_candidate=False, is_optional=True),
        Stage("", tuned, "target_head", is_optional=True),
    ]


def _with_method(settings: Settings, method: str, **changes: Any) -> Recipe:
    given = CANDIDATES.get(method, {}) if settings.method == "auto" else {}
    return _recipe(resolve_leniently(given | settings.applicable() | {"method": method} | changes))


def _shared_with_the_frozen_head(settings: Settings) -> set[str]:
    shared = {"norm", "teacher", "class_names"}
    if settings.warm_start:
        # These two are set for fine-tuning's own steps.
        shared |= {"alpha", *dict(settings.parameters)} - {"learning_rate", "warmup_steps"}
    return shared


def _trial(
    settings: Settings, method: str, also_shared: Collection[str], steps: int | None = None
) -> Recipe:
    """`method` with its own defaults, on the frozen backbone unless that has yet to learn.

    Args:
        steps: For where the run's own are those of fine-tuning.
    """
    shared = {*_SHARED, *also_shared}
    # A warm start goes on from a head with the frozen defaults, whatever batch fine-tuning takes.
    if not settings.warm_start or settings.batch_size > 32:
        shared.add("batch_size")
    if settings.freeze_backbone or not settings.is_pretrained:
        shared |= {"steps", "stretch_schedules", "augment"}
    given = {name: value for name, value in settings.applicable().items() if name in shared}
    frozen = settings.freeze_backbone or settings.is_pretrained
    given = CANDIDATES.get(method, {}) | given | {"method": method, "freeze_backbone": frozen}
    recipe = _recipe(resolve_leniently({"steps": steps} | given))
    # The batch must divide among the same replicas as the run's.
    batch_size = recipe.batch_size + -recipe.batch_size % settings.batch_size
    return dataclasses.replace(recipe, batch_size=batch_size)


def _recipe(s: Settings) -> Recipe:
    method = METHODS[s.method]
    # AdaBN changes the batch norms after training; without the source, alpha does so before it.
    layer_norm = "bn" if s.norm == "adabn" or not method.needs_source else s.norm
    layer_norm = f"transnorm:{s.alpha}" if s.alpha in ABLATIONS else layer_norm
    config = method.Config(
        **dict(s.parameters),
        norm=layer_norm,
        total_steps=s.steps if s.stretch_schedules and method.has_schedules else None,
        synchronized=s.sync_norm,
        seed=s.seed,
    )
    return Recipe(
        method=s.method,
        config=config,
        norm=s.norm,
        layer_norm=layer_norm,
        freeze_backbone=s.freeze_backbone,
        target_statistics=bool(s.target_statistics),
        train_from=s.train_from,
        preserve_outputs=s.preserve_outputs is not False,
        warm_start=bool(s.warm_start),
        augmentation=Augmentation(s.augment, s.resize_to, s.image_size) if s.augment else None,
        steps=s.steps,
        batch_size=s.batch_size,
        balance_source=s.balance_source,
        precision=s.precision,
    )
