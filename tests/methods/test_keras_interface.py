import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tfuda
from tests.helpers import WITH_SOURCE, normal, paired_batch, suited_to, tiny_backbone
from tfuda.methods import METHODS
from tfuda.surgery.graph import all_layers, contains

(SOURCE, TARGET), LABELS = paired_batch(24)


def make(name, **arguments):
    backbone = tiny_backbone(dropout=0.3)
    if name not in ("source_only", "fine_tuning"):
        backbone = tfuda.replace_batchnorm(backbone)
    return METHODS[name](backbone, 3, bottleneck_units=8, **arguments)


def batches(initial_step=0):
    return tfuda.pair((SOURCE, LABELS), TARGET, batch_size=8, initial_step=initial_step)


@pytest.mark.parametrize("name", WITH_SOURCE)
def test_a_saved_method_trains_on_exactly_as_the_original(name):
    model = make(name, total_steps=6, **({"random_map": True} if name == "cdan" else {}))
    model.compile()
    model.fit(suited_to(model, batches()), steps_per_epoch=3, verbose=0)
    model.save("method.keras")
    loaded = keras.saving.load_model("method.keras")
    for each in (model, loaded):
        each.fit(suited_to(model, batches(initial_step=3)), steps_per_epoch=3, verbose=0)
    assert loaded.step.numpy() == loaded.optimizer.iterations.numpy() == 6
    assert_equal(loaded.get_weights(), model.get_weights())

    classifier = model.classifier()
    assert_allclose(classifier(TARGET), model(TARGET), atol=1e-5)
    assert all(type(layer).__module__.startswith("keras.") for layer in all_layers(classifier))


def test_fit_evaluate_predict_and_callbacks():
    model = make("cdan")
    model.compile()
    callbacks = [
        keras.callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True),
        keras.callbacks.EarlyStopping("source_accuracy", mode="max", min_delta=2, patience=1),
    ]
    history = model.fit(
        batches(),
        steps_per_epoch=2,
        epochs=5,
        validation_data=(TARGET, LABELS),
        callbacks=callbacks,
    ).history
    assert len(history["loss"]) == 2
    assert {"adversary_accuracy", "target_entropy", "val_loss", "val_accuracy"} <= history.keys()

    probabilities = model.predict(TARGET, verbose=0)
    loss, accuracy = model.evaluate(TARGET, LABELS, batch_size=5, verbose=0)
    assert loss == pytest.approx(-np.log(probabilities[np.arange(24), LABELS]).mean(), rel=1e-5)
    assert accuracy == pytest.approx(np.mean(probabilities.argmax(1) == LABELS))
    assert_allclose(model((SOURCE, TARGET)), model.classifier("source")(SOURCE), atol=1e-6)

    fresh = make("cdan")
    fresh.load_weights("best.weights.h5")
    fresh.compile()
    assert fresh.optimizer.iterations.numpy() == 4
    assert_allclose(fresh(TARGET), probabilities, atol=1e-6)


