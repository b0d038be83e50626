"""One model's gain in accuracy over another, on further images like the labelled ones."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tfuda.evaluation.groups import effective_count, or_separate
from tfuda.evaluation.reliability import RISK, estimate_share

# Of the spot check's risk, the part that is spent on how often the models disagree.
_DISAGREEMENT_RISK = 0.01
_MEANS = np.linspace(0, 1, 501)
_BETS = (np.arange(100) + 0.5) / 100


class Gain(NamedTuple):
    """As shares of all images: the estimate, and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


def gain_of(
    new: np.ndarray, old: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> Gain:
    """Of two models' classes, with Bonett and Price's (2012) interval for paired proportions.

    Images whose label is -1 are left out. The number of labels must not depend on the result.
    """
    known = labels >= 0
    wins = float(np.sum(known & (new == labels) & (old != labels)) / max(known.sum(), 1))
    losses = float(np.sum(known & (old == labels) & (new != labels)) / max(known.sum(), 1))
    return paired_gain(wins, losses, effective_count(or_separate(groups, len(labels))[known]))


def paired_gain(wins: float, losses: float, count: float) -> Gain:
    """From the shares of `count` images that only the new model gets right, and only the old."""
    win_rate, loss_rate = ((share * count + 1) / (count + 2) for share in (wins, losses))
    centre = win_rate - loss_rate
    deviation = math.sqrt((win_rate + loss_rate - centre**2) / (count + 2))
    margin = float(stats.norm.isf(RISK / 2)) * deviation
    return Gain(wins - losses, max(centre - margin, -1), min(centre + margin, 1))


def spot_check_gain(
    wins: int, losses: int, labelled: int, disagreements: int, images: int, skipped: int = 0
) -> Gain:
    """From labels for random disagreements alone. It holds whenever the labelling stops.

    Where two models agree, both are right or both wrong. So the gain is the share of images on
    which they disagree, times the new model's lead on those.

    Args:
        wins, losses: Of the `labelled`, how many only the new model gets right, and only the old.
        skipped: Disagreements that were passed over. Each end of the interval assumes the worst.
    """
    ties = labelled - wins - losses
    least = _confidence_sequence(wins, ties, losses + skipped)[0]
    most = _confidence_sequence(wins + skipped, ties, losses)[1]
    share, *shares = estimate_share(disagreements / images, images, _DISAGREEMENT_RISK)
    low, high = min(least * each for each in shares), max(most * each for each in shares)
    return Gain(share * (wins - losses) / max(labelled, 1), low, high)


@functools.lru_cache(2**14)
def _confidence_sequence(wins: int, ties: int, losses: int) -> tuple[float, float]:
    """Bounds on the mean of +1, 0 and -1, valid at every sample size at once.

    A mean is rejected once betting against it would have multiplied the stake by 1 / risk, which
    Ville's inequality bounds (Waudby-Smith and Ramdas, 2024). Averaging over constant bets makes
    the order of the answers irrelevant.
    """
    means = _MEANS[1:-1, None]
    on_win, on_loss = _BETS / means, (1 - _BETS) / (1 - means)
    growth = wins * np.log(on_win) + losses * np.log(on_loss)
    growth += ties * np.log((on_win + on_loss) / 2)
    wealth = special.logsumexp(growth, axis=1, b=1 / len(_BETS))
    kept = np.flatnonzero(wealth < -math.log(RISK - _DISAGREEMENT_RISK))
    # The neighbours on the grid, which rounds outwards.
    return float(2 * _MEANS[kept[0]] - 1), float(2 * _MEANS[kept[-1] + 2] - 1)
