import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

from tests.helpers import normal, randomize, tiny_backbone
from tfuda.surgery.grow import grow_outputs, wake_outputs

IMAGES = normal(5, 6, 6, 3)


@pytest.mark.parametrize(
    "top",
    [
        lambda: [layers.Dense(3, "softmax")],
        lambda: [layers.Dense(3, use_bias=False), layers.Softmax()],
        lambda: [layers.Reshape((1, 1, 6)), layers.Conv2D(3, 1, activation="softmax")],
        lambda: [layers.Dense(3), layers.Reshape((3,)), layers.Activation("softmax")],
        lambda: [layers.Dense(1, "sigmoid")],
        lambda: [layers.Dense(1), layers.Activation("sigmoid")],
    ],
)
def test_the_old_outputs_keep_their_order_and_their_values(top):
    model = randomize(keras.Sequential([tiny_backbone(), *top()]))
    before = np.reshape(model(IMAGES), (5, -1))
    before = np.hstack([1 - before, before]) if before.shape[1] == 1 else before
    after = np.reshape(grow_outputs(model, 2, 2)(IMAGES), (5, -1))
    assert_allclose(after, np.insert(before, [2, 2], 0, axis=1), atol=1e-6)


def test_a_woken_output_starts_at_the_mean_logit():
    grown = grow_outputs(randomize(keras.Sequential([tiny_backbone(), layers.Dense(3)])), 3, 1)
    wake_outputs(grown)
    logits = np.asarray(grown(IMAGES))
    assert_allclose(logits[:, 3], logits[:, :3].mean(axis=1), atol=1e-5)


def test_a_norm_after_the_last_kernel_is_named():
    model = keras.Sequential(
        [tiny_backbone(), layers.Dense(3), layers.LayerNormalization(name="n")]
    )
    with pytest.raises(ValueError, match="those of 'n'"):
        grow_outputs(model, 3, 1)
