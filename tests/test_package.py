import doctest
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path
from shutil import copytree, ignore_patterns

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfuda
from tests.helpers import ROOT, normal, paired_batch, randomize, run_python, tiny_backbone

FRESH_PROCESS = """
import contextlib, io, os
import keras, numpy as np, tensorflow as tf
from absl import flags

before = dict(os.environ), set(flags.FLAGS)
with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
    import tfuda
assert (dict(os.environ), set(flags.FLAGS)) == before and not out.getvalue()
assert keras.config.image_data_format() == "channels_first"

model, x = keras.saving.load_model("model.keras"), tf.constant(np.load("x.npy"))
inference = model(x)
with tf.GradientTape() as tape:
    tape.watch(x)
    training = model(x, training=True)
np.save("results.npy", [inference, training, tape.gradient(training, x, x)])
"""


@pytest.mark.slow
def test_importing_is_quiet_and_lets_a_fresh_process_load_the_layers():
    inputs = keras.Input((3, 4))
    hidden = tfuda.TransNorm(axis=1, epsilon=0.1, output_scale=0.5)(inputs)
    hidden = tfuda.L2PreservedDropout(0.3, seed=5)(hidden)
    model = randomize(keras.Model(inputs, tfuda.GradientReversal()(hidden, strength=0.7)))
    model.save("model.keras")
    x = tf.constant(normal(6, 3, 4))
    np.save("x.npy", x)
    Path("keras.json").write_text('{"image_data_format": "channels_first"}')
    run_python("-c", FRESH_PROCESS, KERAS_HOME=str(Path.cwd()))

    inference = model(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        training = model(x, training=True)
    expected = [inference, training, tape.gradient(training, x, x)]
    np.testing.assert_allclose(np.load("results.npy"), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", [name for name in tfuda.__all__ if isinstance(getattr(tfuda, name), type)]
)
def test_a_public_class_has_an_example_that_runs(name, finished_run):
    (images, target), labels = paired_batch(16)
    names = {"keras": keras, "np": np, "tfuda": tfuda, "backbone": tiny_backbone()}
    names |= {"source": (images, labels), "target": target, "folder": finished_run}
    example = doctest.DocTestParser().get_doctest(getattr(tfuda, name).__doc__, names, name, "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_no_package_holds_over_a_fifth_of_the_source():
    lines = Counter()
    for path in (ROOT / "tfuda").rglob("*.py"):
        lines[path.relative_to(ROOT).parts[1]] += len(path.read_bytes().splitlines())
    assert [name for name, count in lines.items() if count > lines.total() / 5] == []


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    copytree(
        ROOT, "checkout", ignore=ignore_patterns(".*", "runs", "build", "saved_models", "*.jpg")
    )
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="checkout", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    sources = {
        p.relative_to(ROOT).as_posix() for p in ROOT.glob("tfuda/**/*.*") if p.suffix != ".pyc"
    }
    assert {name for name in packed if "dist-info" not in name} == sources | {"tfuda_launcher.py"}
