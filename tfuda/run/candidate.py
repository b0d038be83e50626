"""What a fit returns: a trained method, and what it makes of the task's images."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfuda.backbones.inference import inference_batch_size
from tfuda.evaluation import class_balance, judgement
from tfuda.evaluation.scorers import Evidence, all_scores
from tfuda.methods import Method
from tfuda.report.summary import model_name
from tfuda.run.classifier import Classifier
from tfuda.run.inputs import Inputs
from tfuda.run.outcomes import SAMPLE_SIZE, Outcome, classify, with_input_of
from tfuda.run.recipe import Recipe
from tfuda.surgery.statistics import adabn
from tfuda.training.checkpoints import Curves
from tfuda.training.resize import VIEWS
from tfuda.types import DomainName

# Enough images to estimate a mean and a variance by.
_ADABN_IMAGES = 10_000


@dataclasses.dataclass
class Candidate:
    """Each outcome is computed when it is first asked for, which only the chief may do."""

    recipe: Recipe
    method: Method
    curves: Curves
    inputs: Inputs

    def classifier(self, resize_to: int) -> Classifier:
        front, names = self.inputs.front(self.recipe, "target"), self.inputs.task.class_names
        return Classifier.assemble(front, self._model("target"), resize_to, names)

    @functools.cached_property
    def target(self) -> Outcome:
        return self._outcome("target", np.arange(len(self.inputs.task.target)))

    @functools.cached_property
    def ten_crop(self) -> Outcome:
        return self._outcome("target", np.arange(len(self.inputs.task.target)), VIEWS)

    @functools.cached_property
    def source(self) -> Outcome:
        """For a sample of the images that it trained on, under the source's statistics."""
        return self._outcome(
            "source", np.arange(len(self.inputs.task.training_labels))[:SAMPLE_SIZE]
        )

    @functools.cached_property
    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The features of the source images that it did not train on, and where it is wrong."""
        task = self.inputs.task
        positions = np.arange(len(task.training_labels), len(task.source))[:SAMPLE_SIZE]
        if not len(positions):
            return np.zeros((0, 0)), np.zeros(0)
        outcome = self._outcome("source", positions)
        return outcome.features, outcome.classes != task.source_labels[positions]

    @functools.cached_property
    def scores(self) -> dict[str, float | None]:
        features, errors = self.held_out
        source = self.source.features if len(errors) else features
        target, neighbours = self.target, self.inputs.neighbours
        return all_scores(
            Evidence(target.probabilities, target.features, source, features, errors, neighbours)
        )

    @property
    def headline(self) -> dict[str, Any]:
        return {"method": self.recipe.method, "norm": self.recipe.norm, "steps": self.recipe.steps}

    @property
    def summary(self) -> judgement.Summary:
        # In a warm start the teacher's guesses are all that self-training follows.
        is_taught = self.recipe.warm_start and self.method.uses_target
        return judgement.Summary(
            model_name(self.headline),
            self.method.spreads_predictions and not (is_taught and self.method.makes_guesses()),
            class_balance.class_shares(self.target.classes, len(self.inputs.task.class_names)),
            self.scores["neighbour_agreement"] or 0.0,
            self.method.follows_neighbours or is_taught,
        )

    @functools.cached_property
    def _model(self) -> Callable[[DomainName], keras.Model]:
        return functools.cache(self._fold)

    @functools.cached_property
    def _function(self) -> Callable[[DomainName], Callable]:
        return functools.cache(lambda domain: with_input_of("logits", self._model(domain)))

    def _fold(self, domain: DomainName) -> keras.Model:
        model = self.method.classifier(domain)
        if self.recipe.norm != "adabn":
            return model
        count = min(self.inputs.count(self.recipe, domain), _ADABN_IMAGES)
        chunks = np.array_split(np.arange(count), max(count // self.recipe.batch_size, 1))
        return adabn(model, map(self.inputs.reader(self.recipe, domain), chunks))

    def _outcome(self, domain: DomainName, positions: np.ndarray, views: int = 1) -> Outcome:
        readers = [self.inputs.reader(self.recipe, domain, view) for view in range(views)]
        size = batch_size_for_inference(self.recipe, self.inputs)
        return classify(
            self._function(domain), readers, positions, size, f"Classifying the {domain}"
        )


def batch_size_for_inference(recipe: Recipe, inputs: Inputs) -> int:
    return 256 if recipe.freeze_backbone else inference_batch_size(inputs.backbone.image_size)
