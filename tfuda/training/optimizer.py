"""Stochastic gradient descent as the papers ran it."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfuda.types import Tensor


@keras.saving.register_keras_serializable(package="tfuda")
class MomentumSGD(keras.optimizers.Optimizer):
    """SGD whose momentum buffer sums gradients, so that a new learning rate applies at once.

        velocity = momentum * velocity + gradient
        weight -= learning_rate * (gradient + momentum * velocity if nesterov else velocity)

    `keras.optimizers.SGD` sums steps instead, which differs under a schedule.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.9,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum = momentum
        self.nesterov = nesterov
        # Asked at build time, because a model may create its variables after `compile`.
        self.variables_without_momentum: Callable[[], Sequence[keras.Variable]] = list

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        plain = {id(variable) for variable in self.variables_without_momentum()}
        self.velocities = [
            None
            if id(variable) in plain
            else self.add_variable_from_reference(variable, "velocity")
            for variable in variables
        ]

    def update_step(self, gradient: Tensor, variable: tf.Variable, learning_rate: Tensor) -> None:
        velocity = self.velocities[self._get_variable_index(variable)]
        rate = tf.cast(learning_rate, variable.dtype)
        gradient = tf.convert_to_tensor(gradient)
        # One fused kernel a variable: the update of a wide adversary is bound by memory traffic.
        if velocity is None:
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=gradient)
        else:
            tf.raw_ops.ResourceApplyMomentum(
                var=variable.handle,
                accum=velocity.handle,
                lr=rate,
                grad=gradient,
                momentum=tf.constant(self.momentum, variable.dtype),
                use_nesterov=self.nesterov,
            )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"momentum": self.momentum, "nesterov": self.nesterov}
