import keras
import pytest
from keras import layers

from tests.helpers import normal, randomize, relative_error
from tfuda.surgery.fuse import fuse_for_inference
from tfuda.surgery.graph import all_layers

BN = layers.BatchNormalization


def read_twice(x):
    convolved = layers.Conv2D(3, 1)(x)
    return BN()(convolved) + convolved


def shared_convolution(x):
    convolution = layers.Conv2D(3, 1)
    return convolution(BN()(convolution(x)))


@pytest.mark.parametrize(
    ("network", "norms_left"),
    [
        (lambda x: BN(epsilon=0.1)(layers.Conv2D(4, 3, use_bias=False)(x)), 0),
        (lambda x: BN(scale=False)(layers.DepthwiseConv2D(3, depth_multiplier=2)(x)), 0),
        (lambda x: keras.Sequential([layers.Dense(4), BN(center=False)])(x), 0),
        (lambda x: BN()(layers.Conv2D(4, 3, activation="relu")(x)), 1),
        (lambda x: BN(axis=1)(layers.Conv2D(4, 3)(x)), 1),
        (lambda x: BN()(x), 1),
        (read_twice, 1),
        (shared_convolution, 1),
    ],
)
def test_fuses_only_where_the_result_stays_the_same(network, norms_left):
    inputs, x = keras.Input((6, 6, 3)), normal(2, 6, 6, 3)
    model = randomize(keras.Model(inputs, network(inputs)))
    fused = fuse_for_inference(model)
    assert relative_error(fused(x), model(x).numpy()) < 1e-5
    assert sum(isinstance(layer, BN) for layer in all_layers(fused)) == norms_left
