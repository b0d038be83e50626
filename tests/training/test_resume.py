import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tfuda
from tests import helpers
from tests.helpers import TINY_FLAGS, TINY_RUN, finish, finish_all, start_python
from tfuda.training.curves import CurveWriter
from tfuda.training.loop import Loop

pytestmark = pytest.mark.usefixtures("no_report")

RUN = TINY_RUN | {"freeze_backbone": False, "checkpoint_every": 4, "adversary_units": 8}
RUN |= {"warm_start": False}
FLAGS = [
    *TINY_FLAGS,
    "--nofreeze_backbone",
    "--nowarm_start",
    "--checkpoint_every=4",
    "--adversary_units=8",
]
AFTER_A_STEP = "tfuda.training.curves:CurveWriter.add"


def final_state(folder):
    """The model's and the optimizer's variables, and the predictions."""
    with np.load(Path(folder, "checkpoints/step-000000012.npz")) as archive:
        variables = [archive[name] for name in archive if name != "state"]
    return variables, helpers.predictions_by_name(folder)


@pytest.fixture(scope="module")
def uninterrupted(originals, tmp_path_factory):
    root = tmp_path_factory.mktemp("uninterrupted")
    folders = {name: root / name for name in ("output_dir", "export_dir", "cache_dir")}
    tfuda.train(**RUN | {"backbone": originals / "tiny.keras"}, data_dir=originals, **folders)
    return final_state(root / "output_dir")


def start_dying(signal_name, place, call, *flags, **environment):
    script = Path(__file__).with_name("dying_run.py")
    return start_python(script, signal_name, place, call, *FLAGS, *flags, **environment)


@pytest.mark.slow
def test_sigkill_at_several_moments(workspace, uninterrupted, caplog):
    def kill(place, call):
        finish(start_dying("SIGKILL", place, call, "--output_dir=run"), -signal.SIGKILL)

    kill(AFTER_A_STEP, 7)
    # In the middle of writing the checkpoint of step 8.
    kill("numpy.lib.format:write_array", 10)
    assert list(Path("run/checkpoints").glob(".partial-*"))
    kill("tfuda.export.saved_model:write_warmup_requests", 1)
    assert not Path("saved_models/run/1").exists()
    tfuda.train(**RUN, output_dir="run")
    assert "resuming from step 12" in caplog.text
    assert_equal(final_state("run"), uninterrupted)
    assert not list(workspace.rglob(".partial-*"))


def interrupt(monkeypatch, tfuda_command, number, step, *flags):
    add = CurveWriter.add

    def add_and_signal(writer, point):
        add(writer, point)
        if point["step"] == step:
            signal.raise_signal(number)

    with monkeypatch.context() as patch:
        patch.setattr(CurveWriter, "add", add_and_signal)
        status, output = tfuda_command("train", *FLAGS, "--output_dir=run", *flags)
    assert status == 128 + number
    assert f"saved at step {step}" in output


def test_ctrl_c_and_sigterm_save_first(
    workspace, uninterrupted, monkeypatch, tfuda_command, caplog
):
    interrupt(monkeypatch, tfuda_command, signal.SIGINT, 3)
    with pytest.raises(ValueError, match="--seed was 0, is 1"):
        tfuda.train(**RUN, output_dir="run", seed=1)
    interrupt(monkeypatch, tfuda_command, signal.SIGTERM, 9)
    tfuda.train(**RUN, output_dir="run")
    assert "resuming from step 9" in caplog.text
    assert_equal(final_state("run"), uninterrupted)
    with np.load("run/diagnostics.npz") as arrays:
        assert arrays["curve_step"].tolist() == list(range(1, 13))


def test_a_warm_start_resumes_with_its_teachers_guesses(workspace, monkeypatch):
    def stop_at_step_6(loop, step, curves):
        save(loop, step, curves)
        if loop.state and step == 6:
            raise KeyboardInterrupt

    save, warm = Loop._save, RUN | {"warm_start": True, "checkpoint_every": 6}
    tfuda.train(**warm, output_dir="direct")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_save", stop_at_step_6)
        tfuda.train(**warm, output_dir="run")
    tfuda.train(**warm, output_dir="run")
    assert_equal(final_state("run"), final_state("direct"))


@pytest.mark.parametrize("damage", ["cut short", "one flipped bit"])
def test_a_damaged_checkpoint_falls_back(
    workspace, uninterrupted, monkeypatch, tfuda_command, caplog, damage
):
    interrupt(monkeypatch, tfuda_command, signal.SIGINT, 6)
    path = Path("run/checkpoints/step-000000006.npz")
    data = bytearray(path.read_bytes())
    with np.load(path) as archive:
        data[data.index(archive["arr_1"].tobytes())] ^= 1
    path.write_bytes(data[:1000] if damage == "cut short" else data)
    tfuda.train(**RUN, output_dir="run")
    assert "step-000000006.npz is damaged" in caplog.text
    assert "resuming from step 4" in caplog.text
    assert_equal(final_state("run"), uninterrupted)


def test_mirrored_half_precision_resumes_exactly(workspace, monkeypatch, tfuda_command):
    flags = ["--strategy=mirrored", "--precision=mixed_float16"]
    interrupt(monkeypatch, tfuda_command, signal.SIGINT, 5, *flags)
    for folder in ("run", "direct"):
        assert tfuda_command("train", *FLAGS, *flags, f"--output_dir={folder}")[0] == 0
    assert_equal(final_state("run"), final_state("direct"))


@pytest.mark.slow
def test_one_of_two_workers_is_killed_and_both_restart(workspace):
    def start_worker(index, config, fatal_step=-1):
        flag = f"--output_dir=run{index}"
        return start_dying("SIGKILL", AFTER_A_STEP, fatal_step, flag, TF_CONFIG=config)

    def run_cluster():
        return finish_all([start_worker(*each) for each in enumerate(helpers.cluster_configs())])

    chief_output, worker_output = run_cluster()
    assert "Target accuracy" in chief_output
    assert "Target accuracy" not in worker_output
    assert not Path("run1").exists()
    assert os.listdir("saved_models") == ["run0"]
    shutil.move("run0", "direct")

    # The same two shares of each batch, and the same masks, as two replicas in one process.
    tfuda.train(**RUN, strategy="mirrored", output_dir="mirrored")
    for actual, expected in zip(final_state("direct")[0], final_state("mirrored")[0], strict=True):
        assert_allclose(actual, expected, atol=1e-4)

    configs = helpers.cluster_configs()
    chief = start_worker(0, configs[0])
    worker = start_worker(1, configs[1], fatal_step=7)
    try:
        finish(worker, -signal.SIGKILL)
    finally:
        chief.kill()
        chief.communicate()
    assert "resuming from step 4" in run_cluster()[1]
    assert_equal(final_state("run0"), final_state("direct"))