def test_the_users_metrics_are_reported():
    model = make("mcc")
    model.compile(
        "adam", metrics=["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(3, "top3")]
    )
    history = model.fit(batches(), steps_per_epoch=2, verbose=0).history
    assert history["top3"] == [1.0]
    assert history["accuracy"] == pytest.approx(history["source_accuracy"])
    assert model.evaluate(TARGET, LABELS, verbose=0)[2:] == [1.0]


def test_a_subclassed_backbone_that_returns_maps():
    class Backbone(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.convolution = keras.layers.Conv2D(4, 3)

        def call(self, images):
            return self.convolution(images)

    model = tfuda.SAFN(Backbone(), 3, norm="transnorm", bottleneck_units=8)
    model.compile()
    model.fit(batches(), steps_per_epoch=2, verbose=0)
    assert_allclose(model.classifier()(TARGET), model(TARGET), atol=1e-6)


def test_the_heads_norm_follows_the_backbones():
    assert not contains(tfuda.DANN(tiny_backbone(), 3).bottleneck, tfuda.TransNorm)
    backbone = tfuda.replace_batchnorm(tiny_backbone(), synchronized=True)
    norm = tfuda.DANN(backbone, 3).bottleneck.get_layer("head_norm")
    assert isinstance(norm, tfuda.TransNorm)
    assert norm.synchronized


def test_source_only_never_sees_the_target():
    results = []
    for inputs in (SOURCE, (SOURCE, np.full_like(TARGET, np.nan))):
        keras.utils.set_random_seed(0)
        model = make("source_only")
        model.compile()
        model.train_on_batch(inputs, LABELS)
        results.append(model.get_weights())
    assert_equal(*results)


def test_the_sources_classifier_uses_the_sources_statistics():
    model = tfuda.MCC(keras.Sequential([keras.Input((4,)), tfuda.TransNorm(momentum=0.0)]), 3)
    model.bottleneck.get_layer("head_norm").momentum = 0.0
    source, target = normal(16, 4), 3 * normal(16, 4, seed=1) + 5
    in_training = model((source, target), training=True)
    assert_allclose(model.classifier("source")(source), in_training, atol=1e-5)
    assert not np.allclose(model.classifier("target")(source), in_training, atol=0.01)


def test_the_step_compiles_under_xla_which_is_off_on_a_cpu():
    results = []
    for jit_compile in ("auto", True):
        keras.utils.set_random_seed(0)
        model = tfuda.CDAN(
            tfuda.replace_batchnorm(tiny_backbone()), 3, dropout=0.0, adversary_units=8
        )
        model.compile(jit_compile=jit_compile)
        assert model.jit_compile == (jit_compile is True)
        model.fit(batches(), steps_per_epoch=3, verbose=0)
        results.append(model.get_weights())
    for plain, compiled in zip(*results, strict=True):
        assert_allclose(compiled, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: make("dann", norm="layer"), "Received: norm='layer'"),
        (lambda: make("hafn", radius=0), "Received: radius=0"),
        (lambda: make("mcc", weight_decay=-1), "Received: weight_decay=-1"),
        (lambda: make("mcc").compile(loss="mse"), "defines its own loss"),
        (lambda: make("source_only", norm="transnorm"), "never sees the target"),
        (lambda: tfuda.SourceOnly(make("mcc").backbone, 3), "never sees the target"),
    ],
)
def test_mistaken_arguments(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("inputs", [SOURCE, (SOURCE, TARGET[:20])])
def test_unpaired_batches_are_refused(inputs):
    model = make("dann")
    model.compile(run_eagerly=True)
    with pytest.raises(ValueError, match=r"tfuda\.pair"):
        model.train_step((inputs, LABELS))


def test_a_method_starts_from_a_head_that_was_trained_on_its_features():
    backbone = tiny_backbone()
    identity = keras.Sequential([keras.Input((6,)), keras.layers.Identity()])
    frozen = tfuda.CDAN(identity, 3, norm="transnorm", adversary_units=8)
    frozen.compile()
    frozen.train_on_batch((backbone(SOURCE), backbone(TARGET)), LABELS)
    model = tfuda.CDAN(tfuda.replace_batchnorm(backbone), 3, adversary_units=8)
    model.start_from(frozen)
    assert_allclose(model(TARGET), frozen(backbone(TARGET)), atol=1e-6)
    assert_equal(model.adversary.get_weights(), frozen.adversary.get_weights())
    assert model.step.numpy() == 0
    with pytest.raises(ValueError, match="same class, parameters and norm"):
        tfuda.DANN(backbone, 3).start_from(frozen)


def test_afn_says_that_it_has_no_schedule_to_stretch():
    with pytest.warns(UserWarning, match="`total_steps` changes nothing"):
        make("safn", total_steps=10).compile()
