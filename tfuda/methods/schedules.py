"""The learning rate's decay and the reversal's ramp, as functions of the step."""

from typing import Any

import keras
from keras import ops

from tfuda.types import Tensor

# The lengths to which the published constants correspond.
PUBLISHED_DECAY_STEPS = 10_000
PUBLISHED_RAMP_STEPS = 5_000


@keras.saving.register_keras_serializable(package="tfuda")
class InverseDecay(keras.optimizers.schedules.LearningRateSchedule):
    """`initial_rate * (1 + 10 * step / steps) ** -0.75` (Ganin et al., JMLR 2016)."""

    def __init__(self, initial_rate: float, steps: int) -> None:
        self.initial_rate = initial_rate
        self.steps = steps

    def __call__(self, step: Tensor) -> Tensor:
        return self.initial_rate * (1 + 10 * ops.cast(step, "float32") / self.steps) ** -0.75

    def get_config(self) -> dict[str, Any]:
        return {"initial_rate": self.initial_rate, "steps": self.steps}


def reversal_ramp(step: Tensor, steps: int) -> Tensor:
    """`2 / (1 + exp(-10 * step / steps)) - 1`, which rises from 0 to 1."""
    return ops.tanh(5 * ops.cast(step, "float32") / steps)
