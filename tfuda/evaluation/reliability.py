"""What a random sample of labelled images says of a model's accuracy and confidence."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

# A line through fewer points says little.
FEWEST_TO_CALIBRATE = 20
_RISK = 0.05


class Estimate(NamedTuple):
    """A share, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def estimate_accuracy(is_right: np.ndarray) -> Estimate:
    """With Clopper and Pearson's interval, which never covers less than it says."""
    interval = stats.binomtest(int(is_right.sum()), len(is_right)).proportion_ci(1 - _RISK)
    return Estimate(float(is_right.mean()), interval.low, interval.high)


def threshold_for(precision: float, confidence: np.ndarray, is_right: np.ndarray) -> float | None:
    """The lowest confidence from which the labels show that precision, with 95% certainty."""
    order = np.argsort(-confidence, kind="stable")
    ranked, right = confidence[order], np.cumsum(is_right[order])
    # The chance of so many right answers, were the precision no higher than what is wanted.
    chances = stats.binom.sf(right - 1, np.arange(1, len(order) + 1), precision)
    ends_a_tie = np.r_[ranked[1:] < ranked[:-1], True]
    shown = ranked[(chances <= _RISK) & ends_a_tie]
    return float(shown[-1]) if len(shown) else None


def fewest_labels_for(precision: float) -> int:
    """How many right answers in a row it takes to show that precision."""
    return math.ceil(math.log(_RISK) / math.log(precision))


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Platt's scaling (1999): from a confidence to the chance of being right."""
    from sklearn.linear_model import LogisticRegression

    def odds(values: np.ndarray) -> np.ndarray:
        return special.logit(np.clip(values.astype("float64"), 1e-6, 1 - 1e-6))[:, None]

    right, wrong = is_right.sum(), (~is_right).sum()
    # His soft targets keep a sample without an error from promising certainty.
    targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    model = LogisticRegression().fit(
        odds(np.tile(confidence, 2)),
        np.repeat([1, 0], len(targets)),
        sample_weight=np.r_[targets, 1 - targets],
    )
    return lambda values: model.predict_proba(odds(values))[:, 1]
