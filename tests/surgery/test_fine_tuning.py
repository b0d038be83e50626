import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose

import tfuda
from tests.helpers import normal, randomize
from tfuda.experimental import anchor_batchnorm, rescale_kernels
from tfuda.surgery.cut import after, cut, cut_points

IMAGES = 3 * normal(12, 6, 6, 3) + 1


def residual(**norm_options):
    """A nested model, in which only some layers carry all that the rest needs."""
    inputs = keras.Input((6, 6, 3))
    stem = layers.BatchNormalization(name="first", **norm_options)(
        layers.Conv2D(4, 3, name="stem")(inputs)
    )
    branch = layers.DepthwiseConv2D(3, padding="same", use_bias=False, name="depthwise")(stem)
    branch = layers.ReLU()(layers.BatchNormalization(name="second", epsilon=0.1)(branch))
    inner = keras.Model(inputs, layers.Add(name="sum")([stem, branch]), name="inner")
    members = [layers.GlobalAveragePooling2D(name="pool"), layers.Dense(2, name="top")]
    return randomize(keras.Sequential([keras.Input((6, 6, 3)), inner, *members]))


@pytest.mark.parametrize("options", [{}, {"scale": False, "center": False}])
def test_an_anchored_network_is_the_same_in_inference_and_in_training(options):
    model = residual(**options)
    expected = model(IMAGES)
    anchored = anchor_batchnorm(model, [IMAGES[:5], IMAGES[5:]])
    assert_allclose(anchored(IMAGES / 2), model(IMAGES / 2), atol=1e-4)
    both = np.concatenate([IMAGES, IMAGES])
    assert_allclose(
        tfuda.replace_batchnorm(anchored)(both, training=True)[12:], expected, atol=1e-4
    )
    assert np.abs(tfuda.replace_batchnorm(model)(both, training=True)[12:] - expected).max() > 0.1


def test_a_shared_norm_gets_the_moments_of_all_its_inputs_however_far_from_zero():
    inputs, norm = keras.Input((3,)), layers.BatchNormalization(name="norm")
    model = keras.Model(inputs, norm(inputs) + norm(inputs + 1))
    rows = 1000 + normal(12, 3)
    anchored = anchor_batchnorm(model, [rows[:5], rows[5:]]).get_layer("norm")
    seen = np.concatenate([rows, rows + 1], dtype="float64")
    assert_allclose(anchored.moving_mean, seen.mean(axis=0), rtol=1e-6)
    assert_allclose(anchored.moving_variance, seen.var(axis=0), rtol=1e-3)


def test_statistics_are_measured_in_a_graph_which_frees_each_activation():
    modes = []

    def watch(images):
        modes.append(tf.executing_eagerly())
        return images

    members = [layers.Lambda(watch, output_shape=(6, 6, 3)), layers.BatchNormalization()]
    anchor_batchnorm(keras.Sequential([keras.Input((6, 6, 3)), *members]), [IMAGES])
    assert modes and not any(modes)


def test_rescaled_kernels_have_a_median_norm_of_one_and_change_nothing():
    model = residual()
    stem = model.get_layer("inner").get_layer("stem")
    stem.kernel.assign(10 * stem.kernel)
    rescaled = rescale_kernels(model)
    for name in ("stem", "depthwise"):
        filters = rescaled.get_layer("inner").get_layer(name).kernel.numpy().reshape(-1, 4)
        assert np.median(np.linalg.norm(filters, axis=0)) == pytest.approx(1)
    assert_allclose(rescaled.get_layer("top").kernel, model.get_layer("top").kernel)
    for training in (False, True):
        assert_allclose(
            rescaled(IMAGES, training=training), model(IMAGES, training=training), atol=1e-4
        )


def test_the_two_sides_of_each_cut_point_make_the_whole():
    model = residual()
    points = cut_points(model)
    assert [layer.name for layer in points] == ["stem", "first", "sum", "pool", "top"]
    for layer in points[:-1]:
        assert_allclose(after(model, layer)(cut(model, layer)(IMAGES)), model(IMAGES), atol=1e-5)
