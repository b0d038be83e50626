import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import energy_distance, permutation_test

from tests.helpers import normal
from tfuda.evaluation import drift, reliability


def test_the_chance_is_that_of_the_energy_distance():
    first, second = normal(30, 1), normal(20, 1, seed=1) + 0.5
    samples = first[:, 0], second[:, 0]
    expected = permutation_test(samples, energy_distance, alternative="greater", random_state=0)
    assert drift.chance_of_difference(first, second) == pytest.approx(expected.pvalue, abs=0.03)


def test_one_domain_rarely_drifts_and_the_same_images_never():
    def sample(seed):
        return {"a": normal(20, 5, seed=seed), "b": np.zeros((20, 2))}

    assert sum(bool(drift.drifted(sample(n), sample(500 + n))) for n in range(200)) <= 4
    assert drift.drifted(sample(0), sample(0)) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda images: images * [1.15, 1, 0.85],
        lambda images: images * 0.8,
        lambda images: gaussian_filter(images, (0, 0.7, 0.7, 0)),
    ],
)
def test_a_change_of_tint_light_or_focus_shows(change):
    def described(images):
        return {"appearance": drift.appearance(images.astype("uint8"))}

    old, new = (
        128 + 15 * (normal(40, 16, 16, 3, seed=n) + normal(40, 1, 1, 3, seed=n + 2)) for n in (0, 1)
    )
    assert drift.drifted(described(old), described(new)) == []
    assert drift.drifted(described(old), described(change(new))) == ["appearance"]


def test_the_accuracys_interval_is_clopper_and_pearsons():
    assert reliability.estimate_accuracy(np.ones(50, bool)) == pytest.approx((1, 0.025**0.02, 1))


def test_a_threshold_needs_enough_right_answers_above_it():
    confidence, ranks = np.linspace(1, 0.5, 60), np.arange(60)
    assert reliability.fewest_labels_for(0.9) == 29
    assert reliability.threshold_for(0.9, confidence, ranks < 29) == confidence[28]
    assert reliability.threshold_for(0.9, confidence, ranks < 28) is None
    # No threshold parts images of equal confidence.
    assert reliability.threshold_for(0.9, np.ones(60), ranks < 40) is None


def test_calibration_finds_the_true_chances():
    random = np.random.default_rng(0)
    chances = random.uniform(0.2, 0.95, 2000)
    overconfident = chances**3 / (chances**3 + 0.1 * (1 - chances) ** 3)
    calibrated = reliability.calibration(overconfident, random.random(2000) < chances)
    assert np.abs(calibrated(overconfident) - chances).max() < 0.05
    without_errors = reliability.calibration(np.ones(20), np.ones(20, bool))
    assert without_errors(np.ones(1)) == pytest.approx(21 / 22, abs=0.01)
