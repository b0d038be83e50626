"""Plain supervised training on the source and a few labelled target images."""

import dataclasses

import keras

from tfuda.methods.distillation import Distillation, adam_with_warmup
from tfuda.methods.source_only import SourceOnly


class FineTuning(SourceOnly, name="fine_tuning"):
    """The cross-entropy on `(images, labels)`. A run mixes both domains in each batch."""

    @dataclasses.dataclass(frozen=True)
    class Config(Distillation.Config):
        pass

    learns_target_labels = True

    def default_optimizer(self) -> keras.Optimizer:
        return adam_with_warmup(self.config)
