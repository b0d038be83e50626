import dataclasses

import numpy as np
import pytest

from tests.helpers import TINY_RUN
from tfuda.config.resolve import resolve
from tfuda.fitting import cross_validation
from tfuda.fitting.fit import _labelled_batches
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.objects import name_objects

LABELS = {f"{name}_{index}.jpg": name for name in ("bike", "mug") for index in range(3)}


@pytest.fixture
def job(workspace):
    given = name_objects(TINY_RUN | {"method": "auto", "target_labels": LABELS})[0]
    job = Job(resolve(given), Loader(), lambda name: RunFolder("run"))
    job.load()
    return job


@pytest.mark.parametrize(("hope", "fits"), [(0, 0), (2, 2), (3, 3)])
def test_each_label_is_judged_by_a_fit_without_it_while_the_candidate_may_win(
    job, monkeypatch, hope, fits
):
    class Memoriser:
        def __init__(self, *_, labels):
            self.classes_of = lambda positions: np.where(
                labels[positions] < 0, 2, labels[positions]
            )
            kept.append(sorted(labels[labels >= 0]))

    kept = []
    monkeypatch.setattr(cross_validation, "fit", Memoriser)
    found = cross_validation.cross_validate(
        job.plan.stages[1], job.inputs, job.fit_options(), lambda answers: len(kept) < hope
    )
    assert kept == [[0, 0, 1, 1]] * fits
    assert (np.sum(found.classes == 2), found.is_complete) == (2 * fits, fits == 3)


@pytest.mark.parametrize(("batch_size", "expected"), [(4, 4), (8, 6)])
def test_labelled_images_fill_up_to_half_of_a_batch_and_do_not_repeat(job, batch_size, expected):
    recipe = dataclasses.replace(job.plan.stages[1].recipe, batch_size=batch_size)
    labels = job.inputs.task.training_target_labels
    features, classes = next(iter(_labelled_batches(recipe, job.inputs, labels).dataset()))
    labelled = job.inputs.reader(recipe, "target")(np.flatnonzero(labels >= 0))
    rows, which = np.nonzero((features.numpy()[:, None] == labelled).all(axis=-1))
    assert len(classes) == 2 * batch_size and len(set(which)) == len(rows) == expected
    assert classes.numpy()[rows].tolist() == labels[labels >= 0][which].tolist()
