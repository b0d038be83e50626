import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfuda
from tests.helpers import ROOT, TINY_FLAGS, TINY_RUN, noisy_image, read_table, save_image
from tfuda.benchmark.cells import WATCHED_ACCURACY
from tfuda.cli.flags import parse_flags
from tfuda.config.resolve import resolve
from tfuda.config.settings import setting_fields
from tfuda.training.loop import Loop


def results(folder="runs/benchmark"):
    return {path: json.loads(path.read_text()) for path in Path(folder).glob("runs/*/result.json")}


def test_an_interrupted_benchmark_resumes_skips_and_matches_train(
    workspace, tfuda_command, monkeypatch, no_report
):
    command = ["benchmark", *TINY_FLAGS, "--methods=source_only,mdd", "--checkpoint_every=5"]
    save = Loop._save

    def save_and_stop(loop, step, curves):
        save(loop, step, curves)
        if "mdd" in loop.title:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_save", save_and_stop)
        assert tfuda_command(*command)[0] == 130
    assert "| MDD + TransNorm | unfinished |" in Path("runs/benchmark/results.md").read_text()
    status, output = tfuda_command(*command)
    assert status == 0, output
    assert "2 runs, of which 1 are finished" in output and "resuming from step 5" in output
    assert Path("runs/benchmark/accuracy.png").read_bytes().startswith(b"\x89PNG")

    (result,) = (each for each in results().values() if each["settings"]["method"] == "mdd")
    alone = tfuda.train(**TINY_RUN | {"method": "mdd"})
    assert result["scores"] == alone["scores"]
    assert result["curves"][WATCHED_ACCURACY][-1] == alone["target_accuracy"]
    row = read_table("runs/benchmark/results.csv")[1]
    assert float(row["mean"]) == pytest.approx(100 * alone["target_accuracy"], abs=0.01)

    save_image("target/mug/new.png")
    status, output = tfuda_command(*command)
    assert status == 1 and "target's images changed" in output


def test_the_gaps_from_one_command_and_a_run_that_diverges(workspace, tfuda_command):
    flags = ["--methods=safn", "--target_classes=mug,pen", "--negative_transfer"]
    status, output = tfuda_command("benchmark", *TINY_FLAGS, *flags)
    assert status == 0, output
    few, closed, partial = (
        100 * each["target_accuracy"]
        for each in sorted(
            results().values(),
            key=lambda r: (len(r["class_names"]), -r["settings"].get("labelled_share", 0)),
        )
    )
    (gaps,) = read_table("runs/benchmark/gaps.csv")
    assert [float(gaps[name]) for name in ("CNG", "ONG", "PNG")] == pytest.approx(
        [few - closed, closed - partial, few - partial], abs=0.01
    )
    flags = ["--methods=source_only", "--sweep=learning_rate=1e30,0.01", "--output_dir=swept"]
    status, output = tfuda_command("benchmark", *TINY_FLAGS, *flags)
    assert status == 1 and "not finite" in output and len(results("swept")) == 1


def test_an_unlabelled_target_is_refused_before_any_training(workspace, tfuda_command):
    Path("flat").mkdir()
    shutil.copy("target/mug/mug_0.jpg", "flat")
    status, output = tfuda_command("benchmark", *TINY_FLAGS, "--tasks=source:target,source:flat")
    assert status == 1 and "has no labels" in output and not results()


def test_a_users_own_table_is_not_written_over(workspace, tfuda_command):
    Path("results.md").write_text("mine")
    status, output = tfuda_command("benchmark", *TINY_FLAGS, "--output_dir=.")
    assert status == 1 and "in the way" in output and Path("results.md").read_text() == "mine"


def write_folders(domains, classes, inside=""):
    for domain in domains:
        for label in range(classes):
            save_image(Path("data", domain, inside, f"class_{label:02}", "0.jpg"))


def write_imageclef():
    Path("data/list").mkdir(parents=True)
    for domain in "ip":
        paths = [save_image(f"data/{domain}/{label}.jpg") for label in range(12)]
        lines = [f"/home/someone/imageclef/{domain}/{path.name} {path.stem}\n" for path in paths]
        Path(f"data/list/{domain}List.txt").write_text("".join(lines))


def write_arrays():
    Path("data").mkdir()
    for seed, name in enumerate(("mnist_train", "usps_train", "mnist_m_test")):
        images = np.stack([noisy_image(128, [seed, label]) for label in range(10)])
        np.savez(
            f"data/{name}.npz", images=images if seed == 2 else images[..., 0], labels=range(10)
        )


def write_tensorflow_datasets():
    """Files as tensorflow-datasets prepares them, which it then finds without a download."""
    import tensorflow_datasets as tfds

    for name, split, channels in (("svhn_cropped", "train", 3), ("mnist", "test", 1)):
        info = tfds.builder(name, data_dir="data", try_gcs=False).info
        folder = Path("data", name, str(info.version))
        folder.mkdir(parents=True)
        writer = tfds.core.SequentialWriter(info, max_examples_per_shard=10)
        writer.initialize_splits([split])
        images = [noisy_image(128, label, info.features["image"].shape[:2]) for label in range(10)]
        examples = [
            {"image": x[..., :channels], "label": k, "id": str(k)} for k, x in enumerate(images)
        ]
        writer.add_examples({split: [{key: e[key] for key in info.features} for e in examples]})
        writer.close_all()


LAYOUTS = {
    "office31": (lambda: write_folders(("amazon", "webcam"), 31, "images"), 31),
    "imageclef": (write_imageclef, 12),
    "officehome": (lambda: write_folders(("Art", "Clipart"), 65), 65),
    "visda": (lambda: write_folders(("train", "validation"), 12), 12),
    "grocery": (lambda: write_folders(("catalogue", "shelf"), 81), 81),
    "signs": (lambda: write_folders(("germany", "belgium"), 23), 23),
    "blood": (lambda: write_folders(("tecom", "cellavision"), 4), 4),
    "mnist": (write_arrays, 10),
    "svhn": (write_tensorflow_datasets, 10),
}
SCORED_CLASSES = {"officehome_partial": 25, "visda_partial": 6}
OPEN_SET_CLASSES = {"office31_open_set": 11}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.flags")), ids=lambda path: path.stem)
def test_each_recipe_on_a_tiny_copy_of_its_data_set(recipe, originals, tfuda_command, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    write, classes = LAYOUTS[recipe.stem.split("_")[0]]
    classes = OPEN_SET_CLASSES.get(recipe.stem, classes)
    write()
    flags = [f"--flagfile={recipe}", "--data_dir=data"]
    # As written, it holds nothing that would be ignored.
    resolve(parse_flags(setting_fields(), flags)[0])
    small = [
        f"--backbone={originals / 'tiny.keras'}",
        "--image_size=16",
        "--steps=2",
        "--batch_size=4",
    ]
    small += ["--train_from=conv2d"] if "--train_from" in recipe.read_text() else []
    status, output = tfuda_command("benchmark", *flags, *small)
    assert status == 0, output
    (result,) = results().values()
    assert len(result["class_names"]) == classes
    assert len(result["per_class_accuracy"]) == SCORED_CLASSES.get(recipe.stem, classes)
    assert ("Mean per-class" in output) == (recipe.stem == "visda")
