"""Small data and models, and ways to run other processes."""

import contextlib
import csv
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from huggingface_hub import constants
from keras import layers
from PIL import Image

from tfuda.methods import METHODS

ROOT = Path(__file__).resolve().parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
HF_HOME = constants.HF_HOME

WITH_SOURCE = [name for name, method in METHODS.items() if method.needs_source]
CLASSES = {"bike": (200, 40, 40), "mug": (40, 200, 40), "pen": (40, 40, 200)}
TINY_RUN = {
    "source": "source",
    "target": "target",
    "backbone": "tiny.keras",
    "method": "cdan",
    "steps": 12,
    "batch_size": 8,
    "bottleneck_units": 8,
}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY_RUN.items()]


def noisy_image(colour, seed, size=(20, 24)):
    noise = np.random.default_rng(seed).normal(0, 25, (*size, 3))
    return np.clip(colour + noise, 0, 255).astype("uint8")


def save_image(path, pixels=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = noisy_image(128, list(os.fsencode(path)))
    Image.fromarray(pixels).save(path, **options)
    return path


def write_domains(root):
    """Each class is a colour, and the target is the paler of the two domains."""
    for number, (name, colour) in enumerate(CLASSES.items()):
        for index in range(8):
            source = noisy_image(np.array(colour), [0, number, index])
            target = noisy_image(np.array(colour) * 0.6 + 90, [1, number, index])
            save_image(root / "source" / name / f"{name}_{index}.png", source)
            save_image(root / "target" / name / f"{name}_{index}.jpg", target)
    keras.utils.set_random_seed(0)
    tiny_backbone(16, rescale=True, dropout=0.2).save(root / "tiny.keras")


def tiny_backbone(size=6, rescale=False, dropout=0.0):
    members = [keras.Input((size, size, 3))]
    members += [layers.Rescaling(1 / 128, -1)] if rescale else []
    members += [layers.Conv2D(6, 3), layers.BatchNormalization(name="norm"), layers.ReLU()]
    members += [layers.Dropout(dropout)] if dropout else []
    return keras.Sequential([*members, layers.GlobalAveragePooling2D()], name="tiny")


def randomize(model, seed=0):
    """Moves the norms' weights off the initial values, at which many mistakes would not show."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.6, 1.4, weight.shape))
        elif weight.name in ("beta", "moving_mean", "bias"):
            weight.assign(random.normal(0, 0.2, weight.shape))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def clusters(count, classes=4, width=12, noise=0.4, seed=0):
    """Features and their labels. The classes' means are the same for every seed."""
    labels = np.arange(count) % classes
    return normal(classes, width, seed=9)[labels] + noise * normal(count, width, seed=seed), labels


def paired_batch(count=8, size=6, classes=3, seed=0):
    source = normal(count, size, size, 3, seed=seed)
    target = 1.5 * normal(count, size, size, 3, seed=seed + 1) + 0.5
    return (source, target), np.arange(count, dtype="int32") % classes


def suited_to(model, batches):
    """Adds pseudo-labels to `tfuda.pair`'s batches, if the model takes them."""
    if not model.learns_pseudo_labels:
        return batches
    return batches.map(lambda images, labels: (images, (labels, tf.reverse(labels, [0]))))


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def numerical_gradient(function, point, step=1e-6):
    point = np.asarray(point, "float64")
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        gradient[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return gradient


def softmax(logits):
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def entropy(logits):
    return -np.sum(softmax(logits) * np.log(softmax(logits)), axis=-1)


def skip_export(patch):
    patch.setattr("tfuda.run.publish.add_version", lambda *arguments, **_: "saved_models/1")


def read_table(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def predictions_by_name(run):
    rows = read_table(Path(run) / "predictions.csv")
    return {Path(row["path"]).stem: (row["label"], row["confidence"]) for row in rows}


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def run_python(*arguments, **environment):
    return finish(start_python(*arguments, **environment))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def cluster_configs(count=2):
    """A TF_CONFIG for each of some workers on loopback."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    tasks = [{"type": "worker", "index": index} for index in range(count)]
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]


def finish_all(processes, status=0):
    """Reads all the pipes at once, since workers wait for each other."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda process: finish(process, status), processes))
