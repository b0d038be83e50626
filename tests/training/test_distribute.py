import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_equal

import tfuda
from tests import helpers
from tests.helpers import paired_batch, tiny_backbone
from tests.training.processes import Process
from tests.training.ten_steps import CASES, ON_WORKERS, as_worker, ten_steps


@functools.cache
def on_one_device(name, norm):
    return ten_steps(tf.distribute.get_strategy(), name, norm)


def fit(model, steps=1, batch_size=8, target_scale=1):
    (source, target), labels = paired_batch(8)
    batches = tfuda.pair((source, labels), target * target_scale, batch_size)
    return model.fit(batches, steps_per_epoch=steps, verbose=0)


@pytest.mark.parametrize(
    ("name", "norm"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] * (case != ("cdan", "transnorm")))
        for case in CASES
    ],
)
def test_two_logical_cpus_equal_one_device(mirrored, name, norm):
    assert_allclose(ten_steps(mirrored, name, norm), on_one_device(name, norm), atol=1e-4)


@pytest.mark.slow
def test_two_worker_processes_equal_one_device():
    workers = [
        Process(as_worker, f"{index}.npz", TF_CONFIG=config)
        for index, config in enumerate(helpers.cluster_configs())
    ]
    for index, worker in enumerate(workers):
        worker.finish()
        results = dict(np.load(f"{index}.npz"))
        for name, norm in ON_WORKERS:
            assert_allclose(results[f"{name}-{norm}"], on_one_device(name, norm), atol=1e-4)
        assert_allclose(results["several-steps-a-call"], results["mcc-transnorm"], atol=1e-6)


def test_clipping_sees_the_whole_gradient_and_several_steps_fit_in_a_call(mirrored):
    def clipping():
        return keras.optimizers.SGD(0.1, global_clipnorm=0.05)

    several = ten_steps(mirrored, "hafn", "transnorm", clipping, steps_per_execution=5)
    single = ten_steps(tf.distribute.get_strategy(), "hafn", "transnorm", clipping)
    assert_allclose(several, single, atol=1e-4)


class MaskRecorder(keras.Layer):
    """Keeps, on each replica, the last mask of a dropout layer."""

    def build(self, shape):
        self.dropout = keras.layers.Dropout(0.5)
        self.mask = self.add_weight(shape=(64,), initializer="zeros", trainable=False)

    def call(self, inputs, training=False):
        self.mask.assign(self.dropout(tf.ones(64), training=training))
        return inputs


def test_masks_differ_by_replica_layer_and_step_and_by_nothing_else(mirrored):
    with mirrored.scope():
        recorders = [MaskRecorder(), MaskRecorder()]
        model = tfuda.MCC(keras.Sequential([keras.Input((6, 6, 3)), *recorders]), 3)
        model.compile(metrics=["accuracy"])

    def masks_at(step):
        model.step.assign(step)
        fit(model)
        return [tuple(copy.numpy()) for layer in recorders for copy in layer.mask.value.values]

    first, second = masks_at(0), masks_at(1)
    assert len({*first, *second}) == 8
    assert masks_at(0) == first


@pytest.mark.parametrize("transnorm", [False, True])
def test_unsynchronized_replicas_keep_equal_weights(mirrored, transnorm):
    with mirrored.scope():
        backbone = tiny_backbone(dropout=0.5)
        model = tfuda.SAFN(
            tfuda.replace_batchnorm(backbone) if transnorm else backbone, 3, synchronized=False
        )
        model.compile()
    fit(model, steps=3)
    assert np.any(model.backbone.get_layer("norm").moving_mean.numpy() != 0)
    for weight in model.weights:
        assert_equal(*(copy.numpy() for copy in weight.value.values))


@pytest.mark.parametrize("transnorm", [True, False])
def test_small_shares_are_synchronized_unless_the_user_says_otherwise(mirrored, transnorm):
    def weights(strategy, **parameters):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            backbone = tfuda.replace_batchnorm(tiny_backbone()) if transnorm else tiny_backbone()
            model = tfuda.MCC(backbone, 3, bottleneck_units=8, **parameters)
            model.compile()
        fit(model, steps=2)
        return np.concatenate([np.ravel(weight) for weight in model.get_weights()])

    alone = weights(tf.distribute.get_strategy())
    assert np.abs(weights(mirrored) - alone).max() < 1e-4
    assert np.abs(weights(mirrored, synchronized=False) - alone).max() > 1e-3


class OverflowOnSecondReplica(keras.Layer):
    def call(self, inputs):
        replica = tf.distribute.get_replica_context()
        factor = tf.where(replica.replica_id_in_sync_group == 1, np.inf, 1.0) if replica else 1.0

        @tf.custom_gradient
        def overflow(x):
            return x, lambda upstream: upstream * tf.cast(factor, x.dtype)

        return overflow(inputs)

    def compute_output_shape(self, shape):
        return shape


def test_an_overflow_on_one_replica_skips_the_step_on_all(mirrored):
    with mirrored.scope():
        backbone = keras.Sequential([tiny_backbone(), OverflowOnSecondReplica()])
        backbone.build((None, 6, 6, 3))
        model = tfuda.MCC(backbone, 3, dtype="mixed_float16")
        model.compile(
            keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=4.0)
        )
    before = [weight.numpy() for weight in model.trainable_weights]
    fit(model)
    for replica in range(2):
        assert_equal([w.value.values[replica].numpy() for w in model.trainable_weights], before)
        assert model.optimizer.dynamic_scale.value.values[replica].numpy() == 2


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_mixed_precision_step_is_as_long_as_a_float32_one(mirrored, policy):
    steps = []
    for dtype in ("float32", policy):
        keras.utils.set_random_seed(0)
        with mirrored.scope():
            model = tfuda.CDAN(tiny_backbone(), 3, dtype=dtype, weight_decay=0.5, dropout=0.0)
            model.compile()
        before = model.output_layer.kernel.numpy()
        fit(model)
        steps.append(model.output_layer.kernel.numpy() - before)
    assert model.output_layer.compute_dtype == policy.removeprefix("mixed_")
    assert helpers.relative_error(steps[1], steps[0]) < 0.1


def test_a_batch_that_does_not_divide_is_refused(mirrored):
    with mirrored.scope():
        model = tfuda.MCC(tiny_backbone(), 3)
        model.compile()
    with pytest.raises(ValueError, match=r"7 images per domain does not divide among 2.*such as 8"):
        fit(model, batch_size=7)
