import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from tfuda.evaluation.class_balance import class_shares, evenness
from tfuda.evaluation.judgement import EVEN_FROM, Summary, choose, verdict
from tfuda.methods.neighbours import agreement, nearest_neighbours

EVEN = np.full(20, 0.05)
PARTIAL = np.r_[np.full(8, 0.11), np.full(12, 0.01)]
LONG_TAIL = np.geomspace(20, 1, 20) / np.geomspace(20, 1, 20).sum()
COLLAPSED = np.r_[0.5, 0.5, np.zeros(18)]


def test_neighbours_are_the_closest_others_by_angle_around_the_mean():
    angles = np.radians([0, 10, 25, 45, 180, 190, 205, 225])
    points = np.c_[np.cos(angles), np.sin(angles)] * np.tile([1, 9, 1, 9], 2)[:, None] + 50
    neighbours = nearest_neighbours(points)
    assert [set(row) for row in neighbours[[0, 5]]] == [{1, 2, 3}, {4, 6, 7}]
    assert nearest_neighbours(points[:1]).shape == (1, 0)


def test_agreement_is_cohens_kappa():
    classes, partners = np.array([0, 0, 0, 1, 1, 1, 2, 2]), np.array([1, 0, 3, 2, 5, 4, 7, 6])
    expected = cohen_kappa_score(classes, classes[partners])
    assert agreement(classes, partners[:, None]) == pytest.approx(expected)
    assert agreement(0 * classes, partners[:, None]) == 0


def test_a_small_even_sample_is_not_taken_for_an_uneven_one():
    samples = np.random.default_rng(0).integers(31, size=(50, 80))
    assert np.median([evenness(class_shares(s, 31), 80) for s in samples]) > EVEN_FROM + 0.03


@pytest.mark.parametrize(
    ("target", "safe", "images", "chosen", "why"),
    [
        (EVEN, (EVEN, 0.85), 500, "bold", "0.90, against the baseline's 0.70"),
        (EVEN, (EVEN, 0.95), 500, "safe", "covers the classes evenly"),
        (EVEN, (COLLAPSED, 0.99), 500, "bold", "evenly"),
        (PARTIAL, (PARTIAL, 0.85), 500, "safe", "rules out bold"),
        (LONG_TAIL, (LONG_TAIL, 0.85), 500, "safe", "lacks classes or is imbalanced"),
        (PARTIAL, (PARTIAL, 0.705), 500, "plain", "No adapted model"),
        (EVEN, (EVEN, 0.85), 12, "plain", "under 30 target images"),
    ],
)
def test_the_choice(target, safe, images, chosen, why):
    others = [Summary("bold", True, EVEN, 0.9), Summary("safe", False, *safe)]
    best, reason = choose(Summary("plain", False, target, 0.7), others, images)
    assert best.name == chosen and why in reason


@pytest.mark.parametrize(
    ("target", "adapted", "finding"),
    [
        (EVEN, (True, EVEN, 0.9), "likely helped"),
        (EVEN, (True, EVEN, 0.705), "unclear"),
        (EVEN, (True, EVEN, 0.9, True), "unclear"),
        (PARTIAL, (True, EVEN, 0.9, True), "likely hurt"),
        (EVEN, (False, EVEN, 0.6), "likely hurt"),
        (EVEN, (False, COLLAPSED, 0.99), "likely hurt"),
        (PARTIAL, (False, PARTIAL, 0.9), "likely helped"),
        (PARTIAL, (True, PARTIAL, 0.9), "unclear"),
        (PARTIAL, (True, EVEN, 0.9), "likely hurt"),
    ],
)
def test_the_verdict(target, adapted, finding):
    assert (
        verdict(Summary("new", *adapted), Summary("plain", False, target, 0.7), 500)[0] == finding
    )
