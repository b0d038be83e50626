"""What a user can see of tfuda. The fixtures record it, and the tests look at it again."""

import csv
import inspect
import re
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import tfuda

# Where the fixtures were written. Runs store absolute paths, so they hold this one.
ORIGIN = "/tmp/tfuda-fixtures"


def public(name):
    """The object for a name such as `pair` or `experimental.adabn`."""
    module, _, name = name.rpartition(".")
    return getattr(getattr(tfuda, module) if module else tfuda, name)


def parameters(function):
    described = []
    for each in inspect.signature(function).parameters.values():
        default = {} if each.default is each.empty else {"default": each.default}
        described.append({"name": each.name, "kind": each.kind.name} | default)
    return described


def flags_in(help_text):
    """Each flag's choices, or else its type."""
    found = re.findall(r"^  --(?:\[no\])?(\w+)(?:=(\S*[^\s.]))?$", help_text, re.MULTILINE)
    return {name: (values or "BOOL").split("|") for name, values in found}


def predictions(path):
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        "images": [Path(row["path"]).stem for row in rows],
        "labels": [row["label"] for row in rows],
        "confidences": [float(row["confidence"]) for row in rows],
    }


def fill_in_spot_check(table, filled):
    """An image's class is the name of its folder."""
    with open(table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    with open(filled, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"true_class": Path(row["path"]).parent.name} for row in rows)


def pixels(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def serve(saved_model, paths):
    """Each signature's inputs and outputs, and its response to the images."""

    def describe(tensors):
        return {name: [each.dtype.name, each.shape.as_list()] for name, each in tensors.items()}

    requests = {"image_bytes": [path.read_bytes() for path in paths], "images": pixels(paths)}
    loaded, served = tf.saved_model.load(str(saved_model)), {}
    for name in ("serving_default", "serving_pixels"):
        signature = loaded.signatures[name]
        inputs = signature.structured_input_signature[1]
        response = signature(**{key: tf.constant(requests[key]) for key in inputs})
        served[name] = {
            "inputs": describe(inputs),
            "outputs": describe(signature.structured_outputs),
            "probabilities": response["probabilities"].numpy().tolist(),
            "class_ids": response["class_ids"].numpy().tolist(),
            "classes": [each.decode() for each in response["classes"].numpy()],
        }
    return served


def arrays(root):
    """The source's images and labels, and the target's images, as `tfuda.pair` takes them."""
    source, target = (sorted(Path(root, name).glob("*/*.png")) for name in ("source", "target"))
    labels = np.unique([path.parent.name for path in source], return_inverse=True)[1]
    return (pixels(source).astype("float32"), labels), pixels(target).astype("float32")


def fit(model, root, initial_step, steps):
    batches = tfuda.pair(*arrays(root), batch_size=8, initial_step=initial_step)
    history = model.fit(batches, steps_per_epoch=steps, verbose=0).history
    return {name: float(values[-1]) for name, values in history.items()}


def outputs(model, root):
    return np.asarray(model(arrays(root)[1][::9])).tolist()


def plain_backbone():
    members = [keras.Input((4,)), keras.layers.Dense(4), keras.layers.BatchNormalization()]
    return keras.Sequential(members)
