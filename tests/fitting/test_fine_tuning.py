from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

import tfuda
from tests.helpers import TINY_RUN, predictions_by_name
from tfuda.run.folder import RunFolder
from tfuda.run.stored_classifier import read_classifier
from tfuda.surgery.graph import all_layers

pytestmark = pytest.mark.usefixtures("no_report", "no_export")


def stripes(seed, tinted=False):
    """Each class has stripes of another direction. Tinting drains them of all but their blue."""
    random, labels = np.random.default_rng(seed), np.arange(96) % 3
    rows, columns = np.indices((8, 8))
    waves = np.stack([rows, columns, rows + columns])[labels]
    grey = np.sin(1.6 * waves + random.uniform(0, 6.3, (96, 1, 1)))[..., None]
    images = 128 + 80 * grey + random.normal(0, 10, (96, 8, 8, 3))
    images = images * [0.2, 0.2, 0.4] + [190, 20, 60] if tinted else images
    return images.clip(0, 255).astype("uint8"), labels


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    keras.utils.set_random_seed(0)
    members = [keras.Input((8, 8, 3)), layers.Rescaling(1 / 128, -1)]
    for block in ("early", "late"):
        norm = layers.BatchNormalization(momentum=0.5)
        members += [layers.Conv2D(8, 3, name=f"{block}_conv"), norm, layers.ReLU(name=block)]
    model = keras.Sequential([*members, layers.GlobalAveragePooling2D(), layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(*stripes(0), epochs=8, verbose=0)
    model.save(path := tmp_path_factory.mktemp("pretrained") / "stripes.keras")
    return path


def adapt(pretrained, **settings):
    domains = {"source": stripes(1), "target": stripes(2, tinted=True)}
    return tfuda.train(**domains | {"backbone": pretrained, "method": "cdan"} | settings)


def served_accuracy(result):
    images, labels = stripes(2, tinted=True)
    model = read_classifier(RunFolder(result["output_dir"]), []).stored
    return np.mean(np.argmax(model(images.astype("float32")), axis=1) == labels)


def test_transnorm_in_the_backbone_beats_the_frozen_head_under_a_colour_shift(pretrained):
    result = adapt(pretrained, freeze_backbone=False, steps=45)
    assert result["fine_tuning"]["kept"] == "fine_tuned"
    assert result["fine_tuning"]["frozen"]["target_accuracy"] < 0.8
    assert served_accuracy(result) == result["target_accuracy"] > 0.95


def test_the_targets_statistics_in_a_frozen_backbone(pretrained):
    result = adapt(pretrained, target_statistics=True, steps=60)
    assert result["baseline"]["target_accuracy"] < 0.8
    assert served_accuracy(result) == result["target_accuracy"] > 0.95


@pytest.mark.parametrize(
    "settings", [{}, {"cache_limit_gb": 0}, {"augment": "jitter"}], ids=["cached", "not", "jitter"]
)
def test_training_from_a_layer_leaves_those_before_it(pretrained, settings):
    result = adapt(pretrained, train_from="early", warm_start=False, steps=5, **settings)
    before, after = (
        {layer.name: layer.kernel.numpy() for layer in all_layers(model) if "_conv" in layer.name}
        for model in map(
            keras.saving.load_model, (pretrained, f"{result['output_dir']}/model.keras")
        )
    )
    assert_allclose(after["early_conv"], before["early_conv"], rtol=0)
    assert np.abs(after["late_conv"] - before["late_conv"]).max() > 1e-5
    assert served_accuracy(result) == result["target_accuracy"]
    # Beside the pixels, the cache holds the activations if they are reused and fit.
    kinds = {path.parents[1] for path in Path(".cache").glob("tfuda/images/*/*/*.rows")}
    assert len(kinds) == (0 if "cache_limit_gb" in settings else 1 if settings else 2)


@pytest.mark.parametrize("rate", [30.0, 1e30], ids=["ruined", "diverged"])
def test_a_fine_tuning_that_goes_wrong_keeps_the_frozen_model(workspace, rate):
    frozen = tfuda.train(**TINY_RUN | {"steps": 20, "batch_size": 32})
    result = tfuda.train(**TINY_RUN, freeze_backbone=False, learning_rate=rate)
    assert result["fine_tuning"]["kept"] == "frozen"
    assert predictions_by_name(result["output_dir"]) == predictions_by_name(frozen["output_dir"])
