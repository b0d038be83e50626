"""A user's model from week to week: labels, new classes, an open set, and the gate."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose
from PIL import Image

import tfuda
from tests.docs.test_docs import blocks
from tests.helpers import CLASSES, noisy_image, read_table, save_image
from tfuda.run.tables import write_table

COLOURS = CLASSES | {"lamp": (210, 190, 40)}
GIVEN = {"steps": 60, "learning_rate": 0.05, "batch_size": 16}


def write_week(folder, seed, names=COLOURS, count=15):
    for name in names:
        for index in range(count):
            seeds = [seed, len(name), ord(name[0]), index]
            save_image(f"{folder}/{name}/{index}.png", noisy_image(COLOURS[name], seeds, (40, 40)))


def write_labels(table, folder, names, count):
    rows = [(f"{folder}/{name}/{index}.png", name) for name in names for index in range(count)]
    write_table(Path(table), ("path", "true_class"), rows)


def as_the_client_reads(folder):
    dataset = keras.utils.image_dataset_from_directory(
        folder, image_size=(8, 8), batch_size=999, shuffle=False, verbose=False
    )
    return next(iter(dataset))[0], dataset.file_paths


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """`prod.keras` knows three colours. The run `one` has added a fourth, from labels."""
    root = tmp_path_factory.mktemp("weeks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setenv("XDG_CACHE_HOME", str(root))
        patch.setattr("tfuda.report.run_page.write_report", lambda *arguments: None)
        keras.utils.set_random_seed(0)
        members = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 128, -1), layers.Conv2D(8, 3)]
        members += [layers.ReLU(), layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")]
        model = keras.Sequential(members)
        model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
        write_week("source", 0, CLASSES)
        model.fit(as_the_client_reads("source")[0], np.arange(45) // 15, epochs=5, verbose=0)
        model.save("prod.keras")
        for seed, folder in enumerate(("week1", "week2", "check"), start=1):
            write_week(folder, seed)
        write_labels("a.csv", "week1", ["lamp"], 4)
        mapping = {"week1/mug/0.png": "mug", "week1/pen/0.png": 2}
        tfuda.train(
            model="prod.keras",
            class_names=list(CLASSES),
            new_classes=["lamp"],
            target="week1",
            target_labels=["a.csv", mapping],
            output_dir="one",
            **GIVEN,
        )
    return root


@pytest.fixture
def here(weeks):
    shutil.copytree(weeks, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("tfuda"))


def test_a_new_class_is_learned_and_the_baseline_stays_the_deployed_model(weeks):
    run = tfuda.load_run(weeks / "one")
    assert run["class_names"] == list(COLOURS) and run["labelled_images"] == 6
    assert "fine_tuning" in [each["method"] for each in run["selection"]["candidates"]]
    assert run["baseline"]["per_class_accuracy"] == {"bike": 1, "mug": 1, "pen": 1, "lamp": 0}
    images, paths = as_the_client_reads(weeks / "check")
    answers = np.asarray(run.model(images))
    assert [run["class_names"][k] for k in answers.argmax(1)] == [Path(p).parts[-2] for p in paths]


def test_the_run_and_its_exports_resize_as_keras_does(weeks):
    run, (images, paths) = tfuda.load_run(weeks / "one"), as_the_client_reads(weeks / "check")
    expected = np.log(run.model(images))
    serve = tf.saved_model.load(run["saved_model"]).signatures["serving_default"]
    served = serve(image_bytes=tf.constant([Path(path).read_bytes() for path in paths]))
    for probabilities in (run.predict(paths).probabilities, served["probabilities"]):
        assert_allclose(np.log(probabilities), expected, atol=0.03)
    smooth = tf.image.resize([np.asarray(Image.open(p)) for p in paths], (8, 8), antialias=True)
    assert np.abs(np.log(run.model(smooth)) - expected).max() > 0.1


def test_a_run_brings_its_labels_though_their_images_are_gone(here, no_report):
    shutil.rmtree("week1")
    write_labels("b.csv", "week2", ["bike"], 1)
    run = tfuda.train(model="one", target="week2", target_labels=["a.csv", "b.csv"], **GIVEN)
    counts = [run[f"{kind}_images"] for kind in ("target", "labelled", "earlier_labelled")]
    assert counts == [60, 1, 6] and run["selection"]["labelled_images"] == 1
    assert len(read_table(run.path / "predictions.csv")) == 60
    index = json.loads(zipfile.ZipFile(run.path / "labelled.zip").read("labels.json"))
    assert sorted(row["class"] for row in index["images"]) == ["bike", *["lamp"] * 4, "mug", "pen"]
    write_week("again", 1)
    roles = run.evaluate("again")["images"]
    assert roles["labelled"] == 6 and roles["new"] == tfuda.load_run("one")["held_out_images"]


def test_an_open_set_gives_the_users_model_a_last_output(here):
    given = {"class_names": list(CLASSES), "open_set": True} | GIVEN
    labels = {f"lamp/{index}.png": "none" for index in range(4)}
    adapted = tfuda.adapt("prod.keras", "week1", "source", target_labels=labels, **given)
    answers = np.argmax(adapted(as_the_client_reads("check")[0]), axis=1)
    assert answers.tolist() == np.repeat([0, 3, 1, 2], 15).tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target_labels=a.csv"], "add it by --new_classes=lamp. For"),
        (["--source=week2"], "pass --new_classes=lamp."),
        (["--new_classes=lamp"], "Nothing shows what the new classes look like: lamp"),
        (["--new_classes=Mug"], "has Mug already"),
        (["--new_classes=lamp", "--method=shot"], "a method that trains its last layer"),
        (["--method=fine_tuning"], "--target_labels, and there are none"),
        (["--target_labels=b.csv"], "week2/mug/0.png, which is not among"),
        (["--target_labels=c.csv", "--target_labels=d.csv"], "with different classes"),
    ],
)
def test_mistakes_are_refused_before_training(here, tfuda_command, flags, message):
    write_labels("b.csv", "week2", ["mug"], 1)
    write_labels("c.csv", "week1", ["mug"], 1)
    Path("d.csv").write_text("path,true_class\nmug/0.png,pen\n")
    model = ["--model=prod.keras", "--class_names=bike,mug,pen", "--target=week1"]
    status, output = tfuda_command("train", *model, *flags)
    assert status == 1 and message in output and not Path("runs").exists()


def test_the_gate_sets_the_exit_status_and_the_json_has_the_figures(here, tfuda_command):
    flags = ["evaluate", "--run=one", "--images=check", "--against=prod.keras", "--json=gate.json"]
    assert tfuda_command(*flags, "--gate", "--min_accuracy=0.9")[0] == 0
    figures = json.loads(Path("gate.json").read_text())
    assert (figures["accuracy"], figures["gain"], figures["gate"]["passed"]) == (1, 0.25, True)
    lamp = figures["per_class"]["lamp"]
    assert (lamp["images"], lamp["accuracy"], lamp["baseline_accuracy"]) == (15, 1, 0)
    status, output = tfuda_command(
        *flags, "--gate", "--min_class_accuracy=lamp=0.9", "--report=e.html"
    )
    assert "Do not ship it: the gate failed" in Path("e.html").read_text("utf-8")
    assert status == 4 and "36 distinct images of 'lamp' would show that" in output
    status, output = tfuda_command(*flags[:3], "--json=a.csv")
    assert status == 1 and "is another file" in output


def test_a_rivals_file_whose_classes_are_in_another_order_cannot_pass_a_model(here, finished_run):
    model = keras.saving.load_model("prod.keras")
    model.layers[-1].set_weights([w[..., ::-1] for w in model.layers[-1].get_weights()])
    run = tfuda.load_run(finished_run)
    with pytest.raises(ValueError, match='class_names="pen,mug,bike"'):
        run.evaluate("check", against=model)
    figures = run.evaluate("check", against=model, class_names=["pen", "mug", "bike"])
    assert figures["new"]["baseline_accuracy"] == 0.75


def test_the_commands_of_the_guides_script_update_gate_and_export(here, tfuda_command, no_report):
    shutil.copytree("week2", "w2/images")
    write_week("w2/check", 9, count=36)
    write_labels("w2/labels.csv", "w2/images", ["lamp"], 1)
    Path("deployed.txt").write_text("one")
    recorder = 'tfuda() { echo "$@" >> calls; }\n'
    subprocess.run(
        ["bash", "-c", recorder + blocks("docs/guide.md", "bash")[0], "", "w2"], check=True
    )
    for name, *flags in map(str.split, Path("calls").read_text().splitlines()):
        status, output = tfuda_command(name, *flags, *["--steps=3"] * (name == "train"))
        assert status == 0, output
    assert json.loads(Path("w2/gate.json").read_text())["gate"]["passed"]
    assert Path("saved_models/production/1/saved_model.pb").exists()
