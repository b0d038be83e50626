import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import normal, numerical_gradient, randomize, relative_error
from tfuda import TransNorm

EPSILON = 1e-5


def moments(x, axis):
    halves = [np.moveaxis(half, axis, -1).reshape(-1, x.shape[axis]) for half in np.split(x, 2)]
    return np.array([h.mean(0) for h in halves]), np.array([h.var(0) for h in halves])


def alpha_of(mean, variance):
    distance = np.abs(
        mean[0] / np.sqrt(variance[0] + EPSILON) - mean[1] / np.sqrt(variance[1] + EPSILON)
    )
    return len(distance) * (1 + distance) ** -1 / np.sum((1 + distance) ** -1)


def normalized(x, mean, variance, gamma, beta, alpha, axis):
    x_hat = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + EPSILON)
    return np.moveaxis((1 + alpha) * (gamma * x_hat + beta), -1, axis)


def algorithm_1(x, gamma=1.0, beta=0.0, axis=-1, alpha=None):
    x = np.asarray(x, "float64")
    mean, variance = moments(x, axis)
    alpha = alpha_of(mean, variance) if alpha is None else alpha
    halves = zip(np.split(x, 2), mean, variance, strict=True)
    return np.concatenate([normalized(*half, gamma, beta, alpha, axis) for half in halves])


