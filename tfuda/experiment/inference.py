"""Running a trained method over the domains, and assembling the classifier that is kept."""

import dataclasses

import keras
import numpy as np

from tfuda import progress
from tfuda.backbones import Backbone
from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.data.resize import resize_and_crop_layers
from tfuda.errors import InputError
from tfuda.experiment.domains import Domains
from tfuda.experiment.trainer import Trained
from tfuda.surgery.rewrite import rewrite
from tfuda.types import DomainName

# Images are in the order of their hashes, so the first ones are a random sample.
SAMPLE_SIZE = 600


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A model's view of a domain: a class and confidence for each image, features for a sample."""

    classes: np.ndarray
    confidence: np.ndarray
    features: np.ndarray


def observe(trained: Trained, domains: Domains) -> dict[DomainName, Outcome]:
    """Covers the whole target, and the source's sample under the source's own statistics."""
    return {
        "source": _outcome(trained, "source", min(len(domains.source), SAMPLE_SIZE)),
        "target": _outcome(trained, "target", len(domains.target)),
    }


def final_classifier(trained: Trained, backbone: Backbone) -> keras.Model:
    """RGB pixels of any size to probabilities, in float32 and of stock layers."""
    settings = trained.settings
    classifier = trained.method.classifier()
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


def _outcome(trained: Trained, domain: DomainName, count: int) -> Outcome:
    classifier = trained.method.classifier(domain)
    outputs = [classifier.get_layer("logits").input, classifier.output]
    run = compiled(keras.Model(classifier.input, outputs))
    settings = trained.settings
    batch_size = 256 if settings.freeze_backbone else inference_batch_size(settings.image_size)
    classes, confidence, sample = np.empty(count, "int32"), np.empty(count, "float32"), []
    for chunk in progress.chunks(f"Classifying the {domain}", count, batch_size):
        positions = np.array(chunk)
        features, probabilities = map(np.asarray, run(trained.inputs[domain](positions)))
        classes[positions], confidence[positions] = probabilities.argmax(1), probabilities.max(1)
        if chunk.start < SAMPLE_SIZE:
            sample.append(features)
    if not np.isfinite(confidence).all():
        raise InputError(
            "The trained model's outputs are not finite. Try more --steps, so that the norms' "
            "statistics catch up, or a lower --learning_rate."
        )
    return Outcome(classes, confidence, np.concatenate(sample)[:SAMPLE_SIZE])
