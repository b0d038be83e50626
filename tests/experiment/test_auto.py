import json
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import tfuda
from tests.helpers import (
    TINY_RUN,
    cluster_configs,
    finish_all,
    predictions_by_name,
    read_table,
    start_python,
)
from tfuda.errors import InputError
from tfuda.evaluation import judgement
from tfuda.experiment.folder import write_table
from tfuda.experiment.resolve import candidate_settings, chosen_settings, resolve

AUTO = {name: value for name, value in TINY_RUN.items() if name != "method"}


def test_each_candidate_gets_its_own_defaults_and_what_was_given(workspace):
    settings = resolve(AUTO | {"delta_r": 2.0})
    assert (settings.method, settings.norm, settings.learning_rate) == ("auto", None, None)
    assert [
        (each.method, each.norm, each.learning_rate, each.delta_r, each.bottleneck_units)
        for each in candidate_settings(settings)
    ] == [("mcc", "transnorm", 0.01, None, 8), ("safn", "bn", 0.003, 2.0, 8)]
    with pytest.raises(InputError, match="needs --method=hafn"):
        resolve(AUTO | {"radius": 9})

    whole = resolve(AUTO | {"freeze_backbone": False, "steps": 5000, "learning_rate": 0.5})
    trial, chosen = candidate_settings(whole)[1], chosen_settings(whole, "safn")
    assert (trial.freeze_backbone, trial.steps, trial.learning_rate) == (True, 20, 0.003)
    assert (chosen.steps, chosen.learning_rate, chosen.augment) == (5000, 0.5, "crop")


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_the_winner_is_the_model_that_is_kept_explained_and_verified(
    workspace, tfuda_command, monkeypatch, frozen
):
    # These few images are below the rule's minimum; the rule has its own tests.
    monkeypatch.setattr(judgement, "choose", lambda baseline, others, images: (others[0], "Why."))
    # The baseline keeps its own rate, so it learns and the winner does not.
    given = AUTO | {"freeze_backbone": frozen, "steps": 4, "learning_rate": 1e-6}
    status, output = tfuda_command(
        "train", "--output_dir=run", *(f"--{k}={v}" for k, v in given.items())
    )
    assert status == 0 and "Chose MCC + TransNorm. Why." in output, output
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["method"], metrics["settings"]["method"]) == ("mcc", "auto")
    candidates = metrics["selection"]["candidates"]
    assert [each["method"] for each in candidates] == ["source_only", "mcc", "safn"]
    assert candidates[0]["scores"] == metrics["baseline"]["scores"]
    page = BeautifulSoup(Path("run/report.html").read_text("utf-8"), "html.parser")
    assert page.select("p")[1].strong.text == "Unclear."
    assert "Why MCC + TransNorm" in page.text

    rows = read_table("run/spot_check.csv")
    assert len(rows) == len(page.select(".spot-check")) == 24 * metrics["predictions_changed"] > 0
    filled = [row | {"true_class": Path(row["path"]).parent.name} for row in rows]
    write_table(Path("run/spot_check.csv"), list(rows[0]), (row.values() for row in filled))
    gain = 100 * (metrics["target_accuracy"] - metrics["baseline"]["target_accuracy"])
    assert f"{gain:+.1f} points" in tfuda_command("verify", "--run=run")[1]

    # Neither the candidates before it nor the target's labels leave a trace in the winner.
    monkeypatch.setattr("tfuda.report.page.write_report", lambda *arguments: None)
    Path("flat").mkdir()
    for path in Path("target").glob("*/*"):
        shutil.copy(path, "flat")
    alone = tfuda.train(**given | {"method": "mcc", "target": "flat"})
    assert predictions_by_name(alone["output_dir"]) == predictions_by_name("run")


@pytest.mark.slow
def test_every_worker_fine_tunes_what_the_chief_chose(workspace):
    # Only the chief has scores, so only its choice can be told from the default.
    program = (
        "import sys, tfuda.cli, tfuda.evaluation.judgement as judgement;"
        "judgement.choose = lambda baseline, others, images: (others[1], 'Why.');"
        "tfuda.experiment.settings.FROZEN_STEPS = 3; sys.exit(tfuda.cli.main(sys.argv[1:]))"
    )
    flags = ["train", *(f"--{k}={v}" for k, v in AUTO.items()), "--nofreeze_backbone"]
    workers = [start_python("-c", program, *flags, TF_CONFIG=each) for each in cluster_configs()]
    chief, other = finish_all(workers)
    assert "Chose SAFN + BN" in chief and "Fine-tuning with SAFN + BN" in other
