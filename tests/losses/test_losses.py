import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import helpers
from tests.helpers import normal, numerical_gradient, softmax
from tfuda.losses.class_confusion import class_confusion_loss
from tfuda.losses.domain_adversarial import domain_accuracy, domain_adversarial_loss
from tfuda.losses.entropy import entropy
from tfuda.losses.feature_norm import hard_feature_norm_loss, stepwise_feature_norm_loss
from tfuda.losses.margin_disparity import disagreement_loss


def value_and_gradient(function, point):
    point = tf.constant(point)
    with tf.GradientTape() as tape:
        tape.watch(point)
        value = function(point)
    return value.numpy(), tape.gradient(value, point).numpy()


def assert_matches(function, reference, point):
    value, gradient = value_and_gradient(function, point)
    assert_allclose(value, reference(point.astype("float64")), rtol=1e-5)
    assert_allclose(gradient, numerical_gradient(reference, point), atol=1e-5, rtol=1e-4)


def test_entropy():
    assert_matches(
        lambda z: tf.reduce_sum(entropy(z)), lambda z: helpers.entropy(z).sum(), normal(5, 4)
    )
    assert_allclose(entropy(tf.zeros((1, 7))), [np.log(7)], rtol=1e-6)


def test_adversarial_loss_is_binary_cross_entropy_with_the_source_as_one():
    def reference(z):
        probability = 1 / (1 + np.exp(-z))
        return -np.mean([np.log(probability[0]), np.log(1 - probability[1])])

    assert_matches(lambda z: domain_adversarial_loss(z[0], z[1]), reference, 2 * normal(2, 6))


def test_adversarial_weights_are_normalized_within_each_domain_by_a_detached_sum():
    logits, weights = normal(2, 6), np.abs(normal(2, 6, seed=1)) * np.float32([[1], [5]])
    losses = np.log1p(np.exp(logits * [[-1], [1]]))
    sums = weights.sum(1, keepdims=True)
    assert_matches(
        lambda w: domain_adversarial_loss(*logits, w[0], w[1]),
        lambda w: np.sum(w / sums * losses) / 2,
        weights,
    )


def test_domain_accuracy():
    assert domain_accuracy(tf.constant([2.0, -1.0]), tf.constant([-3.0, -0.5])) == 0.75


def test_hard_feature_norm_penalizes_the_mean_norm_not_each_norm():
    assert_matches(
        lambda f: hard_feature_norm_loss(f, 25.0),
        lambda f: (np.linalg.norm(f, axis=1).mean() - 25) ** 2,
        normal(6, 5),
    )


@pytest.mark.parametrize("cap", [None, 2.5])
def test_stepwise_feature_norm(cap):
    features = normal(8, 5)
    goals = np.minimum(np.linalg.norm(features, axis=1) + 0.7, cap or np.inf)
    assert_matches(
        lambda f: stepwise_feature_norm_loss(f, 0.7, cap),
        lambda f: np.mean((np.linalg.norm(f, axis=1) - goals) ** 2),
        features,
    )


def test_class_confusion():
    logits = 3 * normal(6, 4)
    weights = 1 + np.exp(-helpers.entropy(logits / 2.5))
    weights *= len(weights) / weights.sum()

    def reference(z):
        confusion = softmax(z / 2.5).T @ np.diag(weights) @ softmax(z / 2.5)
        confusion /= confusion.sum(1, keepdims=True)
        return (confusion.sum() - np.trace(confusion)) / 4

    assert_matches(lambda z: class_confusion_loss(z, 2.5), reference, logits)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda z: tf.reduce_sum(entropy(z)), [[1e4, -1e4]]),
        (lambda z: class_confusion_loss(z, 2.5), [[1e4, -1e4], [1e4, -1e4]]),
        (lambda z: domain_adversarial_loss(z, z), [1e4, -1e4]),
        (lambda f: hard_feature_norm_loss(f, 25.0), [[0.0, 0.0]]),
        (lambda f: stepwise_feature_norm_loss(f, 1.0), [[0.0, 0.0]]),
    ],
)
def test_saturated_logits_and_zero_features_stay_finite(function, point):
    value, gradient = value_and_gradient(function, point)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_mdds_target_term_stays_exact_where_the_adversary_is_certain():
    logits = tf.constant([[200.0, 0.0, 0.0]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = disagreement_loss(logits, logits)
    assert float(loss) == pytest.approx(200 - np.log(2))
    np.testing.assert_allclose(tape.gradient(loss, logits), [[1, -0.5, -0.5]], atol=1e-4)
