"""What a fit returns: a trained method, and what it makes of the task's images."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfuda import progress
from tfuda.backbones.inference import inference_batch_size
from tfuda.evaluation.calibration import with_temperature
from tfuda.evaluation.scorers import Evidence, all_scores
from tfuda.fitting.classifier import Classifier
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.outcomes import SAMPLE_SIZE, NotFiniteError, Outcome, classify, with_input_of
from tfuda.fitting.recipe import Recipe
from tfuda.methods import Method
from tfuda.surgery.statistics import adabn
from tfuda.surgery.temperature import fold_temperature
from tfuda.teachers.shares import class_shares
from tfuda.training.checkpoints import Curves
from tfuda.training.resize import VIEWS
from tfuda.types import DomainName

# Enough images to estimate a mean and a variance by.
_ADABN_IMAGES = 10_000


@dataclasses.dataclass
class Candidate:
    """Each outcome is computed when it is first asked for, which only the chief may do.

    Attributes:
        temperature: Divides the logits of the target's classifier, and so of `target`.
    """

    recipe: Recipe
    method: Method
    curves: Curves
    inputs: Inputs
    temperature: float = 1.0

    def classifier(self, resize_to: int, domain: DomainName = "target") -> Classifier:
        # A model that was adapted without the source knows less of it than the original does.
        is_adapted = self.recipe.steps > 0 if self.method.needs_source else domain == "target"
        return self.inputs.student.classifier(
            self.inputs.front(self.recipe, domain),
            functools.partial(self._served_model, domain),
            is_adapted,
            resize_to,
            self.inputs.task,
        )

    @functools.cached_property
    def sample(self) -> Outcome:
        """For the target's sample, which is all that comparing candidates needs. Uncalibrated."""
        return self._outcome("target", self.inputs.task.split.sample)

    @property
    def served_sample(self) -> Outcome:
        if self.temperature == 1:
            return self.sample
        probabilities = with_temperature(self.sample.probabilities, self.temperature)
        return dataclasses.replace(
            self.sample, probabilities=probabilities, confidence=probabilities.max(axis=1)
        )

    def try_temperature(self, temperature: float) -> bool:
        """Takes it, unless the model ends in layers that do not pass a scale on to the logits."""
        images = self.inputs.reader(self.recipe, "target")(self.inputs.task.split.sample[:4])
        # Against the same small batch, since a batch's size changes the rounding.
        before = np.asarray(self._model("target")(images))
        after = fold_temperature(self._model("target"), temperature)(images)
        if is_taken := np.allclose(after, with_temperature(before, temperature), atol=0.02):
            self.temperature = temperature
            vars(self).pop("target", None)
        return bool(is_taken)

    @property
    def distinct_classes(self) -> np.ndarray:
        return self.sample.classes[self.inputs.task.split.distinct]

    def classes_of(self, positions: np.ndarray) -> np.ndarray:
        return self._outcome("target", positions).classes

    def backbone_outputs(
        self, positions: np.ndarray, domain: DomainName = "target"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features in front of the head, and the probabilities, for some images."""
        function = with_input_of("bottleneck", self._model(domain))
        read = self.inputs.reader(self.recipe, domain)
        size = batch_size_for_inference(self.recipe, self.inputs)
        chunks = progress.chunks(f"The teacher reads the {domain}", len(positions), size)
        outputs = zip(*(function(read(positions[chunk])) for chunk in chunks), strict=True)
        features, probabilities = map(np.concatenate, outputs)
        if not np.isfinite(probabilities).all():
            raise NotFiniteError
        return features, probabilities

    @functools.cached_property
    def target(self) -> Outcome:
        task = self.inputs.task
        if len(task.split.sample) == len(task.target):
            return self.served_sample
        return self._outcome("target", np.arange(len(task.target)), is_served=True)

    @functools.cached_property
    def ten_crop(self) -> Outcome:
        return self._outcome("target", np.arange(len(self.inputs.task.target)), VIEWS)

    @functools.cached_property
    def source(self) -> Outcome:
        """For a sample of the images that it trained on, under the source's statistics."""
        if not self.inputs.task.source:
            return Outcome(*(array[:0] for array in vars(self.sample).values()))
        return self._outcome("source", self._source_sample)

    @functools.cached_property
    def source_as_target(self) -> Outcome:
        """For that sample, under the statistics of the model that is shipped."""
        return self._outcome("source", self._source_sample, statistics="target")

    @property
    def _source_sample(self) -> np.ndarray:
        return np.arange(len(self.inputs.task.training_labels))[:SAMPLE_SIZE]

    @functools.cached_property
    def held_out_source(self) -> tuple[np.ndarray, np.ndarray]:
        """The features of the source images that it did not train on, and where it is wrong."""
        task = self.inputs.task
        positions = np.arange(len(task.training_labels), len(task.source))[:SAMPLE_SIZE]
        if not len(positions):
            return np.zeros((0, 0)), np.zeros(0)
        outcome = self._outcome("source", positions)
        return outcome.features, outcome.classes != task.source_labels[positions]

    @functools.cached_property
    def scores(self) -> dict[str, float | None]:
        features, errors = self.held_out_source
        source = self.source.features if len(errors) else features
        probabilities = self.sample.probabilities[self.inputs.task.split.distinct]
        target, neighbours = self.sample.features, self.inputs.neighbours
        return all_scores(Evidence(probabilities, target, source, features, errors, neighbours))

    @property
    def headline(self) -> dict[str, Any]:
        norm = self.recipe.norm if self.inputs.student.has_batch_norm else None
        return {"method": self.recipe.method, "norm": norm, "steps": self.recipe.steps}

    @property
    def shares(self) -> np.ndarray:
        """Of the sample's distinct images, by predicted class."""
        return class_shares(self.distinct_classes, len(self.inputs.task.class_names))

    @functools.cached_property
    def _model(self) -> Callable[[DomainName], keras.Model]:
        return functools.cache(self._fold)

    @functools.cached_property
    def _function(self) -> Callable[[DomainName], Callable]:
        return functools.cache(lambda domain: with_input_of("logits", self._model(domain)))

    def _served_model(self, domain: DomainName) -> keras.Model:
        """The temperature was fitted to the target, so the source's model has none."""
        if domain == "source" or self.temperature == 1:
            return self._model(domain)
        return fold_temperature(self._model(domain), self.temperature)

    def _fold(self, domain: DomainName) -> keras.Model:
        model = self.method.classifier(domain)
        if self.recipe.norm != "adabn" or not self.method.needs_source:
            return model
        positions = self.inputs.positions(domain)[:_ADABN_IMAGES]
        chunks = np.array_split(positions, max(len(positions) // self.recipe.batch_size, 1))
        return adabn(model, map(self.inputs.reader(self.recipe, domain), chunks))

    def _outcome(
        self,
        domain: DomainName,
        positions: np.ndarray,
        views: int = 1,
        statistics: DomainName | None = None,
        is_served: bool = False,
    ) -> Outcome:
        readers = [self.inputs.reader(self.recipe, domain, view) for view in range(views)]
        size = batch_size_for_inference(self.recipe, self.inputs)
        function = self._function(statistics or domain)
        if is_served and self.temperature != 1:
            function = with_input_of("logits", self._served_model(domain))
        return classify(function, readers, positions, size, f"Classifying the {domain}")


def batch_size_for_inference(recipe: Recipe, inputs: Inputs) -> int:
    return 256 if recipe.freeze_backbone else inference_batch_size(inputs.backbone.image_size)
