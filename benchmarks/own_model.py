"""What adapting a finished classifier gains, on images that the adaptation never saw.

Usage: python -m benchmarks.own_model data/digits [MODEL.keras ...]

The digits are mnist_train, mnist_test, usps_train, usps_test and mnist_m_test, as .npz files of
`images` and `labels`. Without a model, two small CNNs are trained on MNIST first.
"""

import sys
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

import tfuda

Digits = tuple[np.ndarray, np.ndarray]

ADAPTED_IMAGES = 2000


def small_cnn(source: Digits, has_norms: bool) -> keras.Model:
    def activation() -> list[keras.Layer]:
        return [*[layers.BatchNormalization(momentum=0.9)] * has_norms, layers.ReLU()]

    keras.utils.set_random_seed(0)
    members = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255)]
    for filters in (16, 32):
        members += [layers.Conv2D(filters, 3), *activation(), layers.MaxPooling2D()]
    members += [layers.Flatten(), layers.Dense(64), *activation(), layers.Dropout(0.3)]
    model = keras.Sequential([*members, layers.Dense(10, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(source[0][..., None], source[1], batch_size=64, epochs=2, verbose=0)
    return model


def accuracy(model: keras.Model, digits: Digits) -> float:
    """As the model's own client would get it."""
    images, labels = digits
    grey = images @ [[0.299], [0.587], [0.114]] if images.ndim == 4 else images[..., None]
    outputs = model(keras.ops.image.resize(grey.astype("float32"), (28, 28), antialias=True))
    return 100 * float(np.mean(np.argmax(outputs, axis=1) == labels))


def on_digits(root: Path, files: list[str]) -> None:
    def load(name: str, part: slice = np.s_[:], shares: Any = 1.0) -> Digits:
        with np.load(root / f"{name}.npz") as archive:
            images, labels = archive["images"], archive["labels"]
        random = np.random.default_rng(0)
        order = random.permutation(len(labels))[part]
        order = order[random.random(len(order)) < np.broadcast_to(shares, 10)[labels[order]]]
        return images[order], labels[order]

    def halves(name: str, shares: Any = 1.0) -> tuple[Digits, Digits]:
        return load(name, np.s_[:5000], shares), load(name, np.s_[5000:], shares)

    source, usps = load("mnist_train", np.s_[:20_000]), (load("usps_train"), load("usps_test"))
    tail, three = np.geomspace(1, 0.02, 10), np.isin(range(10), (3, 5, 8))
    uneven_usps = load("usps_train", shares=tail), load("usps_test", shares=tail)
    tasks: dict[str, tuple[tuple[Digits, Digits], dict[str, Any]]] = {
        "USPS": (usps, {}),
        "USPS, with the source": (usps, {"source": source}),
        "MNIST-M": (halves("mnist_m_test"), {}),
        "USPS, long-tailed": (uneven_usps, {}),
        "MNIST": (halves("mnist_test"), {}),
        "MNIST, long-tailed": (halves("mnist_test", tail), {}),
        "MNIST, 3 classes": (halves("mnist_test", three), {}),
    }
    models = [keras.saving.load_model(file) for file in files]
    print("| target | the model | AdaBN | adapted | seconds |\n|---|---|---|---|---|")
    for model in models or [small_cnn(source, has_norms) for has_norms in (True, False)]:
        has_norms = any(isinstance(layer, layers.BatchNormalization) for layer in model.layers)
        for title, ((seen, unseen), settings) in tasks.items():
            target, start = seen[0][:ADAPTED_IMAGES], time.perf_counter()
            adapted = tfuda.adapt(model, target, resize="antialiased", **settings)
            seconds = time.perf_counter() - start
            adabn = (
                tfuda.adapt(model, target, method="statistics", norm="adabn")
                if has_norms
                else model
            )
            figures = " | ".join(f"{accuracy(m, unseen):.1f}" for m in (model, adabn, adapted))
            print(f"| {title} | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    on_digits(Path(sys.argv[1]), sys.argv[2:])
