import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

import tfuda
from tests.helpers import normal, randomize
from tfuda.surgery.graph import all_layers


def adapted_model():
    nested = keras.Sequential([tfuda.TransNorm(axis=1, scale=False, output_scale=0.5)])
    members = [tfuda.TransNorm(center=False), layers.Dense(5), nested]
    members += [tfuda.L2PreservedDropout(0.5), tfuda.GradientReversal()]
    return randomize(keras.Sequential([keras.Input((3, 4)), *members]))


def test_the_targets_classifier_has_the_same_outputs_and_only_stock_layers():
    model, x = adapted_model(), normal(5, 3, 4)
    folded = tfuda.fold_transnorm(model)
    assert_allclose(folded(x), model(x), atol=1e-5)
    assert all(type(layer).__module__.startswith("keras.") for layer in all_layers(folded))


def test_the_sources_classifier_is_the_model_with_its_domains_swapped():
    model, x = adapted_model(), normal(5, 3, 4)
    folded = tfuda.fold_transnorm(model, domain="source")
    assert not np.allclose(folded(x), model(x), atol=0.01)
    for weight in model.non_trainable_weights:
        weight.assign(weight.numpy()[::-1])
    assert_allclose(folded(x), model(x), atol=1e-5)


def test_an_unknown_domain():
    with pytest.raises(ValueError, match="Received: domain='webcam'"):
        tfuda.fold_transnorm(adapted_model(), "webcam")
