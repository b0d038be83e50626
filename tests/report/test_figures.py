"""What runs with held-out images say, in `metrics.json`, on the page and in their models."""

import contextlib
import dataclasses
import shlex
import shutil
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfuda
from tests.foundation import write_tiny_foundation_model
from tests.helpers import CLASSES, noisy_image, read_table, save_image
from tests.report.pages import assert_figures_are_from, metrics_of, page_of, run_commands, text_of
from tfuda.fitting.selection import select
from tfuda.fitting.split import split_target
from tfuda.inference.evaluate import Request, evaluate
from tfuda.report.summary import result_lines
from tfuda.run.tables import write_table
from tfuda.teachers import CONSTANTS

# In float32, the runs' figures do not depend on whether the processor has bfloat16 units.
QUICK = {"steps": 40, "batch_size": 8, "target_holdout": 0.4, "bfloat16_features": False}
NEW_HEAD = QUICK | {"backbone": "tiny.keras", "bottleneck_units": 8, "resize": "antialiased"}


@pytest.fixture(scope="module")
def root(originals, tmp_path_factory):
    """The target's colours are mixtures, so that models err and disagree."""
    root, colours = tmp_path_factory.mktemp("figures"), np.array([*CLASSES.values()])
    with contextlib.chdir(root):
        shutil.copytree(originals, ".", dirs_exist_ok=True)
        write_tiny_foundation_model(root / "teacher", CLASSES)
        for index, shares in enumerate(np.random.default_rng(0).dirichlet([0.6] * 3, 90)):
            name = [*CLASSES][shares.argmax()]
            pixels = noisy_image(0.6 * shares @ colours + [110, 60, 20], index)
            for folder in (f"sorted/{name}", f"cameras/cam{index % 2}"):
                save_image(f"{folder}/{name}_{index}.png", pixels)
    return root


def trained(root, name, **settings):
    with contextlib.chdir(root):
        tfuda.train(**settings, teacher=root / "teacher", cache_dir="cache", output_dir=name)
    return root / name


@pytest.fixture(scope="module")
def taught(root):
    return trained(root, "taught", **NEW_HEAD, source="source", target="sorted")


@pytest.fixture(scope="module")
def own(root, taught):
    """The user's model is `taught`'s baseline."""
    return trained(root, "own", **QUICK, model=taught / "runner_up", target="cameras")


@pytest.fixture(scope="module")
def from_names(root):
    rows = [(str(path), path.name.split("_")[0]) for path in root.glob("cameras/*/*")]
    write_table(root / "all.csv", ("path", "true_class"), rows)
    names = {
        "class_names": ",".join(CLASSES),
        "target_labels": "all.csv",
        "max_minutes": 0,
        "steps": 200,
    }
    return trained(root, "from_names", **NEW_HEAD | names, target="cameras")


def true_class(row):
    return Path(row["path"]).name.split("_")[0]


def held_out_rows(run):
    return [row for row in read_table(run / "predictions.csv") if row["held_out"] == "true"]


def test_the_held_out_accuracy_leads_everywhere(taught):
    metrics, rows = metrics_of(taught), held_out_rows(taught)
    accuracy = np.mean([row["label"] == true_class(row) for row in rows])
    figures = metrics["measured"]["held_out"]
    assert (figures["images"], figures["accuracy"]) == (36, accuracy)
    assert metrics["target_held_out_accuracy"] == accuracy
    assert result_lines(metrics)[0].startswith(f"Held-out accuracy: {accuracy:.1%} (95% interval")
    page = page_of(taught / "report.html")
    assert page.select_one("tr[data-figure]").select("td")[-1].text == f"{accuracy:.1%}"
    assert f"expect {figures['interval'][0]:.0%} to" in text_of(page, "#decision")
    assert "36 held-out images" in text_of(page, "#decision") and not page.select("#labelling")


def test_the_teacher_and_each_candidate_have_a_row(taught):
    metrics, rows = metrics_of(taught), page_of(taught / "report.html").select("#candidates tr")[1:]
    models = [metrics["teacher"], *metrics["selection"]["candidates"]]
    accuracies = [f"{model['target_held_out_accuracy']:.1%}" for model in models]
    assert [row.select("td")[-1].text for row in rows] == accuracies
    (chosen,) = (row for row in rows if row["class"] == ["chosen"])
    assert chosen.select("td")[-1].text == f"{metrics['target_held_out_accuracy']:.1%}"


