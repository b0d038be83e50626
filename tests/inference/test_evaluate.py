import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfuda
from tests.helpers import CLASSES, TINY_RUN, noisy_image, read_table, save_image
from tests.report.pages import assert_figures_are_from, metrics_of, page_of, run_commands, text_of
from tfuda.inference.evaluate import evaluate
from tfuda.inference.evaluation_request import Request
from tfuda.run.tables import write_table

# The source has no such class.
COLOURS = CLASSES | {"lamp": (128, 128, 128)}
AUTO = {name: value for name, value in TINY_RUN.items() if name != "method"} | {"steps": 150}


def write_target(folder, seed, count=12):
    for number, (name, colour) in enumerate(COLOURS.items()):
        for index in range(count):
            pixels = noisy_image(np.array(colour) * 0.9 + 10, [seed, number, index])
            save_image(f"{folder}/{name}/{name}_{index}.png", pixels)


def fill_in(table, count):
    rows = [(row["path"], Path(row["path"]).parent.name) for row in read_table(table)]
    answers = [
        (path, name.replace("lamp", "none") * (n < count)) for n, (path, name) in enumerate(rows)
    ]
    write_table(Path(table), ("path", "true_class"), answers)
    return [path for path, _ in rows[:count]]


@pytest.fixture(scope="module")
def runs(originals, tmp_path_factory):
    """A default run `plain`, and `taught`: two sources, an open set and 8 labels. Read-only."""
    root = tmp_path_factory.mktemp("evaluated")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setenv("XDG_CACHE_HOME", str(root))
        shutil.copytree(originals, root, dirs_exist_ok=True)
        write_target("camera", 5)
        write_target("later", 6)
        tfuda.train(**AUTO | {"target": "camera"}, output_dir="plain")
        fill_in(shutil.copy("plain/to_label.csv", "few.csv"), 8)
        given = {"source": ["source", "target"], "target": "camera", "target_labels": "few.csv"}
        tfuda.train(**AUTO | given, open_set=True, output_dir="taught")
    return root


def test_given_labels_are_asked_for_once_and_never_scored(runs):
    given = {row["path"] for row in read_table(runs / "few.csv") if row["true_class"]}
    assert {Path(path).parent.name for path in given} == set(COLOURS)
    metrics = json.loads((runs / "taught/metrics.json").read_text())
    counts = [metrics[f"{kind}_images"] for kind in ("source", "target", "labelled", "scored")]
    assert counts == [48, 48, 8, 40]
    assert not given & {image["path"] for image in metrics["spot_check"]}
    rows = read_table(runs / "taught/to_label.csv")
    assert {row["path"] for row in rows[-8:] if row["true_class"]} == given
    asked = {row["path"] for row in rows[:-8] if not row["true_class"]} - given
    assert len(asked) == len(rows) - 8 == 40 - metrics["held_out_images"]
    page = (runs / "taught/report.html").read_text("utf-8")
    assert "given 8 target images" in page and "without training on any target label" not in page


def test_an_open_sets_page_says_how_often_unknown_is_right_and_what_that_gained(
    runs, tfuda_command
):
    page, metrics = page_of(runs / "taught/report.html"), metrics_of(runs / "taught")
    count, first = metrics["unknown"]["images"], text_of(page, "#decision")
    assert f"'Unknown' is right {count} of the {count} times" in first
    assert f"cannot answer 'unknown', which alone gives {100 * count / 40:+.1f} points" in first
    assert "and the unknown ones apart" in text_of(page, "#embedding")
    assert_figures_are_from(page, metrics)
    shutil.copytree(runs / "taught", "taught")
    assert run_commands(page, tfuda_command) == ["export"]


def test_unknown_is_a_class_in_the_run_in_predict_and_when_served(runs, tfuda_command):
    assert tfuda_command("predict", f"--run={runs}/taught", f"--images={runs}/later")[0] == 0
    for table in (runs / "taught/predictions.csv", "labels.csv"):
        rows = read_table(table)
        expected = [Path(row["path"]).parent.name.replace("lamp", "unknown") for row in rows]
        assert [row["label"] for row in rows] == expected
    served = tf.saved_model.load(runs / "saved_models/taught/1").signatures["serving_default"]
    answer = served(image_bytes=tf.constant([Path(row["path"]).read_bytes() for row in rows]))
    assert answer["classes"].numpy().astype(str).tolist() == expected
    assert json.loads((runs / "taught/metrics.json").read_text())["h_score"] == 1


