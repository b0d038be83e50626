"""The two terms of Ben-David et al.'s bound on the target error (Machine Learning, 2010)."""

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


def _held_out_errors(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    # One scale for all features, so that the regularization means the same for every model.
    centered = features - features.mean(axis=0)
    features = centered / (centered.std() + 1e-12)
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    predicted = np.empty_like(labels)
    for fold in range(_FOLDS):
        seen, held_out = folds != fold, folds == fold
        if len(set(labels[seen])) == 1:
            predicted[held_out] = labels[seen][0]
            continue
        classifier = LogisticRegression(C=0.1, max_iter=500, tol=1e-3)
        predicted[held_out] = classifier.fit(features[seen], labels[seen]).predict(
            features[held_out]
        )
    return predicted != labels
