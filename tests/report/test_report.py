import base64
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from bs4 import BeautifulSoup

import tfuda
from tests.helpers import TINY_RUN, read_table, save_image
from tfuda.report import figures, summary

HOSTILE = "=<script>alert(1)<\\script>$^$ 杯"


def page_of(run):
    return BeautifulSoup(Path(run, "report.html").read_text("utf-8"), "html.parser")


def test_the_report_of_a_fine_tuned_run_is_complete_and_self_contained(finished_run, originals):
    page = page_of(finished_run)
    assert [picture["alt"] for picture in page.select("img.figure")] == [
        "Training curves",
        "t-SNE before and after, by domain and by class",
        "Histograms of feature norms by domain",
        "Alpha by layer",
        "Responses of the most and least transferable channels",
        "Confusion matrix",
    ]
    assert all(picture["src"].startswith("data:image/") for picture in page.select("img"))
    assert not page.select("script, link, a")
    assert str(originals) not in page.text
    assert page.select("h2")[-2].text == "Accuracy uses target labels"

    rows = sorted(read_table(finished_run / "predictions.csv"), key=lambda row: row["confidence"])
    assert page.select_one("figure:not(.spot-check) figcaption").text.endswith(
        Path(rows[0]["path"]).name
    )


def test_names_stay_text(workspace):
    for domain in ("source", "target"):
        shutil.move(f"{domain}/mug", f"{domain}/{HOSTILE}")
    save_image('target/pen/"><img src=x onerror=alert(1)>.png')
    run = tfuda.train(**TINY_RUN | {"steps": 60})["output_dir"]
    page = page_of(run)
    assert not page.select("script, [onerror]")
    assert HOSTILE in [cell.text for cell in page.select("th")]
    drawing = base64.b64decode(page.select("img.figure")[-1]["src"].partition(",")[2])
    assert HOSTILE[:24] in ElementTree.fromstring(drawing).itertext()
    assert {row["label"] for row in read_table(f"{run}/predictions.csv")} == {
        f"'{HOSTILE}",
        "bike",
        "pen",
    }


def test_a_report_on_a_single_unlabelled_image(workspace):
    result = tfuda.train(**TINY_RUN | {"target": "target/mug/mug_0.jpg"})
    page = page_of(result["output_dir"])
    assert "uses target labels" not in page.text
    assert "rarely or never predicts 2 of the 3 classes" in page.text
    assert "collapsed to few classes" in page.text
    assert "accuracy is unknown" in summary.result_lines(result)[1]


def test_the_gain_is_told_in_points(finished_run):
    metrics = json.loads((finished_run / "metrics.json").read_text())
    metrics["target_accuracy"], metrics["baseline"]["target_accuracy"] = 0.8, 0.825
    assert summary.result_lines(metrics)[-2].endswith("a gain of -2.5 points.")


def test_the_confusion_matrix_has_true_classes_as_rows():
    arrays = {"target_labels": np.array([0, 0, 1, -1]), "adapted_classes": np.array([0, 2, 1, 1])}
    shares = figures.confusion(arrays, "abc").axes[0].images[0].get_array()
    assert shares.tolist() == [[0.5, 0, 0.5], [0, 1, 0], [0, 0, 0]]
