"""Self-training: the target's guessed classes are learned as if they were labels."""

import numpy as np

from tfuda.methods.base import Method, Outputs, guess_loss
from tfuda.methods.pseudo_labels import PseudoLabeller
from tfuda.types import Features, Tensor


class SelfTraining(Method, name="self_training"):
    """Its transfer loss is the cross-entropy on guesses made from the pretrained features."""

    spreads_predictions = True
    follows_neighbours = True
    unused_parameters = ("dropout", "teacher_weight")

    def guess_target(self, features: Features) -> np.ndarray:
        return PseudoLabeller().label(features)

    def transfer_loss(self, source: Outputs, target: Outputs) -> Tensor:
        return guess_loss(target)
