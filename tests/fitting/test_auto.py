"""Whole runs of `--method=auto`. The teacher and the selection have their own tests, on arrays."""

import json
import signal
from pathlib import Path

import keras
import numpy as np
import pytest

import tfuda
from tests.foundation import COLOURS, write_tiny_foundation_model
from tests.helpers import TINY_RUN, cluster_configs, read_table
from tests.training.processes import Process, train
from tfuda.config.resolve import complete, resolve
from tfuda.data.store.images import Images
from tfuda.errors import InputError
from tfuda.fitting import stages
from tfuda.run.planning import plan_of

AUTO = {name: value for name, value in TINY_RUN.items() if name != "method"}
NAMES = ["blue", "green", "red"]

pytestmark = pytest.mark.usefixtures("no_report", "no_export")


def plan(size=16, **given):
    return plan_of(complete(resolve(AUTO | given), size), images=5000, classes=3)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return str(write_tiny_foundation_model(tmp_path_factory.mktemp("teacher")))


def squares(seed, bright_class, count=90):
    """Each class is a colour. One bright corner marks it too, but differently in each domain."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    pixels = np.array([COLOURS[name] for name in NAMES])[labels, None, None] * 0.5
    pixels = pixels + random.normal(30, 25, (count, 8, 8, 3))
    for image, label in zip(pixels, labels, strict=True):
        image[0, (label + bright_class) % 3] = 255
    return pixels.clip(0, 255).astype("uint8"), np.array(NAMES)[labels]


def corner_reader(*top):
    """It sees only the corner, so the source misleads it on the target."""
    members = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255)]
    members += [keras.layers.Cropping2D(((0, 7), (0, 5))), keras.layers.Conv2D(4, 1)]
    return keras.Sequential([*members, keras.layers.Flatten(), *top])


def test_each_candidate_gets_its_own_defaults_and_what_was_given(workspace, caplog):
    _, mcc, safn = (stage.recipe for stage in plan(delta_r=2.0, backbone="dtn").stages)
    assert [(r.method, r.norm) for r in (mcc, safn)] == [("mcc", "transnorm"), ("safn", "bn")]
    assert (safn.config.delta_r, safn.config.bottleneck_units) == (2, 8)
    assert "--delta_r" not in caplog.text
    methods = [stage.recipe.method for stage in plan(delta_r=2.0).stages]
    assert methods == ["source_only", "self_training"]
    assert "--delta_r is for a method that auto does not try" in caplog.text
    with pytest.raises(InputError, match="needs --method=hafn"):
        plan(radius=9)
    tuned = plan(freeze_backbone=False).stages[-1].recipe
    assert (tuned.method, tuned.norm, tuned.freeze_backbone) == (
        "self_training",
        "transnorm",
        False,
    )


def test_who_gets_a_teacher_and_held_out_images(workspace, monkeypatch):
    monkeypatch.setattr("tfuda.config.defaults.DEFAULT_TEACHER", "hf://a/b")
    assert [plan(size).teacher for size in (31, 32)] == [None, "hf://a/b"]
    assert plan(32, teacher="none").teacher is plan(32, method="self_training").teacher is None
    assert complete(resolve(TINY_RUN), 32).target_holdout == 0


@pytest.mark.parametrize("target_classes", [4, 2])
def test_self_taught_it_adapts_to_an_even_target_and_spares_a_partial_one(target_classes):
    """Each class is a hue, and the target's images are all shifted towards the next class."""

    def domain(seed, shift, classes):
        labels = np.arange(120) % classes
        random = np.random.default_rng(seed)
        angles = labels * np.pi / 2 + random.normal(0, 0.12, len(labels))
        colours = np.stack([np.cos(angles) + shift, np.sin(angles), np.zeros(len(labels))], -1)
        noisy = colours[:, None, None] + random.normal(0, 0.1, (len(labels), 4, 4, 3))
        return (128 + 50 * noisy).clip(0, 255).astype("uint8"), labels

    pixels = [keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 50, -128 / 50)]
    backbone = keras.Sequential([*pixels, keras.layers.GlobalAveragePooling2D()])
    source, target = domain(0, 0, 4), domain(1, 0.9 if target_classes == 4 else 0, target_classes)
    result = tfuda.train(source=source, target=target, backbone=backbone, steps=150)
    gain = result["target_accuracy"] - result["baseline"]["target_accuracy"]
    if target_classes == 4:
        assert result["method"] == "self_training" and gain > 0.1
    else:
        assert [each["target_accuracy"] for each in result["selection"]["candidates"]] == [1, 1]


