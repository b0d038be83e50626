"""Adapting a finished classifier: `--model` and `tfuda.adapt`."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose, assert_equal
from PIL import Image

import tfuda
from tests.helpers import CLASSES, noisy_image, predictions_by_name, read_table, tiny_backbone
from tfuda.surgery.graph import all_layers

COLOURS = np.array([*CLASSES.values()])


def images(scale=1.0, offset=0.0, classes=3, seed=0):
    labels = np.arange(60) % classes
    pixels = [
        noisy_image(COLOURS[k] * scale + offset, [seed, i], (16, 16)) for i, k in enumerate(labels)
    ]
    return np.stack(pixels), labels


def trained(rescale=True):
    keras.utils.set_random_seed(0)
    members = [keras.Input((16, 16, 3)), *[layers.Rescaling(1 / 255)] * rescale]
    members += [layers.Conv2D(8, 3), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    members += [layers.GlobalAveragePooling2D(), layers.Dense(3, activation="softmax")]
    model = keras.Sequential(members, name="mine")
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    pixels, labels = images()
    model.fit(pixels / (1 if rescale else 255), labels, epochs=10, verbose=0)
    return model


@pytest.fixture(scope="module")
def mine():
    return trained()


def accuracy(model, pixels, labels):
    return np.mean(np.argmax(model(pixels.astype("float32")), axis=1) == labels)


def architecture(model):
    inner = [(type(e), e.name, e.trainable) for e in all_layers(model)]
    return inner, model.input_shape, model.output_shape, [w.shape for w in model.weights]


@pytest.mark.parametrize("has_source", [False, True])
def test_adapting_wins_back_a_colour_cast_and_leaves_the_users_object(mine, has_source):
    cast = {"scale": 0.3, "offset": np.array([150, 0, 0])}
    before = mine.get_weights()
    adapted = tfuda.adapt(mine, images(**cast)[0], images() if has_source else None, steps=30)
    unseen = images(**cast, seed=1)
    assert accuracy(mine, *unseen) < 0.5 < 0.95 < accuracy(adapted, *unseen)
    assert architecture(adapted) == architecture(mine)
    assert_equal(mine.get_weights(), before)


def test_a_target_without_a_shift_leaves_the_model_as_it_is(mine):
    with pytest.warns(UserWarning, match="unchanged") as caught:
        adapted = tfuda.adapt(mine, images(classes=2, seed=1)[0], steps=6)
    assert [w.filename for w in caught if "unchanged" in str(w.message)] == [__file__]
    assert adapted is not mine
    assert_equal(adapted.get_weights(), mine.get_weights())


def test_a_frozen_backbone_stays_so_unless_it_is_asked_to_learn():
    base = tiny_backbone(16)
    base.trainable = False
    scaling = layers.Lambda(lambda pixels: pixels / 255)
    model = keras.Sequential([keras.Input((16, 16, 3)), scaling, base, layers.Dense(3)])
    for given, learns in (({}, False), ({"freeze_backbone": False}, True)):
        adapted = tfuda.adapt(model, images()[0], method="shot", steps=2, **given)
        changed = [
            not np.array_equal(a, b) for a, b in zip(adapted.weights, model.weights, strict=True)
        ]
        assert changed[0] == learns and changed[-1] != learns
        assert architecture(adapted) == architecture(model)


def test_a_run_keeps_the_users_model_from_week_to_week(workspace, tfuda_command):
    members = [keras.Input((12, 16, 1)), layers.Rescaling(1 / 255), layers.Conv2D(4, 3)]
    members += [layers.BatchNormalization(scale=False), layers.Flatten(), layers.Dense(3)]
    keras.Sequential([*members, layers.Softmax()]).save("grey.keras")
    saved, original = Path("grey.keras").read_bytes(), keras.saving.load_model("grey.keras")
    flags = ["train", "--target=target", "--steps=3"]
    status, output = tfuda_command(
        *flags, "--model=grey.keras", "--source=source", "--method=cdan", "--output_dir=one"
    )
    assert status == 0 and "for your model" in output and "On a sample of the source" in output
    assert tfuda_command(*flags, "--model=one", "--method=shot", "--output_dir=two")[0] == 0
    assert Path("grey.keras").read_bytes() == saved
    one, two = (json.loads(Path(run, "metrics.json").read_text()) for run in ("one", "two"))
    assert two["class_names"] == list(CLASSES) and two["source_images"] == 0
    assert two["baseline"]["mean_confidence"] == pytest.approx(one["mean_confidence"], abs=1e-4)
    assert "No source image was used" in Path("two/report.html").read_text("utf-8")

    kept = keras.saving.load_model("two/model.keras")
    assert architecture(kept) == architecture(original)
    assert tfuda_command("predict", "--run=two", "--images=target")[0] == 0
    in_training = predictions_by_name("two")
    for row in read_table("labels.csv"):
        confidence = float(in_training[Path(row["path"]).stem][1])
        assert float(row["confidence"]) == pytest.approx(confidence, abs=1e-4)


def test_the_source_is_served_under_its_own_statistics(workspace, mine, tfuda_command, no_report):
    result = tfuda.train(
        model=mine,
        source="source",
        target=images(0.3, np.array([150, 0, 0]))[0],
        steps=30,
        method="mcc",
        output_dir="run",
    )
    assert tfuda_command("export", "--run=run", "--domain=source")[0] == 0
    paths = sorted(Path("source").glob("*/*"))
    pixels = tf.constant(np.stack([Image.open(path) for path in paths]))
    logits = {}
    for name, key in (("run", "after"), ("run-source", "exported_for_source")):
        serve = tf.saved_model.load(f"saved_models/{name}/1").signatures["serving_pixels"]
        answer = serve(images=pixels)
        logits[name] = np.log(answer["probabilities"] + 1e-30)
        right = answer["classes"].numpy() == [p.parent.name.encode() for p in paths]
        assert right.mean() == pytest.approx(result["source_accuracy"][key])
    # The target's statistics would blow the source's wider range of colours up.
    assert np.abs(logits["run"]).mean() > 1.5 * np.abs(logits["run-source"]).mean()


def test_a_model_of_unit_pixels_gets_them(workspace, caplog, no_report):
    given = {"target": "source", "method": "source_only", "class_names": list(CLASSES)}
    result = tfuda.train(model=trained(rescale=False), output_dir="run", **given)
    assert "takes --pixel_range=0,1" in caplog.text
    assert json.loads(Path("run/model_input.json").read_text())["pixel_range"] == "0,1"
    assert result["target_accuracy"] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"class_names": "bike,mug"}, "tells 3 classes apart, but `class_names` has 2"),
        ({"class_names": "bike,mug,cup", "source": "source"}, "lacks: pen"),
        ({"class_names": "mug,pen,bike", "source": "source"}, 'class_names="bike,mug,pen"'),
        ({"class_names": "a,a,b"}, "names that differ"),
        ({"method": "cdan"}, "needs `source`"),
        ({"backbone": "dtn"}, "no `model`"),
        ({"model": "source"}, "holds no finished run"),
        ({"model": "absent.keras"}, "no file or folder"),
        ({"model": None, "source": "source", "method": "shot"}, "Pass it as `model`"),
    ],
)
def test_mistakes_are_refused_before_training(workspace, mine, given, message):
    mine.save("mine.keras")
    with pytest.raises(ValueError, match=message):
        tfuda.train(**{"model": "mine.keras", "target": "target"} | given)
    assert not list(Path().glob("runs/*/checkpoints"))


@pytest.mark.slow
def test_two_replicas_adapt_without_the_source_as_one_does(mine):
    target, given = images(0.5, 40)[0], {"method": "shot", "steps": 3, "batch_size": 8}
    one, two = (tfuda.adapt(mine, target, strategy=s, **given) for s in ("default", "mirrored"))
    assert_allclose(two(target), one(target), atol=1e-3)
    assert np.abs(one(target) - mine(target)).max() > 0.01
