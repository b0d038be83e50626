import itertools

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

import tfuda
from tests.helpers import normal, randomize
from tfuda.experimental import adabn, anchor_batchnorm, rescale_kernels
from tfuda.surgery.transplant import transplant

IMAGES = 2 * normal(16, 5, 5, 3) + 1


def block(**norm):
    members = [layers.Conv2D(3, 1, name="conv"), layers.BatchNormalization(name="norm", **norm)]
    return keras.Sequential([keras.Input((5, 5, 3)), *members, layers.ReLU()])


@pytest.mark.parametrize(("scale", "center"), list(itertools.product([True, False], repeat=2)))
def test_the_original_layers_compute_what_the_trained_ones_do(scale, center):
    model = randomize(keras.Sequential([block(scale=scale, center=center) for _ in range(2)]))
    ready = tfuda.replace_batchnorm(rescale_kernels(anchor_batchnorm(model, [IMAGES])))
    trained = tfuda.fold_transnorm(randomize(ready, seed=1))
    restored = transplant(model, trained)
    assert_allclose(restored(IMAGES), trained(IMAGES), atol=1e-4)
    assert np.abs(model(IMAGES) - trained(IMAGES)).max() > 0.1
    assert restored.count_params() == model.count_params()


def test_alpha_from_stored_statistics_is_transnorms():
    model = randomize(keras.Sequential([block(), block()]))
    paired, features = tfuda.replace_batchnorm(model), IMAGES
    for each in paired.layers:
        convolution, norm, _ = each.layers
        inputs = convolution(features).numpy()
        norm.moving_mean.assign([norm.moving_mean[0], inputs.mean(axis=(0, 1, 2))])
        norm.moving_variance.assign([norm.moving_variance[0], inputs.var(axis=(0, 1, 2))])
        features = each(features)
    assert_allclose(adabn(model, [IMAGES], alpha=True)(IMAGES), features, atol=1e-4)
    assert np.abs(adabn(model, [IMAGES])(IMAGES) - features).max() > 0.01
