import numpy as np
import pytest

from tests.helpers import normal
from tfuda.evaluation import class_balance
from tfuda.evaluation.accuracy import accuracy, per_class_accuracy
from tfuda.evaluation.distance import a_distance, joint_error


def test_accuracy_leaves_out_unlabelled_images_and_absent_classes():
    labels, predicted = np.array([0, 0, 3, -1]), np.array([0, 1, 3, 3])
    assert accuracy(labels, predicted) == 2 / 3
    assert per_class_accuracy(labels, predicted) == {0: 0.5, 3: 1.0}
    assert accuracy(np.array([-1]), np.array([0])) is None


# Unit Gaussians 2 apart are told apart with an error of 15.9%.
@pytest.mark.parametrize(("shift", "expected"), [(0, 0), (2, 2 * (1 - 2 * 0.159)), (20, 2)])
def test_a_distance(shift, expected):
    target = normal(900, 3, seed=1) + np.array([shift, 0, 0])
    assert a_distance(normal(2000, 3), target) == pytest.approx(expected, abs=0.1)


def test_lambda_is_small_only_if_one_classifier_suits_both_domains():
    labels = np.arange(400) % 2
    features = normal(400, 2) + 10 * labels[:, None]
    assert joint_error(features, labels, features, labels) == 0
    assert joint_error(features, labels, features, 1 - labels) == pytest.approx(1)
    assert joint_error(features, labels, features, labels * 0 - 1) is None


def test_class_balance():
    even, narrow = np.full(10, 0.1), np.array([0.49, 0.49] + [0.0025] * 8)
    assert class_balance.effective_classes(even) == pytest.approx(10)
    assert class_balance.has_collapsed(narrow, even)
    assert not class_balance.has_collapsed(narrow, narrow)
    assert class_balance.seems_to_lack_classes(narrow)
    assert not class_balance.seems_to_lack_classes(even)
