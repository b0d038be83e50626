"""Run folders that either release wrote open, predict, export and resume."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from numpy.testing import assert_allclose

from tests.release import observe
from tests.release.stored import (
    EXPECTED,
    FIXTURES,
    INPUTS,
    INTERFACE,
    TOLERANCE,
    assert_predictions,
    contents,
    give_released_name,
    released_name,
    restore,
)
from tfuda.run.job import Job
from tfuda.training.loop import Loop


class Stored(NamedTuple):
    folder: Path
    expected: dict


FINISHED = {
    "1-frozen": Stored(FIXTURES[1] / "finished", EXPECTED[1]["finished"]),
    "1-fine_tuned": Stored(
        FIXTURES[1] / "finished_fine_tuned", EXPECTED[1]["killed"]["default_steps"]
    ),
    "2-auto": Stored(FIXTURES[2] / "finished/auto", EXPECTED[2]["auto"]),
    "2-own_model": Stored(FIXTURES[2] / "finished/own_model", EXPECTED[2]["own_model"]),
}
# The command of 1-default_steps leaves --steps open. It was killed at step 9,980 of 10,000.
KILLED = {
    f"{release}-{name}": Stored(FIXTURES[release] / "killed" / name, expected)
    for release, runs in ((1, EXPECTED[1]["killed"]), (2, EXPECTED[2]))
    for name, expected in runs.items()
}
UNDER_TODAYS_RULES = ("1-auto", "1-self_training", "2-auto", "2-own_model", "2-warm_start")


@pytest.fixture
def succeed(tfuda_command):
    def run(*arguments):
        status, output = tfuda_command(*arguments)
        assert status == 0, output
        return output

    return run


@pytest.fixture(autouse=True)
def real_default_steps(request, monkeypatch):
    """That run's command leaves --steps open, and the suite shortens their default."""
    if "2-auto" in request.node.name:
        monkeypatch.setattr("tfuda.config.defaults.FROZEN_STEPS", 1000)


def reopen(stored):
    """Restores a run; returns its folder, and each way of leading `tfuda train` back to it."""
    assert released_name(stored.folder) == stored.expected["default_name"]
    run, typed = give_released_name(restore(stored.folder, "runs/mine")), stored.expected["flags"]
    flagfile, output_dir = f"--flagfile={run}/run.flags", f"--output_dir={run}"
    return run, {"default": typed, "typed": [*typed, output_dir], "stored": [flagfile, output_dir]}


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_predicts(succeed, name):
    restore(FINISHED[name].folder, "run")
    succeed("predict", "--run=run", "--images=target")
    assert_predictions("labels.csv", FINISHED[name].expected["predictions"])


@pytest.mark.parametrize("name", ["1-frozen", "2-auto", "2-own_model"])
def test_a_finished_run_exports(succeed, name):
    restore(FINISHED[name].folder, "run")
    succeed("export", "--run=run")
    assert {*os.listdir("saved_models/run/1/assets.extra")} >= {*INTERFACE[1]["saved_model_extras"]}
    served = observe.serve("saved_models/run/1", sorted(Path("target").glob("*/*"))[::9])
    for signature, expected in FINISHED[name].expected["served"].items():
        actual = served[signature]
        assert actual["outputs"].items() >= expected["outputs"].items()
        assert_allclose(actual["probabilities"], expected["probabilities"], atol=TOLERANCE)
        for key in ("inputs", "class_ids", "classes"):
            assert actual[key] == expected[key]


def test_a_finished_run_verifies(succeed):
    folder, expected = FINISHED["1-frozen"]
    restore(folder, "run")
    observe.fill_in_spot_check("run/spot_check.csv", "run/spot_check.csv")
    number = re.compile(r"[-+]?\d+(?:\.\d+)?")
    # The counts and the gain. The interval is now one for further images.
    outputs = succeed("verify", "--run=run"), expected["verify"]
    now, then = (text[text.index("The models") : text.index("(95%")] for text in outputs)
    assert number.findall(now) == number.findall(then)


def test_a_finished_run_measures_new_images(succeed):
    restore(FINISHED["2-auto"].folder, "run")
    labelled = FINISHED["2-auto"].expected["predictions"]
    right = sum(map(str.startswith, labelled["images"], labelled["labels"]))
    assert f"{right / 36:.1%}" in succeed("evaluate", "--run=run", "--images=target")


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_left_as_it_is(succeed, no_report, no_export, name):
    run, ways = reopen(FINISHED[name])
    before = contents(run)
    for flags in ways.values():
        assert "already finished" in succeed("train", *flags)
        assert contents(run) == before


def test_a_finished_run_that_moved_with_its_data_gets_its_report_and_export(succeed):
    folder, expected = FINISHED["1-frozen"]
    shutil.copytree(INPUTS, ".", dirs_exist_ok=True)
    shutil.copytree(folder, "run")
    output = succeed("train", *expected["flags"], "--output_dir=run")
    assert "already finished" in output
    assert Path("run/report.html").exists(), output
    assert Path("saved_models/run/1/saved_model.pb").exists()


