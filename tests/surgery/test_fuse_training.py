import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfuda
from tests.helpers import normal, randomize, relative_error
from tfuda.surgery.fuse_training import fuse_for_training
from tfuda.surgery.graph import all_calls


def residual_network(side, dtype):
    def norm(tensor):
        return tfuda.TransNorm(dtype=dtype)(layers.Conv2D(8, 1, dtype=dtype)(tensor))

    start = keras.Input((side, side, 3))
    stem = layers.ReLU(dtype=dtype)(norm(start))
    total = layers.Add(dtype=dtype)([norm(stem), norm(stem)])
    block = layers.Activation("relu", dtype=dtype)(total)
    # One norm has a second reader, and the other's ReLU is capped.
    shared, capped = norm(block), layers.ReLU(0.5, dtype=dtype)(norm(block))
    end = layers.Add(dtype=dtype)([layers.ReLU(dtype=dtype)(shared), shared, capped])
    return randomize(keras.Sequential([keras.Input(start.shape[1:]), keras.Model(start, end)]))


@pytest.mark.parametrize(
    ("side", "dtype", "tolerance"),
    [(3, "float32", 1e-5), (32, "float32", 1e-4), (32, "mixed_float16", 0.05)],
)
def test_the_view_has_the_models_outputs_and_gradients_in_fewer_calls(side, dtype, tolerance):
    model, images = residual_network(side, dtype), tf.constant(normal(4, side, side, 3))
    view = fuse_for_training(model)
    assert len(all_calls(model)) - len(all_calls(view)) == 3
    results = []
    for each in (model, view):
        with tf.GradientTape() as tape:
            tape.watch(images)
            outputs = tf.cast(each(images, training=True), "float32")
        wanted = [images, *(weight.value for weight in model.trainable_weights)]
        gradients = tape.gradient(outputs, wanted, normal(*outputs.shape, seed=1))
        results.append([outputs, np.concatenate([np.ravel(each) for each in gradients])])
    for fused, plain in zip(*results[::-1], strict=True):
        assert relative_error(fused, np.asarray(plain)) < tolerance
    assert relative_error(view(images), np.float32(model(images))) < tolerance