@pytest.mark.parametrize(
    ("name", "against"), [("taught", "teacher"), ("own", "teacher"), ("from_names", "labels")]
)
def test_the_served_confidence_is_calibrated_on_the_held_out_images(request, name, against):
    run = request.getfixturevalue(name)
    metrics, rows = metrics_of(run), held_out_rows(run)
    assert metrics["calibration"].items() >= {"against": against, "images": 36}.items()
    assert abs(np.log(metrics["calibration"]["temperature"])) > 0.05
    answers = [true_class(row) if against == "labels" else row["teacher_label"] for row in rows]
    right = sum(row["label"] == answer for row, answer in zip(rows, answers, strict=True))
    confidence = [float(row["confidence"]) for row in rows]
    assert np.mean(confidence) == pytest.approx((right + 1) / 38, abs=1e-3)
    served = tf.saved_model.load(metrics["saved_model"]).signatures["serving_default"]
    answer = served(image_bytes=tf.constant([Path(row["path"]).read_bytes() for row in rows]))
    assert_allclose(np.max(answer["probabilities"], axis=1), confidence, atol=5e-3)
    assert answer["classes"].numpy().astype(str).tolist() == [row["label"] for row in rows]


def test_held_out_images_are_asked_for_first_and_count_as_new(own, tfuda_command):
    held_out = {Path(row["path"]).name for row in held_out_rows(own)}
    page, images = page_of(own / "report.html"), metrics_of(own)["spot_check"]
    asked = [Path(figure["data-path"]).name for figure in page.select("#sample figure")]
    assert set(asked[:36]) == held_out
    kinds = [Path(image["path"]).name in held_out for image in images]
    assert kinds == [image["held_out"] for image in images] == sorted(kinds, reverse=True)
    assert kinds[0] and not kinds[-1]
    write_table(Path("a.csv"), ("path", "true_class"), [(n, n.split("_")[0]) for n in asked])
    flags = f"--run={own}", f"--images={own.parent}/cameras", "--labels=a.csv"
    output = tfuda_command("evaluate", *flags)[1]
    assert "adapted to 54." in output and "from 36 labels" in output and "from 14 labels" in output


def test_no_target_image_counts_as_adapted_for_a_baseline_that_saw_none(taught):
    images = evaluate(Request(str(taught / "runner_up"), str(taught.parent / "sorted"))).figures[
        "images"
    ]
    assert (images["new"], images["adapted"]) == (90, 0)


def test_the_page_of_a_users_model_names_its_replacement_and_no_camera_as_a_class(own):
    text = text_of(page_of(own / "report.html"), "main")
    assert "use own/model.keras in place of your model" in text
    assert str(own.parent) not in text
    assert "source accuracy" not in text and "classes that the model lacks" not in text
    layers = keras.saving.load_model(own / "model.keras", compile=False).layers
    assert len(layers) == len(keras.saving.load_model(own / "runner_up/model.keras").layers)


def test_a_run_from_class_names_has_no_baseline_and_is_measured_by_held_out_labels(
    from_names, tfuda_command
):
    metrics, page = metrics_of(from_names), page_of(from_names / "report.html")
    assert metrics["baseline"] is metrics["verdict"] is None and metrics["scored_images"] == 36
    accuracy = np.mean([row["label"] == true_class(row) for row in held_out_rows(from_names)])
    assert text_of(page, "#decision h2") == (
        f"Accuracy is {accuracy:.1%}. The model learned from class names alone."
    )
    assert not [line for line in result_lines(metrics) if "baseline" in line or "cam0" in line]
    assert "no two models to compare" in tfuda_command("verify", f"--run={from_names}")[1]


@pytest.mark.parametrize("name", ["taught", "own", "from_names", "finished_run"])
def test_a_pages_figures_are_those_of_metrics_json_and_its_commands_run(
    request, root, name, tfuda_command
):
    run = request.getfixturevalue(name)
    shutil.copytree(root, ".", dirs_exist_ok=True)
    page = page_of(run / "report.html")
    assert_figures_are_from(page, metrics_of(run))
    commands = {*run_commands(page, tfuda_command)}
    assert commands == ({"verify", "evaluate", "train", "export"} if name == "own" else {"export"})