@pytest.mark.parametrize("has_its_images", [True, False])
def test_a_finished_runs_report_is_redrawn(succeed, has_its_images):
    restore(FINISHED["1-frozen"].folder, "run")
    if not has_its_images:
        shutil.rmtree("target")
    before = contents(Path("run"))
    assert ("only the run's own thumbnails" in succeed("report", "--run=run")) != has_its_images
    page = Path("run/report.html").read_text("utf-8")
    assert "Measured on 36 images" in page
    assert ('alt="Training example of' in page or 'id="sample"' in page) == has_its_images
    Path("run/report.html").unlink()
    assert contents(Path("run")) == before


@pytest.mark.parametrize("name", ["2-auto", "2-own_model"])
def test_a_report_is_redrawn_from_the_stored_pictures(succeed, name):
    restore(FINISHED[name].folder, "run")
    shutil.rmtree("target")
    succeed("report", "--run=run")
    pictures = re.findall(r"base64,([\w+/=]+)", Path("run/report.html").read_text("utf-8"))
    stored = Path("run/pictures.json").read_text()
    # The labelled target has no mistake to show, and is asked for no labels.
    assert any(picture in stored for picture in pictures) == (name == "2-own_model")


@pytest.mark.parametrize("name", KILLED)
def test_every_way_back_to_a_killed_run_finds_the_same_run(tfuda_command, monkeypatch, name):
    def record(job):
        found.append((job.folder.path, job.settings.identity(), job.plan))
        raise KeyboardInterrupt

    found = []
    monkeypatch.setattr(Job, "load", record)
    run, ways = reopen(KILLED[name])
    outputs = [tfuda_command("train", *flags) for flags in ways.values()]
    assert len(found) == len(ways), outputs
    assert found == [(run, *found[0][1:])] * len(ways)


def resume(succeed, name):
    """Returns the run's folder, its metrics, and what it printed."""
    run, ways = reopen(KILLED[name])
    output = succeed("train", *ways["default"])
    assert os.listdir("runs") == [run.name]
    assert {*os.listdir(run), "report.html"} >= {*INTERFACE[1]["run_files"]}
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics.keys() >= INTERFACE[1]["metrics"].keys()
    for key, inner in INTERFACE[1]["metrics"].items():
        if inner and metrics[key] is not None:
            assert metrics[key].keys() >= set(inner), key
    return run, metrics, output


@pytest.mark.parametrize("name", [name for name in KILLED if name not in UNDER_TODAYS_RULES])
def test_a_named_method_resumes_exactly(succeed, no_report, no_export, name):
    run, metrics, output = resume(succeed, name)
    expected = KILLED[name].expected
    assert re.search(rf"resuming from step {expected['step']}\b", output)
    assert "today's rules" not in output
    assert_predictions(run / "predictions.csv", expected["predictions"])
    for key in ("method", "norm", "steps"):
        assert metrics[key] == expected["metrics"][key]


def checkpoints(folder):
    return {path.read_bytes() for path in folder.rglob("step-*.npz")}


@pytest.mark.parametrize("name", UNDER_TODAYS_RULES)
def test_auto_and_pseudo_labels_end_under_todays_rules(succeed, no_report, no_export, name):
    run, metrics, output = resume(succeed, name)
    assert "ends under today's rules" in output
    assert checkpoints(run) > checkpoints(KILLED[name].folder)
    # Only a warm start's head on frozen features had no pseudo-labels.
    resumed = re.findall(r"resuming from step (\d+)", output)
    assert resumed == (["1000"] if name == "2-warm_start" else [])
    stored = json.loads((run / f"checkpoints/release_{name[0]}/run.json").read_text())["settings"]
    stored.pop("defaults_version", None)
    assert metrics["settings"] == stored | {"teacher": "none", "target_holdout": 0}


def test_what_todays_rules_have_trained_resumes(succeed, tfuda_command, no_report, no_export):
    def save_and_stop(loop, step, curves):
        save(loop, step, curves)
        raise KeyboardInterrupt

    save, (run, ways) = Loop._save, reopen(KILLED["1-self_training"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Loop, "_save", save_and_stop)
        assert tfuda_command("train", *ways["default"])[0] == 130
    output = succeed("train", *ways["default"])
    assert "resuming from step 40" in output
    assert "today's rules" not in output
    assert os.listdir("runs") == [run.name]
    assert checkpoints(run) > checkpoints(KILLED["1-self_training"].folder)


def test_a_benchmark_keeps_its_finished_run_and_resumes_the_killed_one(succeed):
    expected = EXPECTED[1]["benchmark"]
    folder = restore(FIXTURES[1] / "benchmark", "runs/benchmark")
    for run in (FIXTURES[1] / "benchmark/runs").iterdir():
        assert released_name(run) == run.name
    killed, finished = map(give_released_name, sorted(folder.glob("runs/*")))
    before = contents(finished)

    output = succeed("benchmark", *expected["flags"])
    assert re.search(rf"resuming from step {expected['step']}\b", output)
    assert sorted(folder.glob("runs/*")) == [killed, finished]
    assert contents(finished) == before
    assert_predictions(killed / "predictions.csv", expected["predictions"])
    assert json.loads((killed / "result.json").read_text()).keys() >= {*expected["result_keys"]}
    assert set(os.listdir(folder)) >= {*expected["files"]}
    assert (folder / "results.csv").read_text().splitlines() == expected["results.csv"]
