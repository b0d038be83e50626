"""What the norms that keep two domains' statistics apart have in common."""

import math
from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from tfuda.layers.stock_fit import refuse_stock_fit
from tfuda.types import DomainName, Shape, Tensor


class DomainNorm(keras.layers.Layer):
    """A norm for batches whose first half is source and second half target.

    A subclass defines `kind`, `folded` and `_normalize`. `TransNorm` describes the arguments.
    """

    # Whose statistics inference uses. It is read when a step is traced, and never saved.
    inference_domain: DomainName = "target"

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        synchronized: bool = False,
        output_scale: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= momentum <= 1:
            raise ValueError(f"`momentum` must be from 0 to 1. Received: momentum={momentum}")
        if epsilon <= 0:
            raise ValueError(f"`epsilon` must be positive. Received: epsilon={epsilon}")
        self.axis = int(axis)
        self.momentum = float(momentum)
        self.epsilon = float(epsilon)
        self.center = center
        self.scale = scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)
        self.beta_constraint = constraints.get(beta_constraint)
        self.gamma_constraint = constraints.get(gamma_constraint)
        self.synchronized = synchronized
        self.output_scale = float(output_scale)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        rank = len(input_shape)
        if not 0 < abs(self.axis) < rank or input_shape[self.axis] is None:
            raise ValueError(
                "`axis` must name an axis of known size other than the batch axis. "
                f"Received: axis={self.axis}, input_shape={input_shape}"
            )
        channels = input_shape[self.axis]
        self._example_size = math.prod(side or 1 for side in input_shape[1:])
        self.input_spec = keras.InputSpec(ndim=rank, axes={self.axis: channels})
        self.gamma = self._add_parameter("gamma", channels) if self.scale else None
        self.beta = self._add_parameter("beta", channels) if self.center else None
        self.moving_mean = self._add_statistic("moving_mean", channels)
        self.moving_variance = self._add_statistic("moving_variance", channels)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and self.trainable):
            # Half precision is too coarse for statistics.
            inputs = ops.cast(inputs, self._statistics_dtype)
            folded = self.folded(self.inference_domain)
            outputs = ops.batch_normalization(
                inputs, axis=self.axis, epsilon=self.epsilon, **folded
            )
        elif mask is None:
            outputs = self._train(ops.cast(inputs, self.compute_dtype))
        else:
            raise ValueError(f"The norm cannot train on masked inputs. Received: mask={mask}")
        return ops.cast(outputs, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "axis": self.axis,
            "momentum": self.momentum,
            "epsilon": self.epsilon,
            "center": self.center,
            "scale": self.scale,
            "beta_initializer": initializers.serialize(self.beta_initializer),
            "gamma_initializer": initializers.serialize(self.gamma_initializer),
            "moving_mean_initializer": initializers.serialize(self.moving_mean_initializer),
            "moving_variance_initializer": initializers.serialize(self.moving_variance_initializer),
            "beta_regularizer": regularizers.serialize(self.beta_regularizer),
            "gamma_regularizer": regularizers.serialize(self.gamma_regularizer),
            "beta_constraint": constraints.serialize(self.beta_constraint),
            "gamma_constraint": constraints.serialize(self.gamma_constraint),
            "synchronized": self.synchronized,
            "output_scale": self.output_scale,
        }

    @property
    def kind(self) -> str:
        """The name under which `tfuda.layers.DOMAIN_NORMS` makes another like it."""
        raise NotImplementedError

    def folded(self, domain: DomainName) -> dict[str, Tensor]:
        """The `keras.ops.batch_normalization` arguments that give `domain`'s inference output."""
        raise NotImplementedError

    def _normalize(self, pair: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The training outputs for a split batch, and each domain's own mean and variance."""
        raise NotImplementedError

    def _train(self, inputs: Tensor) -> Tensor:
        refuse_stock_fit()
        outputs, mean, variance = self._normalize(self._split_domains(inputs))
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + current * (1 - self.momentum))
        return ops.reshape(outputs, ops.shape(inputs))

    def _split_domains(self, inputs: Tensor) -> Tensor:
        """Views the batch as `(2, rows, channels)`, with one more axis if channels are not last."""
        if inputs.shape[0] is not None and (inputs.shape[0] % 2 or inputs.shape[0] == 0):
            raise ValueError(
                "A training batch must hold equally many source and target examples, source "
                f"first, so its size must be even. Received: inputs.shape={tuple(inputs.shape)}"
            )
        shape = ops.shape(inputs)
        axis = self.axis % len(shape)
        # Counting the rows, instead of passing -1, makes an odd batch of dynamic size fail too.
        rows = math.prod(shape[1:axis], start=shape[0] // 2)
        trailing = (math.prod(shape[axis + 1 :]),) if shape[axis + 1 :] else ()
        return ops.reshape(inputs, (2, rows, shape[axis], *trailing))

    def _gamma_and_beta(self) -> tuple[Tensor, Tensor]:
        shape, dtype = self.moving_mean.shape[1:], self._statistics_dtype
        gamma = ops.ones(shape, dtype) if self.gamma is None else ops.copy(self.gamma)
        beta = ops.zeros(shape, dtype) if self.beta is None else ops.copy(self.beta)
        return gamma, beta

    @property
    def _statistics_dtype(self) -> str:
        return keras.backend.result_type(self.variable_dtype, "float32")

    def _add_parameter(self, name: str, channels: int | None) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=(channels,),
            dtype=self._statistics_dtype,
            initializer=getattr(self, f"{name}_initializer"),
            regularizer=getattr(self, f"{name}_regularizer"),
            constraint=getattr(self, f"{name}_constraint"),
            autocast=False,
        )

    def _add_statistic(self, name: str, channels: int | None) -> keras.Variable:
        initializer = getattr(self, f"{name}_initializer")
        return self.add_weight(
            name=name,
            shape=(2, channels),
            dtype=self._statistics_dtype,
            initializer=lambda shape, dtype: ops.stack([initializer(shape[1:], dtype)] * 2),
            trainable=False,
            autocast=False,
            aggregation="mean",
        )
