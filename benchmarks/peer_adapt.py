"""The CDAN of the `adapt` package, with our layers and optimizer but no weight decay."""

from collections.abc import Callable

import keras
import numpy as np
from adapt.feature_based import CDAN
from keras import layers

from benchmarks import workloads
from benchmarks.harness import serve


def head_steps() -> Callable[[], object]:
    source, labels, target = workloads.features()
    epochs = 20
    examples = workloads.HEAD_STEPS // epochs * workloads.HEAD_BATCH
    encoder = [layers.Dense(workloads.BOTTLENECK_UNITS), layers.BatchNormalization(), layers.ReLU()]
    adversary = [
        layer
        for _ in range(2)
        for layer in (layers.Dense(workloads.ADVERSARY_UNITS, "relu"), layers.Dropout(0.5))
    ]
    model = CDAN(
        keras.Sequential(encoder),
        keras.Sequential([layers.Dense(workloads.CLASSES, "softmax")]),
        keras.Sequential([*adversary, layers.Dense(1, "sigmoid")]),
        entropy=True,
        # Or it would switch to the narrower random map.
        max_features=workloads.BOTTLENECK_UNITS * workloads.CLASSES + 1,
        loss="categorical_crossentropy",
        optimizer=keras.optimizers.SGD(0.01, momentum=0.9, nesterov=True),
        random_state=0,
    )
    one_hot = np.eye(workloads.CLASSES, dtype="float32")[labels[:examples]]
    return lambda: model.fit(
        source[:examples],
        one_hot,
        target,
        epochs=epochs,
        batch_size=workloads.HEAD_BATCH,
        verbose=0,
    )


if __name__ == "__main__":
    serve({"head_steps": head_steps})
