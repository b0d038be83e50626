"""AutoDIAL, the ablations of alpha and AdaBN, against their formulas in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose

import tfuda
from tests.helpers import normal, numerical_gradient, paired_batch, randomize, tiny_backbone
from tfuda.experimental import AblatedTransNorm, AutoDIAL, adabn, replace_batchnorm_with

X = np.concatenate([normal(5, 2, 3), 2 * normal(5, 2, 3, seed=1) + 1])


def autodial(x, share, gamma, beta):
    """Takes the mixture's moments by their definition, as weighted sums over all examples."""
    outputs = []
    for half, shares in zip(np.split(x, 2), ([share, 1 - share], [1 - share, share]), strict=True):
        weights = np.repeat(shares, 5)[:, None, None] / 10
        mean = np.sum(weights * x, (0, 1))
        variance = np.sum(weights * (x - mean) ** 2, (0, 1))
        outputs.append(gamma * (half - mean) / np.sqrt(variance + 1e-5) + beta)
    return np.concatenate(outputs)


def test_autodial_in_training_and_at_inference():
    layer = AutoDIAL(momentum=0.0)
    layer.build(X.shape)
    assert randomize(layer).own_share.numpy() == 1
    layer.own_share.assign(0.7)
    x, upstream, affine = (
        tf.constant(X),
        normal(*X.shape, seed=2),
        (layer.gamma.numpy(), layer.beta.numpy()),
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    by_x, by_share = tape.gradient(y, [x, layer.own_share], tf.constant(upstream))
    precise = X.astype("float64")
    assert_allclose(y, autodial(precise, 0.7, *affine), atol=1e-5)
    expected = numerical_gradient(lambda x: np.sum(autodial(x, 0.7, *affine) * upstream), X)
    assert_allclose(by_x, expected, atol=1e-4)
    expected = numerical_gradient(lambda a: np.sum(autodial(precise, a, *affine) * upstream), 0.7)
    assert_allclose(by_share, expected, rtol=1e-3)

    model = keras.Sequential([keras.Input(X.shape[1:]), layer])
    assert_allclose(model(X[5:]), y[5:], atol=1e-5)
    assert_allclose(tfuda.fold_transnorm(model, "source")(X[:5]), y[:5], atol=1e-5)


@pytest.mark.parametrize(("gradient", "expected"), [(9.0, 0.5), (-9.0, 1.0), (0.25, 0.75)])
def test_autodials_share_stays_between_a_half_and_one(gradient, expected):
    layer = AutoDIAL()
    layer.build(X.shape)
    keras.optimizers.SGD(1.0).apply([tf.constant(gradient)], [layer.own_share])
    assert layer.own_share.numpy() == expected


MEAN, DEVIATION = (f(X.reshape(2, -1, 3).astype("float64"), axis=1) for f in (np.mean, np.std))
DISTANCE = np.abs(MEAN[0] / DEVIATION[0] - MEAN[1] / DEVIATION[1])
CLOSENESS = {
    "one": np.ones(3),
    "means": 1 / (1 + np.abs(MEAN[0] - MEAN[1])),
    "wasserstein": 1 / (1 + (MEAN[0] - MEAN[1]) ** 2 + (DEVIATION[0] - DEVIATION[1]) ** 2),
    "softmax": np.exp(-DISTANCE),
    "gaussian": np.exp(-(DISTANCE**2)),
}


@pytest.mark.parametrize("ablation", CLOSENESS)
def test_each_ablations_alpha(ablation):
    layer = AblatedTransNorm(ablation=ablation, momentum=0.0)
    y = layer(X, training=True)
    alpha = 3 * CLOSENESS[ablation] / CLOSENESS[ablation].sum()
    assert_allclose(layer.alpha, alpha, rtol=1e-4)
    assert_allclose(y[5:], (1 + alpha) * (X[5:] - MEAN[1]) / DEVIATION[1], atol=1e-4)


def test_distances_beyond_the_exponentials_range_give_a_finite_alpha():
    layer = AblatedTransNorm(ablation="gaussian")
    layer.build((None, 2))
    layer.moving_mean.assign([[0, 0], [50, 60]])
    assert_allclose(layer.alpha, [2, 0])


@pytest.mark.parametrize("norm", ["autodial", "transnorm:softmax"])
def test_surgery_keeps_the_function_and_the_head_follows_through_saving(norm):
    original, (images, labels) = randomize(tiny_backbone()), paired_batch()
    backbone = replace_batchnorm_with(norm, original)
    assert_allclose(backbone(images[0]), original(images[0]), atol=1e-5)
    model = tfuda.MCC(backbone, 3, bottleneck_units=4)
    model.compile(run_eagerly=True)
    model.train_on_batch(images, labels)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert loaded.bottleneck.get_layer("head_norm").kind == norm
    assert_allclose(loaded.classifier()(images[1]), model(images[1]), atol=1e-5)


def test_adabn_takes_the_whole_domains_moments_without_dropout_and_spares_the_frozen():
    frozen = layers.BatchNormalization(trainable=False)
    members = [keras.Input((3,)), layers.Dropout(0.5), frozen, layers.BatchNormalization()]
    model = randomize(keras.Sequential(members))
    before, x = model.get_weights(), np.sort(3 * normal(30, 3) + 2, axis=0)
    adapted = adabn(model, np.split(x, [8, 12]))
    np.testing.assert_equal(model.get_weights(), before)
    np.testing.assert_equal(adapted.layers[1].get_weights(), frozen.get_weights())
    *_, mean, variance = adapted.layers[2].get_weights()
    assert_allclose([mean, variance], [np.mean(frozen(x), 0), np.var(frozen(x), 0)], rtol=1e-4)
