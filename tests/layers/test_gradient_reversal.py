import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import normal
from tfuda import GradientReversal


@pytest.mark.parametrize("strength", [0.0, 0.3, 1.0])
def test_passes_values_and_reverses_gradients(strength):
    x, upstream = tf.constant(normal(4, 3)), tf.constant(normal(4, 3, seed=1))
    strength_tensor = tf.constant(strength)
    with tf.GradientTape() as tape:
        tape.watch([x, strength_tensor])
        y = GradientReversal()(x, strength=strength_tensor)
    x_gradient, strength_gradient = tape.gradient(y, [x, strength_tensor], upstream)
    assert_array_equal(y, x)
    assert_allclose(x_gradient, -strength * upstream)
    assert strength_gradient is None
