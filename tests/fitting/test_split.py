import dataclasses

import numpy as np
import pytest

from tfuda.fitting.split import split_target
from tfuda.teachers import CONSTANTS


def split(count, share=None, groups=None, labelled=(), is_taught=True, **constants):
    labels = np.where(np.isin(np.arange(count), labelled), 1, -1)
    groups = np.arange(count) if groups is None else groups
    constants = dataclasses.replace(CONSTANTS, **constants)
    return split_target(labels, groups.__getitem__, share, count, is_taught, None, constants)


@pytest.mark.parametrize(
    ("count", "share", "held_out"),
    [(200, None, 30), (29, None, 0), (4000, None, 500), (20, 0.3, 6), (200, 0, 0)],
)
def test_how_many_are_held_out(count, share, held_out):
    result = split(count, share)
    assert result.held_out.sum() == held_out
    assert result.adapted.tolist() == np.flatnonzero(~result.held_out).tolist()


@pytest.mark.parametrize("is_taught", [True, False])
def test_near_copies_fall_on_one_side_and_count_once(is_taught):
    groups = np.arange(400) % 100
    result = split(400, groups=groups, is_taught=is_taught, target_images=200)
    assert len(result.distinct) == 100 and len(set(groups[result.held_out])) == 15
    assert not set(groups[result.held_out]) & set(groups[result.adapted])
    assert result.rows_of(np.array([7, 107])).tolist() == [7, 7]


def test_a_large_target_is_sampled_with_its_labelled_images():
    result = split(1000, labelled=[900], target_images=100)
    assert result.sample.tolist() == [*range(100), 900] and result.adapted.max() == 900
    assert len(split(1000, is_taught=False, target_images=100).adapted) == 985


def test_a_few_labels_all_teach_and_many_also_judge():
    assert not split(400, labelled=range(20)).held_out[:20].any()
    assert split(400, labelled=range(200)).held_out[:200].sum() == 60
