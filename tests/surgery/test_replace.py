import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_equal

from tests.helpers import normal, randomize, relative_error, tiny_backbone
from tfuda import TransNorm, fold_transnorm, replace_batchnorm
from tfuda.surgery.graph import all_layers

BN = layers.BatchNormalization


def count(model, kind):
    return sum(isinstance(layer, kind) for layer in all_layers(model))


def trainable_size(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def assert_converts(model, inputs, norms, **options):
    randomize(model)
    weights, expected = model.get_weights(), model(inputs)
    copy = replace_batchnorm(model, **options)
    assert count(copy, TransNorm) == norms
    assert trainable_size(copy) == trainable_size(model)
    outputs = copy(inputs)
    keras.tree.assert_same_structure(outputs, expected)
    for actual, wanted in zip(
        keras.tree.flatten(outputs), keras.tree.flatten(expected), strict=True
    ):
        assert relative_error(actual, wanted.numpy()) < 1e-5
    assert not set(all_layers(copy)) & set(all_layers(model))
    assert not set(map(id, copy.weights)) & set(map(id, model.weights))
    assert_equal(model.get_weights(), weights)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "norms"),
    [
        ("ResNet50", 53),
        ("InceptionV3", 94),
        ("MobileNetV2", 52),
        ("EfficientNetB0", 49),
        ("DenseNet121", 121),
    ],
)
def test_keras_applications(name, norms):
    size = 75 if name == "InceptionV3" else 64
    model = getattr(keras.applications, name)(
        weights=None, include_top=False, input_shape=(size, size, 3)
    )
    copy = assert_converts(model, 50 * normal(2, size, size, 3), norms)
    assert count(copy, BN) == 0


def test_nested_models_shared_layers_and_several_inputs_and_outputs():
    shared = BN()
    inner = keras.Input((4,))
    functional = keras.Model(inner, shared(layers.Dense(4)(inner)) * 2 + 1)
    sequential = keras.Sequential([functional, keras.Sequential([BN(), layers.ReLU()])])
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
    outputs = {"sum": sequential(left) + sequential(right), "plain": shared(right)[:, :2]}
    model = keras.Model({"left": left, "right": right}, outputs)
    assert_converts(model, {"left": normal(3, 4), "right": normal(3, 4, seed=1)}, norms=2)


def test_training_the_copy_leaves_the_original_and_the_copy_can_be_cut():
    model = tiny_backbone()
    before = model.get_weights()
    copy = replace_batchnorm(model)
    copy.compile("sgd", "mse")
    copy.train_on_batch(normal(4, 6, 6, 3), normal(4, 6))
    assert_equal(model.get_weights(), before)
    assert not np.array_equal(copy.get_weights()[0], before[0])
    assert keras.Model(copy.inputs, copy.get_layer("norm").output).output_shape == (None, 4, 4, 6)


def test_frozen_layers_and_variables_stay_frozen():
    frozen = keras.Sequential([layers.Dense(3), BN(name="a"), layers.Dense(3, name="thawed")])
    model = keras.Sequential([keras.Input((3,)), frozen, BN(name="b")])
    frozen.trainable = False
    frozen.get_layer("thawed").trainable = True
    model.get_layer("b").gamma.trainable = False
    copy = assert_converts(model, normal(2, 3), norms=2)
    assert [x.trainable for x in all_layers(copy)] == [x.trainable for x in all_layers(model)]
    assert [weight.name for weight in copy.get_layer("b").trainable_weights] == ["beta"]


def test_a_recorded_training_false_is_dropped():
    inputs = keras.Input((6, 6, 3))
    model = keras.Model(inputs, layers.Dropout(0.5)(tiny_backbone()(inputs, training=False)))
    model.save("model.keras")
    copy = replace_batchnorm(keras.saving.load_model("model.keras"))
    outputs = copy(normal(8, 6, 6, 3), training=True)
    assert np.mean(outputs == 0) > 0.2
    assert np.any(copy.get_layer("tiny").get_layer("norm").moving_mean.numpy() != 0)


