"""Whether labels show that a model is fit to ship: each figure's lower 95% bound clears a floor."""

import bisect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfuda.evaluation.gain import paired_gain
from tfuda.evaluation.measurement import Figures
from tfuda.evaluation.reliability import estimate_share

_MOST_LABELS = 1_000_000


class Floors(NamedTuple):
    """As shares of the images. None is no floor."""

    gain: float | None
    accuracy: float | None
    classes: Mapping[str, float]


def gate(measured: Figures | None, per_class: Mapping[str, Figures], floors: Floors) -> Figures:
    """`measured` and `per_class` are `measure`'s, for a random sample of new images."""
    checks = [] if floors.gain is None else [_gain_check(measured, floors.gain)]
    if floors.accuracy is not None:
        checks.append(_accuracy_check(measured, floors.accuracy, None))
    checks += [
        _accuracy_check(per_class.get(name), floor, name) for name, floor in floors.classes.items()
    ]
    return {"passed": all(check["passed"] for check in checks), "checks": checks}


def _gain_check(measured: Figures | None, floor: float) -> Figures:
    wins, losses = (measured[k] / measured["images"] if measured else 0 for k in ("wins", "losses"))
    gain, low = (measured["gain"], measured["gain_interval"][0]) if measured else (None, None)
    return _check(
        "gain", None, floor, gain, low, lambda count: paired_gain(wins, losses, count).low
    )


def _accuracy_check(measured: Figures | None, floor: float, name: str | None) -> Figures:
    share = measured["accuracy"] if measured else 1.0
    estimate, low = (share, measured["interval"][0]) if measured else (None, None)
    return _check(
        "accuracy", name, floor, estimate, low, lambda count: estimate_share(share, count).low
    )


def _check(
    figure: str,
    name: str | None,
    floor: float,
    estimate: float | None,
    low: float | None,
    low_with: Callable[[int], float],
) -> Figures:
    """`low_with` gives the bound from that many labels, if they fall as these did, if any."""
    passed = low is not None and low > floor
    needed = 1 + bisect.bisect(range(1, _MOST_LABELS), False, key=lambda n: low_with(n) > floor)
    is_reachable = needed < _MOST_LABELS and (estimate is None or estimate > floor)
    return {
        "figure": figure,
        "class": name,
        "floor": floor,
        "estimate": estimate,
        "lower_bound": low,
        "passed": passed,
        "labels_needed": needed if is_reachable and not passed else None,
    }
