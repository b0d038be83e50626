import ast
import subprocess
import sys
import zipfile
from shutil import copytree, ignore_patterns

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfuda
from tests.helpers import ROOT, normal, randomize, run_python

FRESH_PROCESS = """
import contextlib, io, os
import keras, numpy as np, tensorflow as tf
from absl import flags

before = dict(os.environ), set(flags.FLAGS)
with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
    import tfuda
assert (dict(os.environ), set(flags.FLAGS)) == before and not out.getvalue()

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
    run_python("-c", FRESH_PROCESS)

    inference = model(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        training = model(x, training=True)
    expected = [inference, training, tape.gradient(training, x, x)]
    np.testing.assert_allclose(np.load("results.npy"), expected, atol=1e-6)


def imports_of(package):
    for path in (ROOT / "tfuda" / package).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


LEVELS = [
    {"layers"},
    {"losses", "surgery"},
    {"methods", "backbones", "data", "training", "evaluation", "export", "report"},
    {"experiment"},
    {"cli"},
]


@pytest.mark.parametrize("level", range(len(LEVELS) - 1))
def test_imports_point_one_way(level):
    forbidden = tuple(f"tfuda.{name}" for higher in LEVELS[level + 1 :] for name in higher)
    forbidden += ("tensorflow",) if level < 2 else ()
    for package in LEVELS[level]:
        assert [name for name in imports_of(package) if name.startswith(forbidden)] == []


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
