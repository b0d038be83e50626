"""What decides one fit, and which fits a run makes."""

import dataclasses
from collections.abc import Mapping

from tfuda.methods.config import MethodConfig
from tfuda.training.augment import Augmentation


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides a fit, beside the task and the backbone. The settings describe the fields.

    Attributes:
        config: The method's parameters, with the head's norm.
        steps: 0 leaves the user's own model untrained.
        target_statistics: For that model, whether the trained part starts with the target's.
        layer_norm: What the backbone's batch norms become while they train.
    """

    method: str
    config: MethodConfig
    norm: str
    layer_norm: str
    freeze_backbone: bool
    target_statistics: bool
    train_from: str | None
    preserve_outputs: bool
    warm_start: bool
    augmentation: Augmentation | None
    steps: int
    batch_size: int
    balance_source: bool
    target_share: float
    precision: str


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run's recipes, by the name of the folder that each keeps its checkpoints in.

    Attributes:
        trials: Fitted first: auto's candidates with the baseline before them, or the one recipe
            that a warm start goes on from. The best is chosen without target labels.
        finals: For each trial's method, what is fitted if that trial is chosen; without trials,
            the run's one recipe. Empty where the chosen trial is the result.
        compares_final: For `--model`, whose trials are not trained: whether they compete with
            the one final recipe, or only teach it.
        by_baseline_shares: As for `judgement.choose`.
    """

    baseline: Recipe
    trials: Mapping[str, Recipe]
    finals: Mapping[str, Recipe]
    compares_final: bool = False
    by_baseline_shares: bool = False
