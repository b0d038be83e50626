"""Running a model over images, and what is kept of its outputs."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import numpy as np

from tfuda import progress
from tfuda.backbones.inference import compiled
from tfuda.errors import InputError
from tfuda.surgery.graph import calls
from tfuda.teachers import CONSTANTS
from tfuda.types import Reader

# Images are in the order of their hashes, so the first ones are a random sample.
SAMPLE_SIZE = 600
# Room for a teacher's sample: its first images, and as many with labels.
_WITH_PROBABILITIES = 2 * CONSTANTS.target_images


class NotFiniteError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "The trained model's outputs are not finite. Try more --steps, so that the norms' "
            "statistics catch up, or a lower --learning_rate."
        )


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A class and a confidence for each image; probabilities and features for the first ones."""

    classes: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray


def classify(
    run: Callable,
    views: Sequence[Reader],
    positions: np.ndarray,
    batch_size: int,
    title: str,
    all_probabilities: bool = False,
) -> Outcome:
    """Averages over the views what `run` returns for a batch: features and probabilities."""
    classes, confidence = np.empty(len(positions), "int32"), np.empty(len(positions), "float32")
    first_features, first_probabilities = [], []
    kept = len(positions) if all_probabilities else _WITH_PROBABILITIES
    for chunk in progress.chunks(title, len(positions), batch_size):
        outputs = zip(*(run(read(positions[chunk])) for read in views), strict=True)
        features, probabilities = (np.mean(each, axis=0) for each in outputs)
        classes[chunk], confidence[chunk] = probabilities.argmax(1), probabilities.max(1)
        if chunk.start < SAMPLE_SIZE:
            first_features.append(features)
        if chunk.start < kept:
            first_probabilities.append(probabilities)
    if not np.isfinite(confidence).all():
        raise NotFiniteError
    return Outcome(
        classes,
        confidence,
        np.concatenate(first_probabilities)[:kept],
        np.concatenate(first_features)[:SAMPLE_SIZE],
    )


def with_input_of(layer: str, classifier: keras.Model) -> Callable:
    """A fast function that gives what goes into the named layer, and the probabilities."""
    (features,) = next(c.inputs for c in calls(classifier) if c.operation.name == layer)
    return compiled(keras.Model(classifier.input, [features, classifier.output]))
