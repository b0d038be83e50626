"""Self-training: the target's guessed classes are learned as if they were labels."""

import keras
from keras import ops

from tfuda.methods.base import Logs, Method, Outputs


@keras.saving.register_keras_serializable(package="tfuda")
class SelfTraining(Method):
    """Its transfer loss is the cross-entropy on the target's pseudo-labels.

    It trains on `((source_images, target_images), (source_labels, pseudo_labels))`. A run gets
    them from `tfuda.training.pseudo_labels`. The arguments are those of
    `tfuda.methods.base.Method`.
    """

    spreads_predictions = True
    takes_pseudo_labels = True

    def _transfer_loss(self, source: Outputs, target: Outputs) -> Logs:
        return {"transfer_loss": ops.mean(target["cross_entropy"])}
