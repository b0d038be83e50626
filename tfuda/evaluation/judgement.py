"""Which model to keep, and whether it helped, judged without target labels.

docs/auto.md has the tasks on which the constants were set, and the record on the others.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfuda.evaluation import class_balance

# Below this effective share of the classes, a target counts as uneven.
EVEN_FROM = 0.9
# A smaller difference in neighbour agreement is treated as a tie.
_CLEAR_DIFFERENCE = 0.02
_FEWEST_IMAGES = 30

Finding = Literal["likely helped", "unclear", "likely hurt"]


class Summary(NamedTuple):
    """What the choice and the verdict know of a model.

    Attributes:
        spreads: Whether its method pushes the target's predictions towards the source's classes,
            all of them.
        shares: Of the target's images, by predicted class.
        agreement: Its neighbour agreement.
        follows_neighbours: Whether it was trained to agree, so that a high score says nothing.
    """

    name: str
    spreads: bool
    shares: np.ndarray
    agreement: float
    follows_neighbours: bool = False


class Verdict(NamedTuple):
    finding: Finding
    reason: str


def choose(baseline: Summary, others: Sequence[Summary], images: int) -> tuple[Summary, str]:
    """The model that agrees best with the target's neighbourhoods, of those that may, and why."""
    if images < _FEWEST_IMAGES:
        return baseline, f"With under {_FEWEST_IMAGES} target images, no score can be trusted."
    is_even = _is_even(baseline, images)
    reasons = [_describe_target(baseline, images)] * any(model.spreads for model in others)
    allowed = [
        model
        for model in others
        if (is_even or not model.spreads)
        and not class_balance.has_collapsed(model.shares, baseline.shares)
    ]
    if ruled_out := [model.name for model in others if model.spreads and not is_even]:
        reasons.append(f"That rules out {' and '.join(ruled_out)}, for spreading predictions out.")
    best = max(allowed, key=lambda model: model.agreement, default=baseline)
    if best.agreement - baseline.agreement < _CLEAR_DIFFERENCE:
        reasons.append(
            "No adapted model that remains is clearly better than the baseline at giving similar "
            "images the same class."
        )
        return baseline, " ".join(reasons)
    return best, " ".join([*reasons, _describe_agreement(best, baseline, "more often")])


def keeps_fine_tuning(tuned: Summary, frozen: Summary) -> tuple[bool, str]:
    """Whether to keep the fine-tuned model and not the frozen one that it began as, and why."""
    if class_balance.has_collapsed(tuned.shares, frozen.shares):
        return False, "The fine-tuned model's predictions have collapsed to few classes."
    keeps = tuned.agreement >= frozen.agreement
    return keeps, (
        f"The fine-tuned model gives similar target images the same class "
        f"{'at least as' if keeps else 'less'} often: an agreement of {tuned.agreement:.2f}, "
        f"against the frozen model's {frozen.agreement:.2f}."
    )


def verdict(adapted: Summary, baseline: Summary, images: int) -> Verdict:
    if images < _FEWEST_IMAGES:
        return Verdict("unclear", f"The target has under {_FEWEST_IMAGES} images to judge by.")
    if class_balance.has_collapsed(adapted.shares, baseline.shares):
        return Verdict("likely hurt", "The predictions have collapsed to few classes.")
    difference = adapted.agreement - baseline.agreement
    if difference <= -_CLEAR_DIFFERENCE:
        return Verdict("likely hurt", _describe_agreement(adapted, baseline, "less often"))
    if adapted.spreads and not _is_even(baseline, images):
        before, after = (class_balance.effective_classes(m.shares) for m in (baseline, adapted))
        reason = f"{_describe_target(baseline, images)} {adapted.name} makes that {after:.1f}."
        return Verdict("likely hurt" if after > 1.1 * before else "unclear", reason)
    if adapted.follows_neighbours:
        reason = "learned to give similar images the same class, so no score here vouches for it."
        return Verdict("unclear", f"{adapted.name} {reason}")
    if difference < _CLEAR_DIFFERENCE:
        return Verdict("unclear", _describe_agreement(adapted, baseline, "about as often"))
    return Verdict("likely helped", _describe_agreement(adapted, baseline, "more often"))


def _is_even(baseline: Summary, images: int) -> bool:
    return class_balance.evenness(baseline.shares, images) >= EVEN_FROM


def _describe_target(baseline: Summary, images: int) -> str:
    looks = (
        "covers the classes evenly"
        if _is_even(baseline, images)
        else "lacks classes or is imbalanced"
    )
    return (
        f"It seems that the target {looks}: the baseline predicts in effect "
        f"{class_balance.effective_classes(baseline.shares):.1f} of the {len(baseline.shares)}."
    )


def _describe_agreement(model: Summary, baseline: Summary, how_often: str) -> str:
    return (
        f"{model.name} {how_often} gives similar target images the same class: an agreement of "
        f"{model.agreement:.2f}, against the baseline's {baseline.agreement:.2f}."
    )
