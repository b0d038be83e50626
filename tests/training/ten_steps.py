"""Ten steps of `fit` under a strategy."""

import numpy as np
import tensorflow as tf

import tfuda
from tests.helpers import WITH_SOURCE, paired_batch, suited_to, tiny_backbone
from tfuda.config.defaults import SUPERVISED
from tfuda.methods import METHODS

CASES = [(name, "transnorm") for name in WITH_SOURCE if name not in SUPERVISED]
CASES += [("source_only", "bn"), ("cdan", "bn")]
# Workers gather as replicas do, so one case for each kind of batch and norm is enough for them.
ON_WORKERS = [("cdan", "bn"), ("self_training", "transnorm"), ("mcc", "transnorm")]


def ten_steps(strategy, name, norm, optimizer=lambda: None, **compile_arguments):
    """Returns the weights, then the logs of `fit` and of `evaluate`, as one vector."""
    (source, target), labels = paired_batch(20)
    small = {"adversary_units": 8} if hasattr(METHODS[name].Config, "adversary_units") else {}
    with strategy.scope():
        backbone = tiny_backbone()
        backbone.layers[0].kernel.assign(paired_batch(6, size=3)[0][0].reshape(3, 3, 3, 6))
        backbone.get_layer("norm").synchronized = True
        if norm == "transnorm":
            backbone = tfuda.replace_batchnorm(backbone)
        model = METHODS[name](
            backbone, 3, dropout=0.0, bottleneck_units=8, total_steps=10, seed=1, **small
        )
        model.compile(optimizer(), **compile_arguments)
    batches = suited_to(model, tfuda.pair((source, labels), target, batch_size=8))
    history = model.fit(batches, steps_per_epoch=10, verbose=0).history
    scores = model.evaluate(target, labels, batch_size=10, verbose=0)
    return np.concatenate([*map(np.ravel, model.get_weights()), *history.values(), scores])


def as_worker(path):
    cluster = tf.distribute.MultiWorkerMirroredStrategy()
    results = {f"{name}-{norm}": ten_steps(cluster, name, norm) for name, norm in ON_WORKERS}
    results["several-steps-a-call"] = ten_steps(cluster, "mcc", "transnorm", steps_per_execution=5)
    np.savez(path, **results)
