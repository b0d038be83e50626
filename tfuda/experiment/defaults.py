"""When a setting applies, and the defaults that depend on other settings."""

import inspect
from collections.abc import Callable
from typing import Any

from tfuda.backbones import kind_of
from tfuda.backbones.timm import DEFAULT_WEIGHTS
from tfuda.experiment.declarations import Condition, declare
from tfuda.methods import METHODS
from tfuda.methods.afn import AFN

# What --method=auto tries beside source-only, and each one's settings where none are given.
CANDIDATES: dict[str, dict[str, Any]] = {"mcc": {"norm": "transnorm"}, "safn": {"norm": "bn"}}

ADAPTS = Condition(lambda s: s.method != "source_only", "a method that adapts")
FINE_TUNES = Condition(lambda s: not s.freeze_backbone, "--nofreeze_backbone")


def backbone_is(*kinds: str, needs: str) -> Condition:
    return Condition(lambda s: kind_of(s.backbone) in kinds, needs)


def methods_with(holds: Callable[[type], bool]) -> Condition:
    names = [name for name, method in METHODS.items() if holds(method)]
    names += ["auto"] * any(name in CANDIDATES for name in names)
    return Condition(lambda s: s.method in names, f"--method={' or '.join(names)}")


def by_method(default: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Leaves the setting open under auto, so that each candidate takes its own default."""
    return lambda s: None if s.method == "auto" else default(s)


def published(name: str, frozen: Any = None, dtn: Any = None) -> Callable[[Any], Any]:
    """The method's own default, unless one is given here for a frozen backbone or for DTN."""

    def default(s: Any) -> Any:
        if frozen is not None and s.freeze_backbone:
            return frozen
        if dtn is not None and s.backbone == "dtn":
            return dtn
        method = METHODS[s.method]
        if name in method.own_arguments:
            return inspect.signature(method).parameters[name].default
        return getattr(method.defaults, name)

    return by_method(default)


def method_argument(
    name: str, help: str, frozen: Any = None, dtn: Any = None, **bounds: Any
) -> Any:
    applies = methods_with(lambda method: name in method.own_arguments)  # type: ignore[attr-defined]
    return declare(help, published(name, frozen, dtn), applies=applies, **bounds)


def default_weights(s: Any) -> str:
    return {"ResNet50": DEFAULT_WEIGHTS, "dtn": "none"}.get(s.backbone, "imagenet")


@by_method
def default_augment(s: Any) -> str:
    if s.backbone == "dtn":
        return "none"
    return "crop" if issubclass(METHODS[s.method], AFN) else "resized_crop"


@by_method
def default_learning_rate(s: Any) -> float:
    if issubclass(METHODS[s.method], AFN):
        return published("learning_rate", frozen=0.003)(s)
    return published("learning_rate", frozen=0.01, dtn=0.03)(s)
