import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_equal

import tfuda
from tests.helpers import TINY_RUN, predictions_by_name, read_table, save_image
from tfuda.data.store.decode import decode
from tfuda.run.folder import RunFolder
from tfuda.run.stored_classifier import read_classifier
from tfuda.surgery.graph import all_layers

pytestmark = pytest.mark.usefixtures("no_report")


def train(**settings):
    return tfuda.train(**TINY_RUN | settings)


def test_the_folder_of_a_finished_run(finished_run):
    assert set(os.listdir(finished_run)) - {".lock"} == {
        *("run.flags", "metrics.json", "predictions.csv", "model.keras", "diagnostics.npz"),
        *("spot_check.csv", "report.html", "tensorboard", "checkpoints", "source_weights.npz"),
        *("to_label.csv", "reference.npz", "pictures.json"),
    }
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert metrics.items() >= {("format_version", 1), ("method", "cdan"), ("steps", 60)}
    assert metrics["class_names"] == ["bike", "mug", "pen"]
    rows = read_table(finished_run / "predictions.csv")
    right = [row["label"] == Path(row["path"]).parent.name for row in rows]
    assert metrics["target_accuracy"] == np.mean(right) == 1
    model = keras.saving.load_model(finished_run / "model.keras")
    kinds = {type(layer) for layer in all_layers(model)}
    assert all(kind.__module__.startswith("keras.") for kind in kinds)
    assert keras.layers.Lambda not in kinds


def test_tensorboard_gets_the_reports_curves(finished_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorflow import make_ndarray

    events = EventAccumulator(str(finished_run / "tensorboard/train"), {"tensors": 0}).Reload()
    with np.load(finished_run / "diagnostics.npz") as arrays:
        for name in ("loss", "adversary_accuracy", "target_feature_norm"):
            points = [
                (event.step, make_ndarray(event.tensor_proto)) for event in events.Tensors(name)
            ]
            assert points == list(zip(arrays["curve_step"], arrays[f"curve_{name}"], strict=True))


def test_neither_target_labels_nor_file_formats_steer_anything(workspace, no_export):
    labelled = train(freeze_backbone=False)
    for index, path in enumerate(Path("target").glob("*/*")):
        save_image(
            f"flat/{path.stem}.{['png', 'bmp', 'tiff'][index % 3]}", decode(path.read_bytes())
        )
    flat = train(freeze_backbone=False, target="flat")
    assert predictions_by_name(flat["output_dir"]) == predictions_by_name(labelled["output_dir"])
    assert flat["target_accuracy"] is flat["per_class_accuracy"] is flat["lambda"] is None


def test_a_target_with_missing_and_unknown_classes(workspace, no_export, caplog):
    shutil.move("target/bike", "target/lamp")
    result = train(method="mcc", steps=60)
    assert result["per_class_accuracy"] == {"mug": 1, "pen": 1}
    assert (result["target_accuracy"], result["scored_images"], result["target_images"]) == (
        1,
        16,
        24,
    )
    assert result["unknown_target_classes"] == ["lamp"]
    assert "unknown to the source: lamp" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("dann", {"norm": "bn", "sync_norm": True}),
        ("cdan", {"precision": "mixed_float16", "sync_norm": True, "random_map": True}),
        ("hafn", {"precision": "mixed_bfloat16", "balance_source": True, "augment": "crop"}),
        ("mdd", {"norm": "autodial", "sync_norm": True, "bottleneck_units": 64}),
        ("safn", {"preserve_outputs": False, "entropy_weight": 0.1}),
        ("mcc", {"batch_size": 32, "cache_limit_gb": 0}),
        ("self_training", {"target_share": 0.8, "holdout": 0.2}),
    ],
)
def test_each_method_learns_on_two_replicas(workspace, no_export, method, settings):
    result = train(
        method=method,
        strategy="mirrored",
        freeze_backbone=False,
        warm_start=method in ("cdan", "self_training"),
        steps=80,
        learning_rate=0.03,
        **settings,
    )
    assert result["target_accuracy"] > 0.9
    model = read_classifier(RunFolder(result["output_dir"]), []).stored
    assert {layer.compute_dtype for layer in all_layers(model)} == {"float32"}


def test_self_training_needs_pretrained_features(workspace):
    with pytest.raises(ValueError, match="from pretrained features"):
        train(method="self_training", backbone="dtn")


def test_a_backbone_without_batch_norm_adapts_its_head(workspace, no_export, caplog):
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3)]).save("plain.keras")
    result = train(backbone="plain.keras", freeze_backbone=False)
    assert "only a new head gets TransNorm" in caplog.text
    with np.load(f"{result['output_dir']}/diagnostics.npz") as arrays:
        assert arrays["alpha_layers"].tolist() == ["head_norm"]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_finished_run_is_repeated_or_refused_but_never_changed(workspace):
    first = train(output_dir="run")
    before = snapshot("run")
    assert train(output_dir="run", checkpoint_every=3) == first
    shutil.move("source", "moved")
    assert train(output_dir="run", source="moved") == first
    shutil.move("moved", "source")

    def refused(message, **settings):
        with pytest.raises(ValueError, match=message):
            train(output_dir="run", **settings)

    refused(r"other settings \(`seed` was 0, is 1\)", seed=1)
    refused("stretched to `steps=12`", steps=20)
    with RunFolder("run").locked():
        refused("Another process")
    save_image("target/mug/new.png")
    refused("target's images changed")
    shutil.move("source/mug/mug_0.png", "source/pen")
    refused("source's images or labels changed")
    assert snapshot("run") == before
    assert sorted(os.listdir("saved_models/run"))[-1] == "1"


def test_a_run_with_the_published_schedules_can_be_made_longer_elsewhere(workspace, no_export):
    def weights(folder, steps):
        train(output_dir=folder, steps=steps, stretch_schedules=False)
        return read_classifier(RunFolder(folder), []).stored.get_weights()

    weights("short", 6)
    with pytest.raises(ValueError, match=r"never written over.*copy short/checkpoints"):
        weights("short", 12)
    shutil.copytree("short/checkpoints", "longer/checkpoints")
    assert_equal(weights("longer", 12), weights("direct", 12))


def test_a_folder_of_the_users_own_files_is_not_written_over(workspace):
    Path("model.keras").write_text("mine")
    with pytest.raises(ValueError, match="in the way"):
        train(output_dir=".")
    assert Path("model.keras").read_text() == "mine"


def test_a_failure_to_draw_loses_no_model(workspace, monkeypatch, caplog):
    monkeypatch.setattr("tfuda.report.run_page.write_report", lambda *arguments: 1 / 0)
    result = train()
    assert "report could not be drawn" in caplog.text
    assert Path(result["saved_model"], "saved_model.pb").exists()
    assert RunFolder(result["output_dir"]).is_finished


def test_a_newer_format_is_not_misread(finished_run):
    shutil.copytree(finished_run, "run")
    Path("run/metrics.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="newer tfuda"):
        RunFolder("run").read_metrics()


@pytest.mark.parametrize(
    ("settings", "message"), [({"step": 5}, "Did you mean steps"), ({"steps": "5"}, "type int")]
)
def test_mistaken_keywords(settings, message):
    with pytest.raises(ValueError, match=message):
        train(**settings)