def two_domains(*shape):
    x = normal(*shape)
    x[len(x) // 2 :] = 2 * x[len(x) // 2 :] + 1
    return x


def built(shape, **arguments):
    layer = TransNorm(**arguments)
    layer.build((None, *shape[1:]))
    return randomize(layer)


def values(*variables):
    return [np.asarray(variable, "float64") for variable in variables]


SHAPES = [((8, 5), -1), ((6, 4, 3), 1), ((4, 3, 2, 5), 3), ((4, 5, 3, 2), 1), ((4, 2, 3, 2, 2), -3)]


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize("mode", ["eager", "dynamic", "xla", "fused"])
def test_outputs_gradients_and_statistics_follow_the_equations(shape, axis, mode, monkeypatch):
    if mode == "fused":
        monkeypatch.setattr("tfuda.layers.trans_norm._FUSED_FROM_ELEMENTS", 0)
    layer = built(shape, axis=axis)
    x, upstream = two_domains(*shape), normal(*shape, seed=1)
    gamma, beta, old_mean, old_variance = values(*layer.weights)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return y, tape.gradient(y, [x, layer.gamma, layer.beta], tf.constant(upstream))

    if mode != "eager":
        unknown = [side if i == axis % len(shape) else None for i, side in enumerate(shape)]
        step = tf.function(step, [tf.TensorSpec(unknown)], jit_compile=mode == "xla")
    y, gradients = step(tf.constant(x))

    mean, variance = moments(x.astype("float64"), axis)
    alpha = alpha_of(mean, variance)

    def loss(x, gamma, beta):
        return np.sum(upstream * algorithm_1(x, gamma, beta, axis, alpha))

    assert_allclose(y, algorithm_1(x, gamma, beta, axis), atol=1e-5)
    assert_allclose(gradients[0], numerical_gradient(lambda v: loss(v, gamma, beta), x), atol=1e-4)
    assert_allclose(gradients[1], numerical_gradient(lambda v: loss(x, v, beta), gamma), atol=1e-4)
    assert_allclose(gradients[2], numerical_gradient(lambda v: loss(x, gamma, v), beta), atol=1e-4)
    assert_allclose(layer.moving_mean, 0.9 * old_mean + 0.1 * mean, atol=1e-6)
    assert_allclose(layer.moving_variance, 0.9 * old_variance + 0.1 * variance, atol=1e-6)


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_inference_uses_the_targets_statistics_and_alpha_from_both(shape, axis):
    layer, x = built(shape, axis=axis, output_scale=0.25), normal(3, *shape[1:])
    gamma, beta, mean, variance = values(*layer.weights)
    expected = normalized(x, mean[1], variance[1], gamma, beta, alpha_of(mean, variance), axis)
    assert_allclose(layer(x), 0.25 * expected, atol=1e-5)


def test_a_frozen_layer_trains_as_at_inference():
    layer, x = built((5, 4)), normal(5, 4)
    layer.trainable = False
    before = layer.get_weights()
    assert_allclose(layer(x, training=True), layer(x, training=False))
    np.testing.assert_equal(layer.get_weights(), before)


def test_without_gamma_and_beta():
    layer, x = TransNorm(center=False, scale=False, output_scale=0.5), two_domains(6, 4)
    assert_allclose(layer(x, training=True), 0.5 * algorithm_1(x), atol=1e-5)
    assert layer.trainable_weights == []


def test_stays_accurate_where_the_mean_dwarfs_the_deviation():
    x, upstream = 300 + 0.1 * normal(8, 32, 32, 4), normal(8, 32, 32, 4, seed=1)
    layer, inputs = TransNorm(momentum=0.0), tf.constant(x)
    with tf.GradientTape() as tape:
        y = layer(inputs, training=True)
    gamma_gradient = tape.gradient(y, layer.gamma, tf.constant(upstream))
    # Alpha compares two ratios near 3,000, which float32 cannot hold to many digits.
    expected = algorithm_1(x, alpha=np.asarray(layer.alpha))
    assert_allclose(layer.moving_variance, moments(x.astype("float64"), -1)[1], rtol=1e-3)
    # One float32 step at 300 is already 0.03% of the deviation.
    assert relative_error(y, expected) < 0.01
    assert relative_error(gamma_gradient, np.sum(upstream * expected, (0, 1, 2))) < 0.02


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_statistics_are_float32_under_mixed_precision(policy):
    layer = TransNorm(momentum=0.0, dtype=policy)
    # The squares of these overflow float16.
    x = tf.cast(1000 * two_domains(64, 3), layer.compute_dtype)
    exact = np.asarray(tf.cast(x, "float64"))
    y = layer(x, training=True)
    assert y.dtype == layer.compute_dtype
    assert {weight.dtype for weight in layer.weights} == {"float32"}
    assert_allclose(layer.moving_variance, moments(exact, -1)[1], rtol=1e-5)
    assert_allclose(tf.cast(y, "float32"), algorithm_1(exact), atol=0.03)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("fused_from", [0, np.inf])
def test_half_precision_rounds_only_the_results(policy, fused_from, monkeypatch):
    monkeypatch.setattr("tfuda.layers.trans_norm._FUSED_FROM_ELEMENTS", fused_from)
    half = TransNorm(dtype=policy)
    # Sums of 2,048 rows around 20 would lose most of their digits in half precision.
    arrays = 20 + two_domains(64, 8, 8, 3), 1 + normal(64, 8, 8, 3, seed=1)
    rounded = [tf.cast(array, half.compute_dtype) for array in arrays]

    def results(layer):
        x, upstream = (tf.cast(array, layer.compute_dtype) for array in rounded)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return [y, *tape.gradient(y, [x, layer.gamma, layer.beta], upstream)]

    found, exact = results(half), results(TransNorm())
    assert [each.dtype for each in found] == [half.compute_dtype] * 2 + ["float32"] * 2
    for value, expected, tolerance in zip(found, exact, (2**-8, 2**-8, 1e-3, 1e-5), strict=True):
        assert_allclose(tf.cast(value, "float32"), expected, rtol=tolerance, atol=1e-5)


def test_an_odd_training_batch_is_an_error():
    with pytest.raises(ValueError, match="must be even"):
        TransNorm()(normal(5, 4, 4, 3), training=True)


@pytest.mark.parametrize("size", [1, 5])
def test_an_odd_batch_of_dynamic_size_fails_too(size):
    layer = built((None, 4, 4, 3))
    step = tf.function(lambda x: layer(x, training=True), [tf.TensorSpec((None, 4, 4, 3))])
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape"):
        step(normal(size, 4, 4, 3))


@pytest.mark.parametrize("axis", [0, -3, 3])
def test_the_axis_must_be_a_channel_axis(axis):
    with pytest.raises(ValueError, match=f"Received: axis={axis}"):
        TransNorm(axis=axis).build((None, 4, 3))


def test_initializers_regularizers_and_constraints_apply():
    layer = TransNorm(
        gamma_initializer=keras.initializers.Constant(3.0),
        moving_mean_initializer="ones",
        gamma_regularizer=keras.regularizers.L2(0.5),
        beta_constraint="non_neg",
    )
    layer = TransNorm.from_config(layer.get_config())
    layer.build((None, 2))
    assert_allclose(layer.losses, [0.5 * 2 * 9])
    assert_allclose(layer.moving_mean, np.ones((2, 2)))
    assert isinstance(layer.beta.constraint, keras.constraints.NonNeg)


def on_two_replicas(strategy, synchronized, x, upstream):
    def share(array):
        quarters = np.split(array, 4)
        return strategy.experimental_distribute_values_from_function(
            lambda context: tf.concat(quarters[context.replica_id_in_sync_group :: 2], 0)
        )

    def joined(shares):
        first, second = (np.split(part.numpy(), 2) for part in shares.values)
        return np.concatenate([first[0], second[0], first[1], second[1]])

    with strategy.scope():
        layer = built(x.shape, synchronized=synchronized, momentum=0.0)

    def step(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return y, *tape.gradient(y, [x, layer.gamma.value], upstream)

    run = tf.function(lambda *arguments: strategy.run(step, arguments))
    y, x_gradient, gamma_gradient = run(share(x), share(upstream))
    return layer, joined(y), joined(x_gradient), sum(gamma_gradient.values)


@pytest.mark.parametrize("offset", [0, 300])
def test_synchronized_replicas_equal_one_device(mirrored, offset):
    x, upstream = two_domains(8, 3, 3, 4) + offset, normal(8, 3, 3, 4, seed=1)
    layer, *results = on_two_replicas(mirrored, True, x, upstream)

    single, inputs = built(x.shape, momentum=0.0), tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = single(inputs, training=True)
    expected = [y, *tape.gradient(y, [inputs, single.gamma], tf.constant(upstream))]
    for actual, wanted in zip(
        [*results, *layer.weights], [*expected, *single.weights], strict=True
    ):
        assert relative_error(actual, np.asarray(wanted)) < (1e-3 if offset else 1e-5)


def test_unsynchronized_replicas_still_average_their_moving_statistics(mirrored):
    x = two_domains(8, 4)
    layer, *_ = on_two_replicas(mirrored, False, x, x)
    quarters = np.array([quarter.var(0) for quarter in np.split(x, 4)])
    for copy in layer.moving_variance.value.values:
        assert_allclose(copy, quarters.reshape(2, 2, 4).mean(1), rtol=1e-5)
