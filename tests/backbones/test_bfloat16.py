"""On a processor without bfloat16 units, OpenVINO computes in float32."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.foundation import write_tiny_foundation_model
from tests.helpers import normal, randomize, relative_error, tiny_backbone
from tfuda.backbones import bfloat16, load_backbone
from tfuda.backbones.foundation import open_foundation_model
from tfuda.backbones.inference import compiled, in_two_halves
from tfuda.backbones.loading import tolerates_bfloat16
from tfuda.backbones.registry import SIGLIP_2
from tfuda.config.migration import migrated_flags
from tfuda.config.resolve import resolve
from tfuda.fitting.foundation_features import image_embeddings
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader

needs_openvino = pytest.mark.skipif(
    not importlib.util.find_spec("openvino"), reason="OpenVINO is installed only on Linux on x86"
)
needs_units = pytest.mark.skipif(not bfloat16.has_bfloat16_units(), reason="needs bfloat16 units")
DATA = {"source": "source", "target": "target"}


def is_rounded(actual, exact):
    return actual.dtype == "float32" and 1e-4 < relative_error(actual, exact) < 3e-2


@needs_openvino
def test_openvino_runs_without_its_telemetry(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    compiled(tiny_backbone(rescale=False), bfloat16=True)(normal(2, 6, 6, 3))
    assert "openvino" in sys.modules
    assert sys.modules["openvino_telemetry"] is None


@needs_openvino
@pytest.mark.parametrize("family", ["ResNet", "SigLIP"])
def test_openvino_gives_the_networks_features_for_any_batch(family):
    if family == "SigLIP":
        backbone = open_foundation_model(str(write_tiny_foundation_model("teacher"))).backbone
    else:
        backbone = load_backbone("ResNet18", "none", image_size=32)
    size, function = backbone.image_size, compiled(backbone.model, bfloat16=True)
    images = np.random.default_rng(0).integers(256, size=(5, size, size, 3), dtype="uint8")
    exact = backbone.model(images.astype("float32"), training=False).numpy()
    for count in (1, 5):
        assert relative_error(in_two_halves(function, images[:count]), exact[:count]) < 3e-2


@needs_units
def test_only_the_function_that_asks_for_bfloat16_is_rounded():
    backbone, images = randomize(tiny_backbone(rescale=False)), normal(3, 6, 6, 3)
    exact = backbone(images).numpy()
    assert is_rounded(compiled(backbone, bfloat16=True)(images), exact)
    assert relative_error(compiled(backbone)(images), exact) < 1e-6


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("avx2 fma", False), ("avx512f", False), ("avx512_bf16 avx2", True), ("amx_bf16", True)],
)
def test_the_processor_decides_the_default(workspace, monkeypatch, flags, expected):
    (workspace / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags}\n")
    monkeypatch.setattr(bfloat16, "_CPU_INFO", workspace / "cpuinfo")
    assert resolve(DATA).bfloat16_features is expected
    assert resolve(DATA).identity().get("bfloat16_features", False) is expected
    assert resolve(DATA | {"bfloat16_features": False}).bfloat16_features is False


@pytest.mark.parametrize(
    ("flags", "precision", "warns"),
    [
        ("avx2", "mixed_bfloat16", True),
        ("avx2 amx_bf16", "mixed_bfloat16", False),
        ("avx2", "float32", False),
        (None, "mixed_bfloat16", False),
    ],
)
def test_training_in_emulated_bfloat16_is_warned_of(
    flags, precision, warns, tmp_path, monkeypatch, caplog
):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(bfloat16, "_CPU_INFO", tmp_path / "cpuinfo")
    bfloat16.warn_if_emulated(precision)
    assert ("no bfloat16 units" in caplog.text) is warns


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, True),
        ({"backbone": "MobileNetV3Large"}, True),
        ({"backbone": "hf://facebook/dinov2-small"}, True),
        ({"backbone": "MobileNetV3Large", "weights": "imagenet"}, False),
        ({"backbone": "tiny.keras"}, False),
    ],
)
def test_only_the_registrys_backbones_take_bfloat16(workspace, flags, expected):
    settings = resolve(DATA | flags)
    assert tolerates_bfloat16(settings.backbone, settings.weights) is expected


def test_the_runs_of_earlier_releases_stay_in_float32():
    assert "--bfloat16_features=False" in migrated_flags([], 2)


@needs_units
def test_caches_keep_the_precisions_apart(workspace):
    folder = write_tiny_foundation_model("teacher")
    network = {"backbone": SIGLIP_2, "weights": str(folder / "model.safetensors"), "image_size": 32}
    network["teacher"], loader = str(folder), Loader()

    def features(**given):
        job = Job(resolve(DATA | network | given), loader, lambda name: RunFolder(Path(name)))
        job.load()
        inputs, target = job.inputs, job.inputs.task.target
        taught = image_embeddings(job.teacher(), {"target": target}, inputs.cache)
        return inputs.initial_features("target", np.arange(len(target))), taught["target"]

    exact, rounded = (features(bfloat16_features=on) for on in (False, True))
    assert all(map(is_rounded, rounded, exact))
