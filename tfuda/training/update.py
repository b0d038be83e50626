"""From a step's gradients to new weights, with any Keras optimizer and on any replicas."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tfuda.types import Tensor


def unwrapped(optimizer: keras.Optimizer) -> keras.Optimizer:
    """The optimizer inside a `LossScaleOptimizer`, or `optimizer` itself."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def apply_gradients(
    optimizer: keras.Optimizer,
    gradients: Sequence[Tensor],
    variables: Sequence[keras.Variable],
    weight_decay: float,
    slowed: Sequence[tuple[keras.Variable, float]],
) -> None:
    """Takes one optimizer step.

    Args:
        optimizer: Any Keras optimizer.
        gradients: This replica's share, from a loss that went through `optimizer.scale_loss`.
        variables: Those that the gradients belong to.
        weight_decay: Added to the gradients, so that it goes through momentum. The optimizers'
            own `weight_decay` bypasses momentum, and is ten times weaker for it.
        slowed: Variables that learn at another rate, each with that as a share of the optimizer's.
    """
    if not optimizer.built:
        optimizer.build(variables)
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    used = [pair for pair in zip(gradients, variables, strict=True) if pair[0] is not None]
    gradients = [tf.convert_to_tensor(gradient) for gradient, _ in used]
    variables = [variable for _, variable in used]
    if weight_decay:
        decay = optimizer.scale_loss(tf.constant(weight_decay / replicas))
        gradients = [
            gradient + tf.cast(decay, gradient.dtype) * variable
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
    if replicas > 1 and _inspects_gradients(optimizer):
        gradients = _sum_on_first_replica(gradients)

    # Shortening the step, and not the gradient, also slows optimizers that normalize, like Adam.
    starts = [(each, share, tf.identity(each.value)) for each, share in slowed if share != 1]
    optimizer.apply(gradients, variables)
    for variable, share, start in starts:
        variable.assign(start + share * (variable - start))


def _inspects_gradients(optimizer: keras.Optimizer) -> bool:
    inner = unwrapped(optimizer)
    return inner is not optimizer or bool(
        inner.clipnorm or inner.global_clipnorm or inner.clipvalue
    )


def _sum_on_first_replica(gradients: list[Tensor]) -> list[Tensor]:
    """Lets clipping and the overflow check, which Keras runs before its own sum, see the total.

    The other replicas hold zeros, or NaN where the total overflowed, so all skip the same steps.
    """
    context = tf.distribute.get_replica_context()
    is_first = tf.equal(context.replica_id_in_sync_group, 0)
    return [
        total * tf.cast(is_first, total.dtype) for total in context.all_reduce("SUM", gradients)
    ]
