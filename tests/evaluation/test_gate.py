import numpy as np
import pytest

from tfuda.evaluation.gate import Floors, gate
from tfuda.evaluation.measurement import measure


def measured(both=0, wins=0, losses=0, neither=0):
    counts = [both, wins, losses, neither]
    new, old = np.repeat([0, 0, 1, 1], counts), np.repeat([0, 1, 0, 1], counts)
    return measure(new, old, 0 * new, np.arange(len(new)))


def check(figures, gain=None, accuracy=None):
    return gate(figures, {}, Floors(gain, accuracy, {}))["checks"][0]


def test_a_perfect_sample_passes_from_the_size_that_clopper_and_pearson_give():
    # The bound is 0.025 ** (1 / n), which passes 0.9 at 36.
    assert check(measured(35), accuracy=0.9)["lower_bound"] == pytest.approx(0.025 ** (1 / 35))
    assert [check(measured(n), accuracy=0.9)["passed"] for n in (35, 36)] == [False, True]
    assert check(measured(10), accuracy=0.9)["labels_needed"] == 36
    assert check(None, accuracy=0.9)["labels_needed"] == 36


def test_too_few_labels_are_no_pass_and_the_number_asked_for_is_enough():
    needed = check(measured(16, 2, 1, 1), gain=-0.02)["labels_needed"]
    below = (needed - 1) // 20
    assert not check(measured(16 * below, 2 * below, below, below), gain=-0.02)["passed"]
    above = below + 1
    assert check(measured(16 * above, 2 * above, above, above), gain=-0.02)["passed"]


def test_no_number_of_labels_mends_an_estimate_under_its_floor():
    found = check(measured(80, 0, 11, 9), gain=-0.02)
    assert (found["passed"], found["estimate"], found["labels_needed"]) == (False, -0.11, None)


def test_one_class_can_fail_a_model_that_passes_otherwise():
    per_class = {"go": measured(300), "stop": measured(5, neither=5)}
    floors = Floors(-0.02, 0.9, {"go": 0.9, "stop": 0.9, "absent": 0.9})
    found = gate(measured(305, neither=5), per_class, floors)
    assert [each["passed"] for each in found["checks"]] == [True, True, True, False, False]
    assert not found["passed"]