def overrule(run, winner, tfuda_command):
    """Answers the spot check in one model's favour; returns the page and that model's classes."""
    images = metrics_of(run)["spot_check"]
    write_table(Path("a.csv"), ("path", "true_class"), [(i["path"], i[winner]) for i in images])
    output = tfuda_command("verify", f"--run={run}", "--labels=a.csv")[1]
    (line,) = (line for line in output.splitlines() if "tfuda export" in line)
    words = shlex.split(line[line.index("tfuda export") :])[1:]
    assert tfuda_command(*words)[0] == 0
    Path("images.txt").write_text("\n".join(image["path"] for image in images))
    assert tfuda_command("predict", words[1], "--images=images.txt")[0] == 0
    predicted = {row["path"]: row["label"] for row in read_table("labels.csv")}
    assert predicted == {image["path"]: image[winner] for image in images}
    return page_of(Path(run, "report.html"))


def test_labels_bring_the_baseline_back_without_training(own, tfuda_command):
    page = overrule(shutil.copytree(own, "run"), "baseline", tfuda_command)
    assert text_of(page, "#decision h2").startswith("Adapting hurt: about")
    assert "tfuda export --run=run/runner_up" in text_of(page, "#decision ol li")
    assert "only a run's runner-up" in tfuda_command("report", "--run=run/runner_up")[1]


def test_labels_bring_a_rejected_model_back_and_partial_ones_give_no_accuracy(
    root, tfuda_command, monkeypatch
):
    def keep_the_baseline(*arguments):
        changes = {"chosen": 0, "runner_up": 1, "ruled_out": {1: "unsure_teacher"}}
        return dataclasses.replace(select(*arguments), **changes)

    monkeypatch.setattr("tfuda.fitting.stages.select", keep_the_baseline)
    shutil.copytree(root / "sorted", "partly")
    for path in [*Path("partly").glob("[mp]*/*")]:
        path.rename(Path("partly", path.name))
    places = {"source": root / "source", "backbone": root / "tiny.keras", "target": "partly"}
    result = tfuda.train(
        **NEW_HEAD | places, teacher=root / "teacher", max_minutes=0, output_dir="run"
    )
    assert result["target_accuracy"] is result["baseline"]["target_accuracy"] is None
    count = len([*Path("partly/bike").iterdir()])
    assert result_lines(result)[1].startswith(
        f"Only {count} of the target's 90 images have a class"
    )

    page = page_of("run/report.html")
    assert text_of(page, "#decision h2").startswith("Adapting did not look better")
    assert "give no estimate for the whole" in text_of(page, "#decision")
    assert "Ruled out: the teacher that it learned from is unsure" in text_of(page, ".ruled-out")
    assert "Before" not in text_of(page, "main") and len(page.select("#embedding img")) == 1
    page = overrule("run", "adapted", tfuda_command)
    assert text_of(page, "#decision h2").startswith("The adapted model was rejected, but is better")


def test_beyond_the_sample_the_model_is_calibrated_and_the_users_own_is_not_run(
    root, taught, monkeypatch
):
    few = dataclasses.replace(CONSTANTS, target_images=60)
    monkeypatch.setattr("tfuda.fitting.task.split_target", partial(split_target, constants=few))
    places = {
        "model": taught / "runner_up",
        "target": root / "cameras",
        "teacher": root / "teacher",
    }
    result = tfuda.train(**QUICK | places, freeze_backbone=False, output_dir="run")
    with np.load("run/diagnostics.npz") as arrays:
        before, after = arrays["baseline_classes"], arrays["adapted_classes"]
    assert (before[60:] == -1).all()
    assert result["predictions_changed"] == np.mean(before[:60] != after[:60])
    rows = held_out_rows(Path("run"))
    right = sum(row["label"] == row["teacher_label"] for row in rows)
    assert result["held_out_confidence"] == pytest.approx((right + 1) / 26, abs=1e-3)
    assert len(page_of("run/report.html").select("#every-class th.number")) == 1
