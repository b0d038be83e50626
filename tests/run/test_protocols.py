from pathlib import Path

import numpy as np
import pytest

import tfuda
from tests.helpers import TINY_RUN, read_table
from tfuda.config.resolve import complete, resolve
from tfuda.data.store.images import load_image
from tfuda.errors import InputError
from tfuda.fitting import fit
from tfuda.run.folder import RunFolder
from tfuda.run.loader import Loader
from tfuda.run.protocols import apply_protocols, parse_classes
from tfuda.run.stored_classifier import read_classifier

NAMES = ["back_pack", "bike", "desk, lamp", "mug", "pen"]


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("mug, Back Pack,", NAMES, [0, 3]),
        ('"desk, lamp",4', NAMES, [2, 4]),
        ("0 2 3", NAMES, [0, 2, 3]),
        ("0,2-4", NAMES, [0, 2, 3, 4]),
        ("1,3-10", ["1", "2", "3", "10"], [0, 2, 3]),
        ("Office-31", [f"c{i:02}" for i in range(31)], [0, 1, 5, 10, 11, 12, 15, 16, 17, 22]),
        ("office_home", [f"c{i:02}" for i in range(65)], list(range(25))),
        ("visda2017", list("abcdefghijkl"), list(range(6))),
    ],
)
def test_ways_to_name_classes(text, names, expected):
    assert parse_classes("target_classes", text, names) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("cup", "no class 'cup'"), ("3-5", "no class '3-5'"), ("visda", "12 classes, not 5")],
)
def test_classes_that_the_source_lacks(text, message):
    with pytest.raises(InputError, match=message):
        parse_classes("target_classes", text, NAMES)


def test_the_standard_split_is_the_published_lists(shared_data):
    lines = (shared_data / "lists/webcam_partial_10.txt").read_text().splitlines()
    names = sorted(path.name for path in (shared_data / "office31/webcam/images").iterdir())
    kept = {names[index] for index in parse_classes("target_classes", "office31", names)}
    assert kept == {Path(line.split()[0]).parent.name for line in lines}


def task(**given):
    settings = complete(resolve(TINY_RUN | given), 16)
    return apply_protocols(settings, *Loader().task(settings))


def colours(images):
    """Each class is strongest in the channel of its number."""
    return images.read(np.arange(len(images))).mean((1, 2)).argmax(1)


def test_narrowing_either_domain_keeps_images_and_labels_together(workspace):
    domains, key = task(target_classes="mug,pen")
    assert (len(domains.source), domains.class_names) == (24, ["bike", "mug", "pen"])
    assert sorted(key.labels) == [1] * 8 + [2] * 8
    assert list(key.labels) == list(colours(domains.target))
    assert [Path(path).parent.name for path in key.paths] == [
        domains.class_names[k] for k in key.labels
    ]

    domains, key = task(source_classes="mug,pen")
    assert (domains.class_names, key.unknown_classes) == (["mug", "pen"], ["bike"])
    assert list(domains.source_labels) == list(colours(domains.source) - 1)
    assert list(key.labels) == list(colours(domains.target) - 1)


def test_a_long_tail(workspace):
    domains, key = task(target_imbalance=4)
    assert (
        np.bincount(colours(domains.target)).tolist()
        == np.bincount(key.labels).tolist()
        == [8, 4, 2]
    )


def test_a_few_labelled_target_images_become_the_source_and_are_not_scored(workspace):
    domains, key = task(method="source_only", labelled_share=0.05, target_classes="bike,pen")
    assert (domains.class_names, len(domains.target)) == (["bike", "pen"], 14)
    assert sorted(zip(domains.source_labels, colours(domains.source), strict=True)) == [
        (0, 0),
        (1, 2),
    ]
    assert list(2 * key.labels) == list(colours(domains.target))
    assert not np.isin(domains.source.digests, domains.target.digests).any()


def test_an_unlabelled_target_cannot_be_narrowed(workspace):
    with pytest.raises(InputError, match="picks target images by their labels"):
        task(target="target/mug", target_classes="pen")


def test_held_out_and_unshared_images_are_never_drawn_and_ten_crops_are_averaged(
    workspace, no_report, monkeypatch
):
    seen = {}

    def spy(name, function):
        def record(*arguments, **named):
            return seen.setdefault(name, []).append(r := function(*arguments, **named)) or r

        return record

    monkeypatch.setattr(fit, "Batches", spy("batches", fit.Batches))
    monkeypatch.setattr(fit, "Candidate", spy("models", fit.Candidate))
    given = {"holdout": 0.25, "target_share": 0.5, "ten_crop": True, "resize_to": 20}
    result = tfuda.train(**TINY_RUN | given | {"norm": "adabn"})
    assert np.bincount(seen["batches"][0].labels).tolist() == [6, 6, 6]
    assert seen["batches"][0].target_count == 12
    assert len(seen["models"][0].held_out_source[1]) == 6
    assert result["scores"]["dev"] is not None
    assert result["mean_class_accuracy"] == np.mean([*result["per_class_accuracy"].values()])

    model = read_classifier(RunFolder(result["output_dir"]), []).stored
    network = lambda crops: model.get_layer("classifier")(model.get_layer("backbone")(crops))  # noqa: E731
    rows = read_table(f"{result['output_dir']}/predictions.csv")
    images = np.stack([load_image(Path(row["path"]).read_bytes(), 20, "bilinear") for row in rows])
    places = [(2, 2), (0, 0), (0, 4), (4, 0), (4, 4)]
    crops = [images[:, y : y + 16, x : x + 16].astype("float32") for y, x in places]
    mean = np.mean([network(c) for crop in crops for c in (crop, crop[:, :, ::-1])], axis=0)
    np.testing.assert_allclose(
        np.sort(seen["models"][0].ten_crop.confidence), np.sort(mean.max(1)), atol=1e-5
    )