def test_drift_sets_the_exit_status(runs, tfuda_command):
    for domain in ("later", "target"):
        Path(domain).mkdir()
        for path in runs.glob(f"{domain}/*/*"):
            shutil.copy(path, domain)
    status, output = tfuda_command("evaluate", f"--run={runs}/plain", "--images=later")
    assert status == 0 and "No drift" in output
    assert "accuracy is unknown" in output and "not calibrated" in output
    status, output = tfuda_command("evaluate", f"--run={runs}/plain", "--images=target")
    assert status == 3 and "sharpness and in the backbone's features" in output


def test_from_a_drawn_sample_to_an_accuracy_a_threshold_and_a_comparison(runs, tfuda_command):
    flags = [f"--run={runs}/taught", f"--images={runs}/later", "--draw=sample.csv"]
    assert tfuda_command("evaluate", *flags)[0] == 0
    assert "may hold answers" in tfuda_command("evaluate", *flags)[1]
    fill_in("sample.csv", 48)
    flags[-1:] = ["--labels=sample.csv", f"--against={runs}/plain", "--output=calibrated.csv"]
    status, output = tfuda_command("evaluate", *flags)
    assert status == 0, output
    assert f"Accuracy: 100.0% (95% interval {0.025 ** (1 / 48):.1%} to 100.0%)" in output
    assert "0.0% of the images then go to a person" in output
    assert "taught gets 100.0% and plain 75.0%. Only taught is right on 12" in output
    assert "+25.0 points (95% interval +10.9 to +37.1). taught is better" in output
    assert "'Unknown' is right 12 of the 12 times" in output
    confidence = [float(row["confidence"]) for row in read_table("calibrated.csv")]
    assert confidence == pytest.approx([49 / 50] * 48, abs=0.002)


def test_class_folders_are_labels_but_not_those_that_training_was_given(runs, tfuda_command):
    flags = [f"--run={runs}/plain", f"--images={runs}/camera"]
    output = tfuda_command("evaluate", *flags)[1]
    assert "On the images that were adapted to: " in output and "accept a served" not in output
    assert (
        "Left out 8 labelled images"
        in tfuda_command("evaluate", *flags, f"--against={runs}/taught")[1]
    )


def test_source_images_are_recognised_even_when_renamed_and_re_encoded(runs):
    for number, path in enumerate(runs.glob("source/*/*")):
        pixels = np.array(Image.open(path))
        save_image(f"copies/{path.parent.name}/{number}.jpg", pixels, quality=98, subsampling=0)
    shutil.copytree(runs / "later", "copies", dirs_exist_ok=True)
    figures, lines = evaluate(Request(f"{runs}/plain", "copies"))
    assert figures["images"] == {"new": 48, "adapted": 0, "labelled": 0, "source": 24}
    assert (figures["new"]["images"], figures["new"]["accuracy"]) == (48, 0.75)
    assert lines[0].startswith("Left out 24 images of the source")


def test_labels_that_are_no_random_sample_give_no_estimate(runs):
    shutil.copytree(runs / "later", "partly")
    for path in [*Path("partly").glob("[lmp]*/*")]:
        path.rename(Path("partly", path.name))
    rows = [(str(path), "bike") for path in runs.glob("later/bike/*")]
    write_table(Path("bikes.csv"), ("path", "true_class"), rows)
    for images, labels in (("partly", None), (f"{runs}/later", "bikes.csv")):
        figures, lines = evaluate(Request(f"{runs}/plain", images, labels))
        assert figures["new"] is figures["threshold"] is None
        assert "right on 12 of the 12 labels. That is no estimate for all" in lines[0]


def test_a_run_without_its_reference_is_still_measured(finished_run, originals, tfuda_command):
    shutil.copytree(finished_run, "run")
    flags = ["--run=run", f"--images={originals}/source"]
    assert tfuda_command("evaluate", *flags)[0] == 3
    Path("run/reference.npz").write_bytes(b"PK\3\4")
    assert "reference.npz is damaged" in tfuda_command("evaluate", *flags)[1]
    Path("run/reference.npz").unlink()
    status, output = tfuda_command("evaluate", *flags)
    assert status == 0 and "Drift is not tested" in output and "24 images of the source" in output
