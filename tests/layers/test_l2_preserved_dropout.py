import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import normal
from tfuda import L2PreservedDropout


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_kept_units_and_their_gradients_scale_by_the_root(rate):
    x = tf.constant(normal(200, 500))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = L2PreservedDropout(rate, seed=1)(x, training=True)
    factor = (y.numpy() != 0) / np.sqrt(1 - rate)
    assert_allclose(y, factor * x.numpy(), rtol=1e-6)
    assert_allclose(tape.gradient(y, x), factor, rtol=1e-6)
    assert np.mean(factor == 0) == pytest.approx(rate, abs=0.01)
    assert np.sum(y**2) == pytest.approx(np.sum(x**2), rel=0.02)


def test_is_the_identity_at_inference():
    assert_array_equal(L2PreservedDropout(0.5)(normal(4, 9)), normal(4, 9))


def test_the_noise_shape_shares_a_mask():
    y = L2PreservedDropout(0.5, noise_shape=(None, 1, 16))(np.ones((2, 5, 16)), training=True)
    assert_array_equal(y, np.repeat(y[:, :1], 5, axis=1))
    assert 0 < np.count_nonzero(y) < y.numpy().size


@pytest.mark.parametrize("rate", [-0.1, 1, 1.5])
def test_refuses_an_impossible_rate(rate):
    with pytest.raises(ValueError, match=f"Received: rate={rate}"):
        L2PreservedDropout(rate)
