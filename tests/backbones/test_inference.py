import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.helpers import normal, randomize, tiny_backbone
from tfuda.backbones.inference import compiled


class BatchSize(keras.layers.Layer):
    def call(self, inputs):
        return tf.fill(tf.shape(inputs), tf.shape(inputs)[0])


@pytest.mark.parametrize(("count", "seen"), [(1, 2), (2, 2), (3, 3)])
def test_no_convolution_sees_a_batch_of_one_and_the_outputs_are_the_models(count, seen):
    backbone, images = randomize(tiny_backbone()), normal(count, 6, 6, 3)
    features = backbone.outputs[0]
    model = keras.Model(backbone.inputs[0], [features, BatchSize()(features)])
    outputs, sizes = compiled(model)(images)
    assert_allclose(outputs, backbone(images), atol=1e-6)
    assert set(sizes.numpy().flat) == {seen}
