import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tfuda
from tests import helpers
from tests.helpers import TINY_FLAGS, TINY_RUN
from tests.training.processes import Process, train
from tfuda.training.curves import CurveWriter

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
AFTER_A_STEP = "tfuda.training.curves.CurveWriter.add"


def final_variables(folder):
    """The model's and the optimizer's."""
    with np.load(Path(folder, "checkpoints/step-000000012.npz")) as archive:
        return [archive[name] for name in archive if name != "state"]


def final_state(folder):
    return final_variables(folder), helpers.predictions_by_name(folder)


@pytest.fixture(scope="module")
def uninterrupted(originals, tmp_path_factory):
    root = tmp_path_factory.mktemp("uninterrupted")
    folders = {name: root / name for name in ("output_dir", "export_dir", "cache_dir")}
    with pytest.MonkeyPatch.context() as patch:
        helpers.skip_export(patch)
        patch.setattr("tfuda.report.run_page.write_report", lambda *arguments: None)
        tfuda.train(**RUN | {"backbone": originals / "tiny.keras"}, data_dir=originals, **folders)
    return final_state(root / "output_dir")


@pytest.mark.slow
def test_sigkill_at_several_moments(workspace, uninterrupted, caplog):
    def kill(place, call):
        Process(train, [*FLAGS, "--output_dir=run"], place, call).finish(-signal.SIGKILL)

    kill(AFTER_A_STEP, 7)
    # In the middle of writing the checkpoint of step 8.
    kill("numpy.lib.format.write_array", 10)
    assert list(Path("run/checkpoints").glob(".partial-*"))
    kill("tfuda.export.saved_model.write_warmup_requests", 1)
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
    workspace, uninterrupted, monkeypatch, tfuda_command, caplog, no_export
):
    interrupt(monkeypatch, tfuda_command, signal.SIGINT, 3)
    with pytest.raises(ValueError, match="`seed` was 0, is 1"):
        tfuda.train(**RUN, output_dir="run", seed=1)
    interrupt(monkeypatch, tfuda_command, signal.SIGTERM, 9)
    tfuda.train(**RUN, output_dir="run")
    assert "resuming from step 9" in caplog.text
    assert_equal(final_state("run"), uninterrupted)
    with np.load("run/diagnostics.npz") as arrays:
        assert arrays["curve_step"].tolist() == list(range(1, 13))


def test_a_warm_start_resumes_with_the_same_pseudo_labels(workspace, no_export, caplog):
    warm = RUN | {"warm_start": True, "checkpoint_every": 6}
    tfuda.train(**warm, output_dir="direct")
    shutil.copytree("direct/checkpoints", "run/checkpoints")
    Path("run/checkpoints/step-000000012.npz").unlink()
    tfuda.train(**warm, output_dir="run")
    assert "resuming from step 6 " in caplog.text
    assert_equal(final_state("run"), final_state("direct"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    with np.load(path) as archive:
        data[data.index(archive["arr_1"].tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 1000)])
def test_a_damaged_checkpoint_falls_back(
    workspace, uninterrupted, monkeypatch, tfuda_command, caplog, no_export, damage
):
    interrupt(monkeypatch, tfuda_command, signal.SIGINT, 6)
    damage(Path("run/checkpoints/step-000000006.npz"))
    tfuda.train(**RUN, output_dir="run")
    assert "step-000000006.npz is damaged" in caplog.text
    assert "resuming from step 4" in caplog.text
    assert_equal(final_state("run"), uninterrupted)


def test_mirrored_half_precision_resumes_exactly(workspace, tfuda_command, no_export):
    flags = ["--strategy=mirrored", "--precision=mixed_float16"]
    assert tfuda_command("train", *FLAGS, *flags, "--output_dir=direct")[0] == 0
    shutil.copytree("direct/checkpoints", "run/checkpoints")
    Path("run/checkpoints/step-000000012.npz").unlink()
    status, output = tfuda_command("train", *FLAGS, *flags, "--output_dir=run")
    assert status == 0 and "resuming from step 8" in output
    assert_equal(final_state("run"), final_state("direct"))


@pytest.mark.slow
def test_one_of_two_workers_is_killed_and_both_restart(workspace, no_export):
    def start_cluster(*workers_death):
        first, second = helpers.cluster_configs()
        chief = Process(train, [*FLAGS, "--output_dir=run0"], TF_CONFIG=first)
        return chief, Process(
            train, [*FLAGS, "--output_dir=run1"], *workers_death, TF_CONFIG=second
        )

    # It dies in the baseline's first step, so the method's 12 steps were uninterrupted.
    chief, worker = start_cluster(AFTER_A_STEP, 13)
    try:
        worker.finish(-signal.SIGKILL)
    finally:
        chief.kill()
    direct = final_variables("run0")
    Path("run0/checkpoints/step-000000012.npz").unlink()

    chief_output, worker_output = map(Process.finish, start_cluster())
    assert "resuming from step 8" in worker_output
    assert_equal(final_variables("run0"), direct)
    assert "Target accuracy" in chief_output
    assert "Target accuracy" not in worker_output
    assert not Path("run1").exists()
    assert os.listdir("saved_models") == ["run0"]

    # The same two shares of each batch, and the same masks, as two replicas in one process.
    tfuda.train(**RUN, strategy="mirrored", output_dir="mirrored")
    for actual, expected in zip(direct, final_variables("mirrored"), strict=True):
        assert_allclose(actual, expected, atol=1e-4)
    confidences = [
        [float(confidence) for _, confidence in helpers.predictions_by_name(run).values()]
        for run in ("run0", "mirrored")
    ]
    assert_allclose(*confidences, atol=1e-3)
