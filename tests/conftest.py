import gc
import logging
import os
import shutil

import hypothesis
import pytest

import tfuda_launcher

# The suite runs a process on each core, and its networks are too small to share among threads.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")
tfuda_launcher.prepare()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from tests import helpers, speedups  # noqa: E402
from tfuda import cli  # noqa: E402
from tfuda.data.store.cache import Cache  # noqa: E402
from tfuda.methods import METHODS  # noqa: E402

# Tracing makes many objects, and each collection would walk through all of TensorFlow's.
gc.freeze()
gc.set_threshold(50_000)
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
speedups.skip_bookkeeping()
speedups.run_eager_operations_directly()
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")


# These depend on TensorFlow's graph optimizer, or compare with what a release computed with it.
OPTIMIZED = ("backbones", "export", "layers", "release")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Optimizing a tiny network's graph takes longer than running it."""
    speedups.optimize_graphs(item.nodeid.removeprefix("tests/").startswith(OPTIMIZED))


@pytest.fixture(autouse=True, scope="session")
def short_baselines_and_no_download():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfuda.config.defaults.FROZEN_STEPS", 20)
        patch.setattr("tfuda.config.defaults.DEFAULT_TEACHER", "none")
        yield


@pytest.fixture(autouse=True, scope="module")
def survivors_are_not_collected_again():
    """Traced graphs outlive their tests, and every later collection would walk through them."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, caplog):
    """No test writes in the checkout or in the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", helpers.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.delenv("TF_CONFIG", raising=False)
    caplog.set_level(logging.INFO, "tfuda")
    keras.utils.set_random_seed(0)
    built_in = set(METHODS)
    yield
    for name in METHODS.keys() - built_in:
        del METHODS[name]


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / ".cache", limit=1e9)


@pytest.fixture(scope="session")
def mirrored():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def shared_data():
    if not helpers.SHARED_DATA.is_dir():
        pytest.skip("the research data sets are not in ../shared/data")
    return helpers.SHARED_DATA


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """Two small domains, `source/` and `target/`, and a backbone `tiny.keras`. Read-only."""
    root = tmp_path_factory.mktemp("originals")
    helpers.write_domains(root)
    return root


@pytest.fixture
def workspace(originals, tmp_path):
    """A copy of `originals` in the working folder."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture(scope="session")
def finished_run(originals, tmp_path_factory):
    """The folder of a finished CDAN + TransNorm run that fine-tuned `tiny.keras`. Read-only."""
    import tfuda

    root = tmp_path_factory.mktemp("finished")
    tfuda.train(
        **helpers.TINY_RUN | {"backbone": originals / "tiny.keras", "steps": 60},
        data_dir=originals,
        freeze_backbone=False,
        warm_start=False,
        augment="none",
        cache_dir=root / "cache",
        output_dir=root / "run",
        export_dir=root / "export",
    )
    return root / "run"


@pytest.fixture
def no_report(monkeypatch):
    """Saves the seconds that drawing takes, in tests that are about something else."""
    monkeypatch.setattr("tfuda.report.run_page.write_report", lambda *arguments: None)


@pytest.fixture
def no_export(monkeypatch):
    """Likewise for the SavedModel."""
    helpers.skip_export(monkeypatch)


@pytest.fixture
def tfuda_command(capsys):
    """Runs the command in this process; returns its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = cli.main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.err + captured.out

    return run
