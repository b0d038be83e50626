import json
import os
import shutil
from pathlib import Path

import keras
import pytest

import tfuda
from tests.helpers import TINY_RUN, predictions_by_name, save_image
from tfuda.run.folder import RunFolder
from tfuda.run.publish import publish
from tfuda.run.tables import write_spot_check
from tfuda.training.loop import Loop

pytestmark = pytest.mark.usefixtures("no_report")

CLASSES = ["bike", "mug", "pen"]


def train(**settings):
    return tfuda.train(**TINY_RUN | {"output_dir": "run"} | settings)


def test_an_interrupted_auto_run_refuses_any_change(workspace, monkeypatch):
    def save_and_stop(loop, step, curves):
        save(loop, step, curves)
        raise KeyboardInterrupt

    def refused(message, **settings):
        with pytest.raises(ValueError, match=message):
            train(method="auto", **settings)

    save = Loop._save
    monkeypatch.setattr(Loop, "_save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(method="auto")
    refused("`seed` was 0, is 1", seed=1)
    refused("`backbone` was a file, is dtn", backbone="dtn")
    model = keras.saving.load_model("tiny.keras")
    model.layers[0].scale = 1 / 64
    model.save("tiny.keras")
    refused("backbone's layers changed")
    save_image("target/mug/new.png")
    refused("target's images changed")


def test_a_finished_run_is_not_repeated_under_other_labels_and_can_be_repaired(workspace):
    train()
    expected = predictions_by_name("run")
    damaged = bytearray(Path("run/model.keras").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("run/model.keras").write_bytes(damaged)
    advice = r"damaged.*delete run/metrics\.json and run: tfuda train --flagfile=run/run\.flags"
    with pytest.raises(ValueError, match=rf"model\.keras is {advice}"):
        train()
    Path("run/metrics.json").write_text('{"format_version": 1, "cl')
    with pytest.raises(ValueError, match=advice):
        train()
    Path("run/metrics.json").unlink()
    train()
    assert predictions_by_name("run") == expected

    shutil.move("target/mug/mug_0.jpg", "target/pen")
    with pytest.raises(ValueError, match="target's labels changed"):
        train()


@pytest.mark.parametrize("name", ["model.keras", "diagnostics.npz", "skipped.csv", "run.flags"])
def test_a_flagfile_does_not_make_the_files_beside_it_a_runs(name):
    Path("run.flags").write_text("--seed=1")
    RunFolder(".").check_nothing_is_in_the_way("--seed=1")
    Path(name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} is in the way"):
        RunFolder(".").check_nothing_is_in_the_way("--seed=1")


def test_answers_in_a_spot_check_are_never_written_over():
    sheet, images = Path("spot_check.csv"), [{"path": "a", "baseline": "b", "adapted": "c"}]
    for answer in ("", "mug", "pen"):
        write_spot_check(sheet, images)
        sheet.write_bytes(sheet.read_bytes().replace(b"c,\r", f"c,{answer}\r".encode()))
    write_spot_check(sheet, images)
    answers = [path.read_text().split(",")[-1].strip() for path in sorted(Path().glob("*.csv"))]
    assert answers == ["", "mug", "pen"]


def test_a_model_is_exported_once_and_apart_from_its_namesakes(finished_run):
    for place in ("shoes/v1", "copy/v1", "bags/v1"):
        shutil.copytree(finished_run, place)
    keras.saving.load_model("bags/v1/model.keras").save(
        "bags/v1/model.keras", include_optimizer=False
    )

    def export(place):
        folder = RunFolder(place)
        return Path(publish(folder, folder.read_metrics(), None)).relative_to(Path.cwd())

    assert (
        export("shoes/v1") == export("shoes/v1") == export("copy/v1") == Path("saved_models/v1/1")
    )
    assert export("bags/v1").parent.name.startswith("v1-")
    assert os.getcwd() not in json.dumps(
        Path("saved_models/v1/1/assets.extra/origin.json").read_text()
    )
