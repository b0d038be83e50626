"""A warm start's guesses for the target: first the frozen model's, then the network's own."""

import keras
import numpy as np

from tfuda import progress
from tfuda.backbones.inference import compiled
from tfuda.methods import Method
from tfuda.methods.neighbours import agreement, nearest_neighbours
from tfuda.methods.pseudo_labels import PseudoLabeller, equal_parts
from tfuda.run.candidate import batch_size_for_inference
from tfuda.run.inputs import Inputs
from tfuda.run.recipe import Recipe
from tfuda.surgery.graph import calls
from tfuda.training.devices import Devices

# The network is asked to take over as the teacher between this many equal parts of a fit.
ROUNDS = 3
# A model teaches only if its neighbour agreement is over halfway from chance to perfect.
_TRUSTED_FROM = 0.5
# A guess is learned where the image and its neighbours give it more than all other classes.
_MAJORITY = 0.5


class Teacher:
    """Holds the guesses of the model that has agreed best with the target's neighbourhoods.

    Attributes:
        likely_classes: A class for every target image.
        guesses: Those of them that are to be learned, and -1 for the others.
    """

    def __init__(self, inputs: Inputs, count: int, devices: Devices) -> None:
        self._inputs, self._devices = inputs, devices
        # Variables, so that checkpoints hold them.
        self.likely_classes, self.guesses, self._agreement = self.state = [
            keras.Variable(np.full(shape, -1, dtype), dtype=dtype, trainable=False)
            for shape, dtype in ((count, "int32"), (count, "int32"), ((), "float32"))
        ]

    def ask(self, method: Method, recipe: Recipe) -> None:
        """Takes `method`'s predictions, spread over the images that its backbone finds alike."""
        values = [variable.numpy() for variable in self.state]
        if self._devices.is_chief and (answers := self._answers(method, recipe))[-1] > values[-1]:
            values = answers
        for variable, value in zip(self.state, values, strict=True):
            variable.assign(self._devices.from_chief(np.asarray(value, variable.dtype)))

    def _answers(self, method: Method, recipe: Recipe) -> list[np.ndarray]:
        classifier = method.classifier()
        (features,) = next(c.inputs for c in calls(classifier) if c.operation.name == "bottleneck")
        function = compiled(keras.Model(classifier.input, [features, classifier.output]))
        read = self._inputs.reader(recipe, "target")
        size = batch_size_for_inference(recipe, self._inputs)
        (count,) = self.guesses.shape
        classes, is_sure, score = np.zeros(count, "int32"), np.zeros(count, bool), 0.0
        for part in equal_parts(count):
            chunks = progress.chunks("Classifying the target", len(part), size)
            outputs = zip(*(function(read(part[chunk])) for chunk in chunks), strict=True)
            features, probabilities = map(np.concatenate, outputs)
            # A network that has diverged changes nothing here; the training loop reports it.
            if not (np.isfinite(features).all() and np.isfinite(probabilities).all()):
                return [classes, classes, np.array(-1.0)]
            smoothed = PseudoLabeller().smoothed(probabilities, features)
            classes[part], is_sure[part] = smoothed.argmax(axis=1), smoothed.max(axis=1) > _MAJORITY
            own = agreement(probabilities.argmax(axis=1), nearest_neighbours(features))
            score += max(own, 0) * len(part) / count
        guesses = np.where(is_sure & (score > _TRUSTED_FROM), classes, -1)
        return [classes, guesses, np.array(score)]
