import numpy as np
import pytest

from tests.helpers import normal
from tfuda.evaluation import class_balance
from tfuda.evaluation.accuracy import accuracy, h_score, per_class_accuracy
from tfuda.evaluation.distance import a_distance, joint_error
from tfuda.evaluation.representatives import representatives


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


@pytest.mark.parametrize(
    ("shares", "baseline", "agreement", "has_collapsed"),
    [
        ([0.49, 0.49] + [0.0025] * 8, [0.1] * 10, 0.99, True),
        ([0.49, 0.49] + [0.0025] * 8, [0.49, 0.49] + [0.0025] * 8, 0.99, False),
        # A partial target, rid of the baseline's scattered errors.
        ([0.5, 0.5] + [0] * 20, [0.38, 0.38] + [0.012] * 20, 0.99, False),
        ([0.97, 0.03], [0.55, 0.45], 0.9, False),
        ([0.97, 0.03], [0.97, 0.03], 0.2, False),
        ([0.97, 0.03], [0.55, 0.45], 0.2, True),
        ([1, 0], [1, 0], 0, True),
    ],
)
def test_what_counts_as_a_collapse(shares, baseline, agreement, has_collapsed):
    found = class_balance.has_collapsed(np.array(shares), np.array(baseline), agreement)
    assert found == has_collapsed


def test_classes_seem_absent_only_where_many_are_scarce():
    narrow, one_rare = np.array([0.49, 0.49] + [0.0025] * 8), np.r_[[0.111] * 9, 0.001]
    assert class_balance.seemingly_absent_classes(narrow).tolist() == list(range(2, 10))
    assert not class_balance.seemingly_absent_classes(one_rare).size


def test_the_h_score_weighs_each_known_class_alike():
    labels, predicted = np.array([[0, 0, 0, 0, 1, 2, 2, -1], [0, 0, 0, 2, 1, 2, 1, 2]])
    assert h_score(labels, predicted, 2) == pytest.approx(2 / (1 / 0.875 + 1 / 0.5))
    assert h_score(labels, predicted, None) is h_score(labels, predicted, 3) is None


def test_representatives_are_the_middles_of_the_largest_groups_that_have_no_label():
    groups = np.repeat(range(4), (5, 30, 10, 20))
    features = 5 * np.eye(8)[groups] + 1 + 0.1 * np.random.default_rng(0).normal(size=(65, 8))
    none = np.zeros(65, bool)
    assert groups[representatives(features, none, 4)].tolist() == [1, 3, 2, 0]
    assert groups[representatives(features, np.arange(65) == 6, 3)].tolist() == [3, 2, 0]
    assert sorted(representatives(features[:3], none[:3], 9)) == [0, 1, 2]
