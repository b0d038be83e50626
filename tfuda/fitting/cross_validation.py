"""What a candidate that learns the user's labels would answer without each of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfuda.fitting.fit import FitOptions, fit
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.recipe import Stage
from tfuda.teachers.teacher import folds_of
from tfuda.training.loop import DivergedError


class CrossValidated(NamedTuple):
    """For each distinct image whose label was learned, the class from a fit without that label.

    The images of any fold that was not run have their labels.
    """

    classes: np.ndarray
    is_complete: bool


def cross_validate(
    stage: Stage, inputs: Inputs, options: FitOptions, may_win: Callable[[np.ndarray], bool]
) -> CrossValidated:
    """Stops as soon as it would lose even with every further answer right, which saves fits.

    Args:
        may_win: Whether it would be chosen with these answers. Only the chief is asked.
    """
    task, split, devices = inputs.task, inputs.task.split, options.devices
    labels = np.where(split.distinct_held_out, -1, task.judging_labels)
    answers = labels.copy()
    for number, hidden in enumerate(folds_of(labels), start=1):
        if not devices.from_chief(int(devices.is_chief and may_win(answers))):
            return CrossValidated(answers, is_complete=False)
        others = task.training_target_labels.copy()
        others[split.sample[np.isin(split.rows_of(split.sample), hidden)]] = -1
        answers[hidden] = -1
        # A fit without any label would say nothing of what labels do.
        if others.max() < 0:
            continue
        try:
            without = fit(
                stage.recipe, inputs, options, f"{stage.name}_fold_{number}", labels=others
            )
        except DivergedError:
            continue
        if devices.is_chief:
            answers[hidden] = without.classes_of(split.distinct_positions[hidden])
    return CrossValidated(answers, is_complete=True)
