"""The two terms of Ben-David et al.'s bound on the target error (Machine Learning, 2010)."""

from typing import Any

import numpy as np

_FOLDS = 2
_FEWEST_EXAMPLES = 2 * _FOLDS


def a_distance(source: np.ndarray, target: np.ndarray) -> float | None:
    """`2 (1 - 2 error)` of a linear domain classifier on held-out features: 0 alike, 2 apart.

    None where there are too few examples. The examples must come in random order.
    """
    count = min(len(source), len(target))
    if count < _FEWEST_EXAMPLES:
        return None
    wrong = _held_out_errors(
        np.concatenate([source[:count], target[:count]]), np.repeat([0, 1], count)
    )
    return max(2 * (1 - 2 * float(wrong.mean())), 0.0)


def joint_error(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, target_labels: np.ndarray
) -> float | None:
    """lambda: the held-out source error plus target error of one classifier fitted on both.

    It needs target labels; negative ones are left out. None where too few remain.
    """
    labelled = target_labels >= 0
    if min(len(source), labelled.sum()) < _FEWEST_EXAMPLES:
        return None
    labels = np.concatenate([source_labels, target_labels[labelled]])
    wrong = _held_out_errors(np.concatenate([source, target[labelled]]), labels)
    return float(wrong[: len(source)].mean() + wrong[len(source) :].mean())


def target_odds(source: np.ndarray, target: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """`P(target | f) / P(source | f)` for each query, by a linear domain classifier."""
    count = len(source) + len(target)
    features = _standardized(np.concatenate([source, target, queries]))
    classifier = _fitted(features[:count], np.arange(count) >= len(source))
    return np.exp(np.clip(classifier.decision_function(features[count:]), -30, 30), dtype="float64")


def _standardized(features: np.ndarray) -> np.ndarray:
    # One scale for all features, so that the regularization means the same for every model.
    centered = features - features.mean(axis=0)
    return centered / (centered.std() + 1e-12)


def _fitted(features: np.ndarray, labels: np.ndarray) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=0.1, max_iter=500, tol=1e-3).fit(features, labels)


def _held_out_errors(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    features = _standardized(features)
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    predicted = np.empty_like(labels)
    for fold in range(_FOLDS):
        seen, held_out = folds != fold, folds == fold
        if len(set(labels[seen])) == 1:
            predicted[held_out] = labels[seen][0]
            continue
        predicted[held_out] = _fitted(features[seen], labels[seen]).predict(features[held_out])
    return predicted != labels
