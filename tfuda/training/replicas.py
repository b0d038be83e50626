"""What a training step must do differently on several replicas."""

import random
from typing import Any

import keras
import tensorflow as tf

from tfuda.errors import InputError
from tfuda.surgery.graph import all_layers
from tfuda.types import Tensor

# A layer that is called several times in a step advances its seed by one each time.
_DRAWS_PER_STEP = 1024
# With fewer images of a domain than the default batch, a replica's own statistics are too noisy.
FEWEST_UNSYNCHRONIZED = 32


def replica_count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def has_small_share(share: int | None) -> bool:
    """Whether there are several replicas, each with few images, or an unknown number."""
    return replica_count() > 1 and (share or 0) < FEWEST_UNSYNCHRONIZED


def synchronize_norms(model: keras.Model) -> None:
    for layer in all_layers(model):
        if hasattr(layer, "synchronized"):
            layer.synchronized = True


def check_batch_divides(batch_size: int, replicas: int) -> None:
    if batch_size % replicas:
        raise InputError(
            f"A batch of {batch_size} images per domain does not divide among {replicas} replicas. "
            f"Use a multiple of {replicas}, such as {batch_size + -batch_size % replicas}."
        )


def check_xla_fits(xla: bool | None, replicas: int) -> None:
    if xla and replicas > 1:
        raise InputError(f"XLA compiles the step of one device, not of {replicas}. Turn it off.")


def gather(tensors: Any) -> Any:
    """Joins all replicas' batches, differentiably, for each tensor in a nested structure."""
    if replica_count() == 1:
        return tensors
    context = tf.distribute.get_replica_context()

    def joined(tensor: Tensor) -> Tensor:
        # Workers need a tensor with a device, which a batch's own lack. The static shape is lost.
        gathered = context.all_gather(tf.identity(tensor), axis=0)
        return tf.ensure_shape(gathered, (None, *tensor.shape[1:]))

    return tf.nest.map_structure(joined, tensors)


def seed_variables(layer: keras.Layer) -> list[keras.Variable]:
    weights = {id(weight) for weight in layer.weights}
    return [variable for variable in layer.variables if id(variable) not in weights]


def reseed(model: keras.Model, seed: int, step: Tensor) -> None:
    """Makes every random layer's next draw a function of (seed, layer, replica, step).

    Left alone, all replicas would draw the same masks, and a resumed run different ones.
    """
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    streams = random.Random(seed)
    for state in seed_variables(model):
        stream = streams.getrandbits(30) + tf.cast(replica, state.dtype)
        state.assign([stream, tf.cast(step, state.dtype) * _DRAWS_PER_STEP])


def average_batchnorm_statistics(model: keras.Model) -> None:
    """Stock batch normalization would leave each replica with moving statistics of its own."""
    statistics = [
        statistic
        for layer in all_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        for statistic in (layer.moving_mean, layer.moving_variance)
    ]
    if replica_count() == 1 or not statistics:
        return
    values = [tf.identity(statistic.value) for statistic in statistics]
    means = tf.distribute.get_replica_context().all_reduce("MEAN", values)
    for statistic, mean in zip(statistics, means, strict=True):
        statistic.assign(mean)
