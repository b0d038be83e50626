import copy
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import tfuda
from tests.helpers import CLASSES, ROOT, TINY_RUN, noisy_image, predictions_by_name
from tfuda.api import keywords
from tfuda.api.boundary import with_keywords
from tfuda.run.objects import label_rows

LABELS = np.arange(45) % 3
COLOURS = np.array([*CLASSES.values()]) * 0.6 + 90
NEW = np.stack([noisy_image(COLOURS[k], [7, i]) for i, k in enumerate(LABELS)])


@pytest.fixture(scope="module")
def run(finished_run):
    return tfuda.load_run(finished_run)


def test_it_is_the_dict_of_metrics_and_a_path(run, finished_run):
    stored = json.loads((finished_run / "metrics.json").read_text())
    assert json.loads(json.dumps(run)) == stored | {"output_dir": str(finished_run)}
    assert Path(run) == Path(copy.deepcopy(run)) == finished_run
    assert f"{run['target_accuracy']:.1%}" in repr(run) and len(repr(run)) < 300
    assert "&lt;b&gt;" in tfuda.Run(run | {"output_dir": "<b>"})._repr_html_()


def test_predictions_come_in_the_order_of_the_images(run, originals):
    predicted = run.predict(NEW)
    assert predicted.labels == [[*CLASSES][k] for k in LABELS]
    assert_allclose(predicted.probabilities, run.model(NEW), atol=1e-3)
    for one in (NEW[1], Image.fromarray(NEW[1])):
        assert_allclose(run.predict(one).probabilities, predicted.probabilities[1:2], atol=1e-5)
    files = sorted(originals.glob("target/*/*_0.jpg"), reverse=True)
    expected = [float(predictions_by_name(run)[file.stem][1]) for file in files]
    assert_allclose(run.predict(files).confidence, expected, atol=1e-4)


def test_evaluating_and_exporting_give_numbers(run):
    wrong = np.where(np.arange(45) < 9, (LABELS + 1) % 3, LABELS)
    figures = run.evaluate(NEW, wrong, gate=True, min_class_accuracy={"mug": 0.5})
    assert figures["accuracy"] == figures["per_class"]["mug"]["accuracy"] == 0.8
    assert figures["gate"]["passed"]
    assert run.evaluate((NEW, wrong))["accuracy"] == 0.8
    exported = run.export(export_dir="out")
    assert Path(exported, "saved_model.pb").stat().st_size < exported.size


def test_labels_from_python_become_the_rows_of_a_table():
    assert label_rows({"a/b.jpg": "mug", 4: np.int64(2), 5: None, 6: -1}, NEW, "target") == [
        ("a/b.jpg", "mug"),
        ("target#4", "#2"),
    ]
    assert label_rows(np.eye(2), ["a.jpg", "b.jpg"], "images") == [("a.jpg", "#0"), ("b.jpg", "#1")]
    with pytest.raises(ValueError, match="as many images"):
        label_rows([0, 1], NEW, "images")


def test_errors_name_keywords_in_python_and_flags_in_the_shell(workspace, run, tfuda_command):
    with pytest.raises(ValueError, match="`steps` must be at least 1"):
        tfuda.train(**TINY_RUN | {"steps": 0})
    assert "--steps must be at least 1" in tfuda_command("train", "--steps=0")[1]
    with pytest.raises(ValueError, match="`min_accuracy` decides nothing without `gate=True`"):
        run.evaluate(NEW, min_accuracy=0.9)
    message = "Pass --teacher=none, --nowarm_start or --steps=5. a--model: tfuda train --model=x"
    assert with_keywords(message) == (
        'Pass `teacher="none"`, `warm_start=False` or `steps=5`. a--model: tfuda train --model=x'
    )


def test_the_typed_keywords_are_todays_settings():
    source = runpy.run_path(str(ROOT / "tools/describe.py"))["keywords_source"]()
    assert Path(keywords.__file__).read_text("utf-8") == source
