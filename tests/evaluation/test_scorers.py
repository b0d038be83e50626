import numpy as np
import pytest

from tests.helpers import entropy, normal, softmax
from tfuda.evaluation.scorers import Evidence, all_scores, importance_weighted_risk


def evidence(probabilities, **rest):
    nothing = dict.fromkeys(Evidence.__dataclass_fields__, np.zeros((0, 2)))
    return Evidence(**nothing | {"target_probabilities": probabilities} | rest)


def test_information_maximization_and_neighbourhood_density():
    logits = 2 * normal(7, 4).astype("float64")
    probabilities = softmax(logits)
    scores = all_scores(evidence(probabilities))
    spread = entropy(np.log(probabilities.mean(0)))
    assert scores["information_maximization"] == pytest.approx(spread - entropy(logits).mean())
    unit = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True)
    each = [entropy(np.delete(unit, i, 0) @ unit[i] / 0.05) for i in range(7)]
    assert scores["soft_neighbourhood_density"] == pytest.approx(np.mean(each))
    assert scores["dev"] is None


def test_the_control_variate():
    weights, losses = np.array([0.2, 0.9, 3.0, 1.4]), np.array([1.0, 0, 1, 0])
    eta = -np.cov(weights * losses, weights)[0, 1] / np.var(weights, ddof=1)
    expected = np.mean(weights * losses) + eta * (weights.mean() - 1)
    assert importance_weighted_risk(weights, losses) == pytest.approx(expected)
    assert importance_weighted_risk(np.full(3, 0.1), losses[:3]) == pytest.approx(0.2 / 3)


def test_dev_estimates_the_targets_error_under_covariate_shift():
    """The model is wrong above 1: on 16% of the source, and on half of the target."""
    source, held_out, target = normal(3000, 1), normal(3000, 1, seed=1), normal(900, 1, seed=2) + 1
    shifted = evidence(
        np.full((2, 2), 0.5),
        source_features=source,
        target_features=target,
        held_out_features=held_out,
        held_out_errors=held_out[:, 0] > 1,
    )
    assert all_scores(shifted)["dev"] == pytest.approx(0.5, abs=0.06)
