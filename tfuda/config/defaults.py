"""When a setting applies, and the defaults that depend on other settings."""

from collections.abc import Callable
from typing import Any

from tfuda.backbones import kind_of
from tfuda.backbones.registry import DEFAULT_WEIGHTS, REPOSITORIES, SIGLIP_2
from tfuda.declarations import Condition, fields_of
from tfuda.methods import METHODS
from tfuda.methods.cdan import MOST_CLASSES_WITHOUT_MAP
from tfuda.training.resize import ANTIALIASED, BILINEAR

FROZEN_STEPS = 1000
# Auto's heads have settled by then, on a task of up to this many images a domain and classes.
SMALL_TASK_STEPS, SMALL_TASK_IMAGES, SMALL_TASK_CLASSES = 250, 4000, 100
WARM_STEPS, WARM_BATCH = 300, 32
MAX_MINUTES = 20.0
# Below this size of the student's input, images are too unlike the teacher's photos.
SMALLEST_TAUGHT_SIZE = 32
DEFAULT_TEACHER = SIGLIP_2

# What --method=auto may try beside source-only, and each one's settings where none are given.
CANDIDATES: dict[str, dict[str, Any]] = {
    "mcc": {"norm": "transnorm"},
    "safn": {"norm": "bn"},
    "self_training": {"norm": "transnorm"},
}

# These see no unlabelled target image, which a norm for two domains would need.
SUPERVISED = ("source_only", "fine_tuning")

ADAPTS = Condition(lambda s: s.method not in SUPERVISED, "a method that adapts")
NEW_HEAD = Condition(lambda s: not s.model, "a new head, so no --model")
FINE_TUNES = Condition(lambda s: not s.freeze_backbone, "--nofreeze_backbone")
MAY_FINE_TUNE = Condition(
    lambda s: s.method == "auto" and s.freeze_backbone and s.weights != "none" and not s.model,
    "--method=auto, a frozen pretrained backbone, and no --model",
)


def backbone_is(*kinds: str, needs: str) -> Condition:
    """One of the kinds of backbone, or `"model"`."""
    return Condition(lambda s: ("model" if s.model else kind_of(s.backbone)) in kinds, needs)


TAKES_WEIGHTS = Condition(
    lambda s: (
        not s.model
        and (s.backbone in REPOSITORIES or kind_of(s.backbone) in ("application", "dtn"))
    ),
    "a --backbone given by its name",
)


def has_teacher(s: Any) -> bool:
    """Whether a foundation model teaches. `for_network` turns `auto` into a name or none."""
    return s.teacher not in ("auto", "none")


def for_network(s: Any, image_size: int) -> dict[str, Any]:
    """The defaults that depend on the size of the network's input."""
    teacher = s.teacher
    if teacher == "auto":
        is_needed = not (s.source or s.model)
        is_default = s.method == "auto" and image_size >= SMALLEST_TAUGHT_SIZE
        teacher = DEFAULT_TEACHER if is_needed or is_default else "none"
    defaults: dict[str, Any] = {"teacher": teacher}
    if s.target_holdout is None and s.method != "auto":
        defaults["target_holdout"] = 0.0
    if s.max_minutes is None and teacher != "none" and MAY_FINE_TUNE.holds(s):
        defaults["max_minutes"] = 0.0 if s.given.get("freeze_backbone") else MAX_MINUTES
    return defaults


def candidates(s: Any) -> tuple[str, ...]:
    """What auto trains. Without a teacher or pretrained features, nothing can pseudo-label."""
    if not s.source:
        # SHOT keeps the last layer as it is, so it could learn no new output.
        keeps_classes = s.model and not (s.new_classes or s.open_set)
        return ("shot",) if keeps_classes and not has_teacher(s) else ("distillation",)
    return ("self_training",) if s.weights != "none" or has_teacher(s) else ("mcc", "safn")


def self_trains(s: Any) -> bool:
    methods = candidates(s) if s.method == "auto" else (s.method,)
    return any(METHODS[method].learns_pseudo_labels for method in methods)


def is_source_free(s: Any) -> bool:
    return not (METHODS[s.method].needs_source if s.method in METHODS else s.source)


def by_method(default: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Leaves the setting open under auto, so that each candidate takes its own default."""
    return lambda s: None if s.method == "auto" else default(s)


def default_weights(s: Any) -> str | None:
    if s.backbone in REPOSITORIES:
        return None
    return {**DEFAULT_WEIGHTS, "dtn": "none"}.get(s.backbone, "imagenet")


def default_resize(s: Any) -> str:
    return BILINEAR if s.model or kind_of(s.backbone) == "file" else ANTIALIASED


def default_steps(s: Any) -> int:
    if s.freeze_backbone:
        return FROZEN_STEPS
    return WARM_STEPS if s.warm_start else 10_000


def auto_head_steps(s: Any, images: int, classes: int) -> int:
    """Of auto's heads on frozen features, where `images` are those of the larger domain."""
    is_small = images <= SMALL_TASK_IMAGES and classes <= SMALL_TASK_CLASSES
    return min(FROZEN_STEPS, SMALL_TASK_STEPS) if is_small and self_trains(s) else FROZEN_STEPS


def for_task(s: Any, images: int, classes: int) -> dict[str, Any]:
    """The defaults that depend on the size of the larger domain, or on the number of classes."""
    is_everyday = s.method == "auto" and s.freeze_backbone and not s.model
    steps = {"steps": auto_head_steps(s, images, classes)} if is_everyday else {}
    has_map = s.method in METHODS and "random_map" in fields_of(METHODS[s.method].Config)
    return steps | ({"random_map": classes > MOST_CLASSES_WITHOUT_MAP} if has_map else {})


@by_method
def default_augment(s: Any) -> str:
    return "none" if s.backbone == "dtn" or s.train_from else "jitter"
