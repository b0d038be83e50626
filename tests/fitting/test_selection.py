import numpy as np
import pytest

from tfuda.fitting.selection import Entry, Evidence, falls_short_of_teacher, select
from tfuda.teachers import PseudoLabels

COUNT = 200
TRUTH = np.arange(COUNT) % 4
HELD_OUT = np.arange(COUNT) < 40
NEIGHBOURS = (np.arange(COUNT)[:, None] + [4, 8, 12]) % COUNT
NONE = np.full(COUNT, -1)


def wrong_on(rows, truth=TRUTH):
    classes = truth.copy()
    classes[rows] = (classes[rows] + 1) % 4
    return classes


def evidence(is_trusted=True, labels=NONE, cross_validated=None, is_outside=False, teacher=TRUTH):
    lesson = PseudoLabels(
        np.eye(4)[teacher], np.ones(COUNT), NEIGHBOURS, is_trusted, is_trusted, cross_validated
    )
    return Evidence(HELD_OUT, labels, NEIGHBOURS, lesson, is_outside)


def labelled(rows):
    labels = NONE.copy()
    labels[rows] = TRUTH[rows]
    return labels


BASELINE = Entry(wrong_on(np.s_[::5]))
STUDENT = Entry(TRUTH, is_taught=True)


def test_only_held_out_images_score_a_student():
    memoriser = Entry(wrong_on(np.s_[:20]), is_taught=True)
    selection = select([BASELINE, memoriser], evidence())
    assert (selection.chosen, selection.runner_up, selection.scores) == (0, 1, [0.8, 0.5])
    selection = select([BASELINE, memoriser, STUDENT], evidence())
    assert (selection.chosen, selection.runner_up, selection.ground) == (2, 0, "teacher")


def test_the_baseline_wins_a_tie():
    assert select([Entry(TRUTH), STUDENT], evidence()).chosen == 0


@pytest.mark.parametrize("is_outside", [False, True])
def test_an_untrusted_teachers_student_and_a_diverged_one_are_ruled_out(is_outside):
    selection = select([BASELINE, STUDENT, Entry(None)], evidence(False, is_outside=is_outside))
    assert (selection.chosen, selection.runner_up) == (0, 1)
    assert selection.ruled_out == {1: "unsure_teacher", 2: "diverged"}


def test_without_a_teacher_neither_cutting_a_class_nor_merging_classes_wins():
    plain = Evidence(HELD_OUT, NONE, NEIGHBOURS)
    assert select([BASELINE, Entry(TRUTH)], plain).chosen == 1
    assert select([BASELINE, Entry(0 * TRUTH)], plain).chosen == 0
    one_class, cut_up = wrong_on([3], 0 * TRUTH), np.arange(COUNT) // 20 % 4
    selection = select([Entry(one_class), Entry(cut_up)], plain)
    assert selection.scores[1] > selection.scores[0]
    assert (selection.chosen, selection.ruled_out) == (0, {1: "splits_neighbours"})


@pytest.mark.parametrize(("count", "chosen"), [(1, 0), (3, 0), (4, 1)])
def test_it_takes_several_labels_to_vouch_for_an_unsure_teacher(count, chosen):
    labels = labelled(np.arange(100, 100 + 5 * count, 5))
    assert select([BASELINE, STUDENT], evidence(False, labels, labels)).chosen == chosen


def test_labels_that_a_student_learned_are_no_evidence_for_it():
    labels = labelled(np.s_[100:])
    selection = select([BASELINE, STUDENT], evidence(True, labels, wrong_on(np.s_[:])))
    assert (selection.chosen, selection.ground) == (0, "labels")
    assert (selection.ruled_out, selection.labels_right) == ({1: "labels"}, [80, 0])


def test_a_handful_of_images_keeps_the_baseline():
    few = Evidence(HELD_OUT[40:60], NONE[:20], NEIGHBOURS[:20] % 20)
    selection = select([Entry(BASELINE.classes[:20]), Entry(TRUTH[:20])], few)
    assert (selection.chosen, selection.ground) == (0, "too_few_images")


@pytest.mark.parametrize(("mistakes", "chosen"), [(2, 2), (8, 1)])
def test_requested_fine_tuning_is_kept_unless_it_is_clearly_worse(mistakes, chosen):
    tuned = Entry(wrong_on(np.s_[:mistakes]), is_taught=True, is_requested=True)
    assert select([BASELINE, STUDENT, tuned], evidence()).chosen == chosen


@pytest.mark.parametrize(
    ("mistakes", "given", "falls_short"),
    [
        (4, {}, True),
        (1, {}, False),
        (4, {"is_trusted": False}, False),
        (4, {"is_outside": False}, False),
    ],
)
def test_when_a_head_falls_short_of_its_teacher(mistakes, given, falls_short):
    seen = evidence(**{"is_outside": True} | given)
    selection = select([BASELINE, Entry(wrong_on(np.s_[:mistakes]), is_taught=True)], seen)
    assert falls_short_of_teacher(selection, seen) == falls_short


def supervised(classes, cross_validated=None):
    return Entry(classes, cross_validated=classes if cross_validated is None else cross_validated)


def test_plain_training_is_judged_by_fits_that_did_not_see_the_label():
    labels = labelled(np.s_[40:80])
    memoriser = supervised(TRUTH, wrong_on(np.s_[::2]))
    selection = select([BASELINE, memoriser], evidence(False, labels))
    assert (selection.chosen, selection.labels_right) == (0, [32, 20])


def test_without_a_trusted_teacher_one_more_label_right_is_enough_for_plain_training():
    labels = labelled(np.s_[40:44])
    selection = select([BASELINE, supervised(TRUTH), STUDENT], evidence(False, labels, BASELINE[0]))
    assert (selection.chosen, selection.ground) == (1, "labels")


def test_plain_training_overrules_a_trusted_teacher_only_clearly():
    labels, plain = labelled(np.s_[40:120]), supervised(wrong_on(np.s_[1:10:4]), TRUTH)
    for mistakes, chosen in ((3, 2), (4, 1)):
        given = evidence(True, labels, wrong_on(np.s_[40 : 40 + 5 * mistakes : 5]))
        assert select([BASELINE, plain, STUDENT], given).chosen == chosen


@pytest.mark.parametrize("is_trusted", [False, True])
def test_labels_of_one_class_do_not_vouch_for_a_model_that_forgot_the_others(is_trusted):
    given = evidence(is_trusted, labelled(np.s_[40::20]))
    selection = select([BASELINE, supervised(0 * TRUTH)], given)
    assert (selection.chosen, selection.ruled_out) == (0, {1: "forgets"})
