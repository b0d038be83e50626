"""Running a trained method over the domains, and assembling the classifier that is kept."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import numpy as np

from tfuda import progress
from tfuda.backbones import Backbone
from tfuda.backbones.inference import compiled
from tfuda.backbones.resize import VIEWS, resize_and_crop_layers
from tfuda.data.store.rows import Reader
from tfuda.errors import InputError
from tfuda.evaluation.scorers import Evidence
from tfuda.experiment.trainer import SCORED_SIZE, Trained, Trainer
from tfuda.surgery.graph import calls
from tfuda.surgery.rewrite import rewrite
from tfuda.types import DomainName

# Images are in the order of their hashes, so the first ones are a random sample.
SAMPLE_SIZE = 600


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A model's view of some images: a class and confidence for each, and more for the first."""

    classes: np.ndarray
    confidence: np.ndarray
    probabilities: np.ndarray
    features: np.ndarray


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """The whole target, and samples of the source under the source's own statistics."""

    source: Outcome
    target: Outcome
    held_out: Outcome | None
    held_out_errors: np.ndarray
    ten_crop: Outcome | None
    neighbours: np.ndarray

    @property
    def evidence(self) -> Evidence:
        return Evidence(
            self.target.probabilities,
            self.target.features,
            self.source.features,
            self.held_out.features if self.held_out else self.source.features[:0],
            self.held_out_errors,
            self.neighbours,
        )


def observe(trained: Trained, trainer: Trainer) -> Outcomes:
    settings, domains = trained.settings, trainer.domains
    functions = {name: _with_features(model) for name, model in trained.classifiers.items()}

    def outcome(domain: DomainName, positions: np.ndarray, views: int = 1) -> Outcome:
        readers = [trainer.inputs(settings, domain, view) for view in range(views)]
        title = f"Classifying the {domain}"
        return classify(functions[domain], readers, positions, settings.inference_batch_size, title)

    seen, unseen = np.split(np.arange(len(domains.source)), [domains.trained_on])
    unseen, everything = unseen[:SAMPLE_SIZE], np.arange(len(domains.target))
    held_out = outcome("source", unseen) if len(unseen) else None
    return Outcomes(
        outcome("source", seen[:SAMPLE_SIZE]),
        outcome("target", everything),
        held_out,
        held_out.classes != domains.source_labels[unseen] if held_out else np.zeros(0),
        outcome("target", everything, VIEWS) if settings.ten_crop else None,
        trainer.neighbours,
    )


def classify(
    run: Callable, views: Sequence[Reader], positions: np.ndarray, batch_size: int, title: str
) -> Outcome:
    """Averages over the views what `run` returns for a batch: features and probabilities."""
    classes, confidence = np.empty(len(positions), "int32"), np.empty(len(positions), "float32")
    first_features, first_probabilities = [], []
    for chunk in progress.chunks(title, len(positions), batch_size):
        outputs = zip(*(run(read(positions[chunk])) for read in views), strict=True)
        features, probabilities = (np.mean(each, axis=0) for each in outputs)
        classes[chunk], confidence[chunk] = probabilities.argmax(1), probabilities.max(1)
        first_features += [features] * (chunk.start < SAMPLE_SIZE)
        first_probabilities += [probabilities] * (chunk.start < SCORED_SIZE)
    if not np.isfinite(confidence).all():
        raise InputError(
            "The trained model's outputs are not finite. Try more --steps, so that the norms' "
            "statistics catch up, or a lower --learning_rate."
        )
    return Outcome(
        classes,
        confidence,
        np.concatenate(first_probabilities)[:SCORED_SIZE],
        np.concatenate(first_features)[:SAMPLE_SIZE],
    )


def final_classifier(trained: Trained, backbone: Backbone) -> keras.Model:
    """RGB pixels of any size to probabilities, in float32 and of stock layers."""
    settings = trained.settings
    classifier = trained.classifiers["target"]
    if settings.precision != "float32":
        classifier = rewrite(classifier, dtype="float32")
    pixels = keras.Input((None, None, 3), name="images")
    inputs = resize_and_crop_layers(pixels, settings.resize_to, settings.image_size)
    if settings.freeze_backbone:
        inputs = backbone.model(inputs)
    model = keras.Model(pixels, classifier(inputs), name="adapted_classifier")
    # Keras would pick XLA on a GPU, which has no antialiased resize.
    model.compile("sgd", jit_compile=False)
    return model


def _with_features(classifier: keras.Model) -> Callable:
    (features,) = next(c.inputs for c in calls(classifier) if c.operation.name == "logits")
    return compiled(keras.Model(classifier.input, [features, classifier.output]))