def test_a_preprocessing_layers_recorded_training_true_is_dropped():
    inputs = keras.Input((6, 6, 3))
    model = keras.Model(inputs, tiny_backbone(4)(layers.Resizing(4, 4)(inputs, training=True)))
    copy = replace_batchnorm(model)
    copy(normal(8, 6, 6, 3), training=False)
    assert np.all(copy.get_layer("tiny").get_layer("norm").moving_mean.numpy() == 0)


def test_lambdas_own_layers_own_activations_and_adapted_normalization_are_copied():
    class Block(keras.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.dense = layers.Dense(units)

        def build(self, shape):
            self.dense.build(shape)

        def call(self, inputs):
            return self.dense(inputs)

        def compute_output_shape(self, shape):
            return self.dense.compute_output_shape(shape)

    normalization = layers.Normalization()
    normalization.adapt(3 * normal(20, 2, 4) + 1)
    members = [normalization, layers.Lambda(lambda x: x * 3), layers.TimeDistributed(Block(5))]
    members += [layers.Dense(3, activation=lambda x: x * x), BN(), layers.Activation("relu")]
    model = keras.Sequential([keras.Input((2, 4)), *members])
    model.compile("sgd", loss=lambda true, predicted: predicted)
    assert_converts(model, normal(3, 2, 4), norms=1)


def test_the_predicate_chooses_layers():
    model = keras.Sequential([keras.Input((3,)), BN(name="a"), BN(name="b", scale=False)])
    copy = assert_converts(model, normal(2, 3), norms=1, predicate=lambda layer: layer.name == "b")
    assert [type(layer) for layer in copy.layers] == [BN, TransNorm]


def test_momentum_epsilon_and_the_authors_doubling():
    model = randomize(keras.Sequential([keras.Input((3,)), BN(momentum=0.97, epsilon=0.1)]))
    layer = replace_batchnorm(model).layers[0]
    assert (layer.momentum, layer.epsilon, layer.synchronized) == (0.9, 0.1, False)
    copy = replace_batchnorm(model, momentum=None, preserve_outputs=False, synchronized=True)
    assert (copy.layers[0].momentum, copy.layers[0].synchronized) == (0.97, True)
    assert_allclose(copy(normal(2, 3)), 2 * model(normal(2, 3)), rtol=1e-5)


class Hiding(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = BN(name="hidden_norm")

    def call(self, inputs):
        return self.norm(inputs)


@pytest.mark.parametrize("hider", [Hiding, lambda: layers.TimeDistributed(BN(name="hidden_norm"))])
def test_an_unreachable_norm_is_named_with_the_way_out(hider):
    model = keras.Sequential([keras.Input((2, 3)), BN(), hider()])
    with pytest.raises(ValueError, match=r"'hidden_norm' cannot be reached.*Functional.*predicate"):
        replace_batchnorm(model)
    assert_converts(model, normal(2, 2, 3), 1, predicate=lambda layer: layer.name != "hidden_norm")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Hiding, "'hidden_norm' cannot be reached"),
        (lambda: keras.Sequential([keras.Input((3,)), layers.Dense(2)]), "no BatchNormalization"),
        (lambda: keras.Sequential([BN()]), "must be built"),
        (lambda: keras.Sequential([keras.Input((3,)), BN(renorm=True)]), "renorm"),
    ],
)
def test_models_that_cannot_be_converted(make, message):
    with pytest.raises(ValueError, match=message):
        replace_batchnorm(make())


@pytest.mark.slow
def test_a_keras_cv_backbone():
    keras_cv = pytest.importorskip("keras_cv")
    model = keras_cv.models.ResNetBackbone(
        stackwise_filters=[64, 16],
        stackwise_blocks=[1, 1],
        stackwise_strides=[1, 2],
        include_rescaling=True,
        input_shape=(32, 32, 3),
        block_type="basic_block",
    )
    images = 100 * normal(2, 32, 32, 3)
    copy = assert_converts(model, images, norms=count(model, BN))
    assert relative_error(fold_transnorm(copy)(images), model(images).numpy()) < 1e-5
