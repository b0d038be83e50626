"""What the spread of predictions over the classes says, without any label."""

import numpy as np

# A class counts as scarce below this fraction of an even share.
_SCARCE_SHARE = 0.3
_SCARCE_CLASSES = 0.3
_COLLAPSE_RATIO = 0.6


def class_shares(predicted: np.ndarray, num_classes: int) -> np.ndarray:
    return np.bincount(predicted, minlength=num_classes) / len(predicted)


def effective_classes(shares: np.ndarray) -> float:
    """The exponential of the shares' entropy: k for an even spread over k classes."""
    present = shares[shares > 0]
    return float(np.exp(-np.sum(present * np.log(present))))


def evenness(shares: np.ndarray, images: int) -> float:
    """The effective share of the classes, with Miller and Madow's correction for few images."""
    bias = (np.count_nonzero(shares) - 1) / (2 * images)
    return effective_classes(shares) * float(np.exp(bias)) / len(shares)


def scarce_classes(shares: np.ndarray) -> np.ndarray:
    return np.flatnonzero(shares < _SCARCE_SHARE / len(shares))


def seems_to_lack_classes(baseline_shares: np.ndarray) -> bool:
    """Judged by the baseline, because adapting itself spreads predictions over absent classes."""
    return len(scarce_classes(baseline_shares)) >= _SCARCE_CLASSES * len(baseline_shares)


def has_collapsed(shares: np.ndarray, baseline_shares: np.ndarray) -> bool:
    """Whether far fewer classes are predicted than by the baseline, or almost only one."""
    fewer = effective_classes(shares) < _COLLAPSE_RATIO * effective_classes(baseline_shares)
    return fewer or bool(shares.max() > 0.95)