def test_a_teacher_overrules_a_misleading_source_and_target_labels_steer_nothing(teacher):
    images, labels = squares(1, 1)
    given = {"source": squares(0, 0), "backbone": corner_reader(), "teacher": teacher, "steps": 80}
    result = tfuda.train(target=(images, labels), **given, max_minutes=0)
    assert result["baseline"]["target_accuracy"] < 0.4 and result["method"] == "self_training"
    assert result["target_held_out_accuracy"] > 0.9
    rows = read_table(Path(result["output_dir"], "predictions.csv"))
    assert [row["teacher_label"] for row in rows] == labels.tolist()
    assert [row["held_out"] for row in rows].count("true") == round(0.15 * 90)
    assert result["selection"]["candidates"][0]["scores"] == result["baseline"]["scores"]
    blind = tfuda.train(target=images, **given, max_minutes=0)
    assert read_table(Path(blind["output_dir"], "predictions.csv")) == rows

    # The spot check covers all the held-out disagreements, so it finds the very gain.
    checked = blind.verify(
        {row["path"]: labels[int(row["path"][7:])] for row in blind["spot_check"]}
    )
    assert checked["held_out"]["gain"] == pytest.approx(result["measured"]["held_out"]["gain"])

    # The candidate before it leaves no trace in the winner.
    alone = tfuda.train(target=images, **given, method="self_training", target_holdout=0.15)
    assert read_table(alone.path / "predictions.csv") == rows


def test_class_names_alone_teach_a_head_and_the_users_model(teacher, monkeypatch):
    monkeypatch.setattr("tfuda.config.defaults.DEFAULT_TEACHER", teacher)
    given = {"target": squares(1, 1), "class_names": NAMES, "steps": 60}
    result = tfuda.train(backbone=corner_reader(), **given, max_minutes=0)
    assert result["method"] == "distillation" and result["target_held_out_accuracy"] > 0.9

    images, labels = given.pop("target")
    model = corner_reader(keras.layers.Dense(3, activation="softmax"))
    adapted = tfuda.adapt(model, images, **given, teacher=teacher, learning_rate=0.1)
    assert np.mean(np.array(NAMES)[np.argmax(adapted(images), axis=1)] == labels) > 0.9


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"class_names": "c1,c2,c3"}, "must say what the classes look like"),
        ({"teacher": "none"}, "only a teacher can label"),
        ({"teacher": "."}, 'teacher="none"'),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused_before_training(teacher, given, message):
    settings = {"target": squares(1, 1)[0], "class_names": NAMES, "teacher": teacher} | given
    with pytest.raises(ValueError, match=message):
        tfuda.train(backbone=corner_reader(), **settings)
    assert not list(Path().glob("runs/*/checkpoints"))


def test_a_head_that_falls_short_is_fine_tuned_within_the_users_time(teacher, monkeypatch):
    members = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(3, 1)]
    members += [keras.layers.BatchNormalization(), keras.layers.GlobalAveragePooling2D()]
    # It hardly tells green from blue until it is trained.
    nearly_blind = keras.Sequential(members)
    kernel = np.array([[1, 0, 0], [0, 1, 0], [0, 0.95, 0]], "float32")[None, None]
    nearly_blind.layers[1].kernel.assign(kernel)
    given = {"target": squares(1, 1), "class_names": NAMES, "teacher": teacher}
    given |= {"backbone": nearly_blind, "steps": 40}
    tuned = tfuda.train(**given)
    head, network = (each["score"] for each in tuned["selection"]["candidates"])
    assert head < 0.9 < network and tuned["fine_tuning"]["kept"] == "fine_tuned"

    monkeypatch.setattr(stages, "_inference_seconds", lambda inputs: 1.0)
    hurried = tfuda.train(**given, max_minutes=5)
    assert hurried["fine_tuning"] is None and hurried["target_accuracy"] < 0.9


def test_sigterm_is_not_held_back_during_the_teachers_pass(teacher, monkeypatch):
    handlers, at_size = [], Images.at_size

    def spy(*arguments):
        handlers.append(signal.getsignal(signal.SIGTERM))
        return at_size(*arguments)

    monkeypatch.setattr(Images, "at_size", spy)
    model = corner_reader(keras.layers.Dense(3, activation="softmax"))
    tfuda.adapt(model, squares(1, 1)[0], class_names=NAMES, teacher=teacher, steps=2)
    assert set(handlers) == {signal.getsignal(signal.SIGTERM)}


def test_a_diverged_candidate_leaves_the_baseline(workspace):
    result = tfuda.train(**AUTO, learning_rate=1e30)
    assert result["method"] == "source_only"
    assert result["selection"]["candidates"][1]["ruled_out"] == "diverged"


@pytest.mark.slow
def test_every_worker_learns_the_chiefs_pseudo_labels_and_keeps_its_choice(workspace, teacher):
    flags = [
        *(f"--{k}={v}" for k, v in AUTO.items()),
        f"--teacher={teacher}",
        "--nofreeze_backbone",
    ]
    workers = [
        Process(train, [*flags, "--output_dir=run", f"--cache_dir={n}"], TF_CONFIG=config)
        for n, config in enumerate(cluster_configs())
    ]
    assert ["Chose" in worker.finish() for worker in workers] == [True, False]
    assert [Path(cache, "embeddings").exists() for cache in "01"] == [True, False]
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["teacher"]["target_accuracy"] == 1
    assert metrics["selection"]["candidates"][1]["score"] == 1


@pytest.mark.pretrained
def test_siglip_teaches_by_class_names():
    given = {"target": squares(1, 1, 12), "class_names": NAMES, "backbone": corner_reader()}
    result = tfuda.train(**given, teacher="hf://google/siglip2-base-patch16-224")
    assert result["teacher"]["target_accuracy"] == 1
