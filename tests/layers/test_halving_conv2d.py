import hypothesis
import keras
from hypothesis import strategies
from numpy.testing import assert_allclose

from tests.helpers import normal, randomize
from tfuda.layers.halving_conv2d import HalvingConv2D

sides = strategies.tuples(*[strategies.integers(1, 4)] * 2)


@hypothesis.given(
    strategies.tuples(*[strategies.integers(1, 9)] * 2),
    sides,
    strategies.sampled_from([{}, {"strides": 2}, {"strides": (3, 1)}, {"dilation_rate": 2}]),
    strategies.sampled_from(["same", "valid"]),
)
def test_a_lone_image_gets_what_it_would_in_a_batch(size, kernel, spacing, padding):
    layer = HalvingConv2D(4, kernel, padding=padding, activation="tanh", **spacing)
    hypothesis.assume(padding == "same" or all(map(int.__ge__, size, layer._reach)))
    images = normal(2, *size, 3)
    layer.build(images.shape)
    in_a_batch = randomize(layer)(images)
    assert_allclose(layer(images[:1]), in_a_batch[:1], atol=1e-5)


def test_the_kernel_never_gets_a_batch_of_one(monkeypatch):
    batches, conv = [], keras.ops.conv
    monkeypatch.setattr(keras.ops, "conv", lambda x, *a: batches.append(len(x)) or conv(x, *a))
    for side, kernel in ((7, 3), (7, 1), (1, 1)):
        HalvingConv2D(2, kernel)(normal(1, side, side, 3))
    assert batches == [2, 7, 2]
