"""The docs' commands and code run as written, apart from being made small."""

import functools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import keras
import pytest

from tests.helpers import ROOT, predictions_by_name, read_table, tiny_backbone
from tfuda.cli.commands import COMMANDS
from tfuda.cli.flags import parse_flags, take_flag

PAGES = [ROOT / "README.md", ROOT / "saved_models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = (re.match(r"(?:tfuda |python tools/)(\w+)(?:\.py)?(.*)", line) for line in lines)
    return [[match[1], *shlex.split(match[2], comments=True)] for match in found if match]


@pytest.fixture
def users_files(originals):
    shutil.copytree(originals / "source", "catalogue")
    shutil.copytree(originals / "target/mug", "new_photos")
    Path("webcam").mkdir()
    for path in originals.glob("target/*/*"):
        shutil.copy(path, "webcam")
    shutil.copy(originals / "tiny.keras", "mine.keras")


@pytest.mark.slow
def test_the_guide(users_files, tfuda_command):
    for name, *flags in commands("docs/guide.md"):
        if any(flag.startswith("--format") for flag in flags):
            continue
        if name == "train":
            flags += (
                ["--steps=3"]
                if "--backbone=mine.keras" in flags
                else ["--steps=50", "--backbone=ResNet18", "--image_size=64"]
            )
        if name == "verify":
            sheet = Path("runs/shop/spot_check.csv")
            sheet.write_text(sheet.read_text("utf-8").replace(",\n", ",mug\n"), "utf-8")
        status, output = tfuda_command(name, *flags)
        assert status == 0, output
    in_training = {name: label for name, (label, _) in predictions_by_name("runs/shop").items()}
    labels = {Path(row["path"]).stem: row["label"] for row in read_table("labels.csv")}
    assert labels == {f"mug_{index}": in_training[f"mug_{index}"] for index in range(8)}
    assert Path("runs/shop/report.html").exists()
    assert Path("saved_models/production/1/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("status", "deployed", "last"),
    [(0, "runs/w2", "export"), (4, "runs/w1", "evaluate"), (1, "runs/w1", "evaluate")],
)
def test_the_weekly_script_ships_only_what_passes(status, deployed, last):
    """A stand-in records its commands, which `test_weekly_update.py` runs for real."""
    Path("deployed.txt").write_text("runs/w1\n")
    stand_in = f'tfuda() {{ echo "$@" >> calls; [ "$1" != evaluate ] || return {status}; }}\n'
    (script,) = blocks("docs/guide.md", "bash")
    done = subprocess.run(["bash", "-c", stand_in + script, "weekly", "data/w2"], check=False)
    assert done.returncode == (status == 1) and Path("deployed.txt").read_text() == f"{deployed}\n"
    assert Path("calls").read_text().splitlines()[-1].startswith(last)


@pytest.mark.parametrize(("number", "runtime"), [(0, "ai_edge_litert"), (1, "onnxruntime")])
def test_the_guides_clients(finished_run, originals, tfuda_command, capsys, number, runtime):
    pytest.importorskip(runtime)
    shutil.copytree(finished_run, "runs/shop")
    status, output = tfuda_command(*commands("docs/guide.md")[-2:][number])
    assert status == 0, output
    for name in ("bike", "pen"):
        shutil.copy(originals / f"target/{name}/{name}_0.jpg", "photo.jpg")
        exec(blocks("docs/guide.md", "python")[number], {})
        assert capsys.readouterr().out == f"{name}\n"


def test_the_page_on_measuring(users_files, finished_run, tfuda_command):
    shutil.copytree(finished_run, "runs/shop")
    drawing, measuring = commands("docs/evaluate.md")
    assert "accuracy is unknown" in tfuda_command(*drawing)[1]
    Path("sample.csv").write_text(Path("sample.csv").read_text().replace(",\n", ",mug\n"))
    assert ": 100.0% (95% interval" in tfuda_command(*measuring)[1]
    assert len(read_table("calibrated.csv")) == 8


@pytest.mark.slow
def test_the_python_examples(users_files, monkeypatch, no_report):
    @functools.wraps(keras.Model.fit)
    def short_fit(model, batches, **arguments):
        return fit(model, batches, **arguments | {"steps_per_epoch": 1})

    fit = keras.Model.fit
    monkeypatch.setattr(keras.Model, "fit", short_fit)
    monkeypatch.setattr(keras.applications, "ResNet50", lambda **arguments: tiny_backbone(None))
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert names["probabilities"].shape == (24, 3)
    assert Path("saved_models/shop/1").is_dir()
    for norm in (names["adapted"].layers[0].get_layer("norm"), names["network"].layers[1]):
        source_mean, target_mean = norm.moving_mean.numpy()
        assert abs(source_mean - target_mean).max() > 1

    (block,) = blocks("README.md", "python")
    exec(block, names)
    assert names["classifier"].output_shape == (None, 31)


@pytest.mark.slow
def test_the_page_on_ones_own_model(users_files, tfuda_command, no_report):
    keras.Sequential([tiny_backbone(16, rescale=True), keras.layers.Dense(3)]).save("mine.keras")
    shutil.copytree("new_photos", "next_week")
    for name, *flags in commands("docs/own_model.md"):
        status, output = tfuda_command(name, *flags, *["--steps=3"] * (name == "train"))
        assert status == 0, output
    assert Path("saved_models/shop-source/1/saved_model.pb").exists()
    (block,) = blocks("docs/own_model.md", "python")
    exec(block.replace('"webcam"', '"webcam", steps=3'), names := {})
    assert names["adapted"].count_params() == names["model"].count_params()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for name, *flags in commands(page):
        parse_flags(COMMANDS[name].fields(), take_flag("plugin", flags)[1])
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_each_commands_help_and_each_key_of_metrics_json(finished_run):
    assert blocks("docs/reference.md", "text") == [
        command.usage(name).flags + "\n" for name, command in COMMANDS.items()
    ]
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert [key for key in metrics if f"`{key}`" not in reference] == []
