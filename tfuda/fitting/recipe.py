"""What decides one fit, and which fits a run makes."""

import dataclasses

from tfuda.methods import METHODS
from tfuda.methods.config import MethodConfig
from tfuda.training.augment import Augmentation


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides a fit, beside the task and the backbone. The settings describe the fields.

    Attributes:
        config: The method's parameters, with the head's norm.
        steps: 0 leaves the user's own model untrained.
        target_statistics: Whether the batch norms get the target's statistics before training.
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
    precision: str

    @property
    def is_taught(self) -> bool:
        """Whether training needs the teacher's pseudo-labels."""
        method = METHODS[self.method]
        uses_them = method.learns_pseudo_labels or self.config.teacher_weight or self.warm_start
        is_trained = self.steps and self.method != "source_only" and not self.learns_target_labels
        return bool(is_trained and uses_them and not method.makes_guesses())

    @property
    def learns_target_labels(self) -> bool:
        return METHODS[self.method].learns_target_labels


@dataclasses.dataclass(frozen=True)
class Stage:
    """One fit of a run.

    Attributes:
        name: Also the folder of its checkpoints. It is empty for the run's own method.
        starts_from: The earlier stage whose head it begins with.
        is_candidate: Whether it may be the model that is kept. If not, it only serves later stages.
        is_optional: Whether it runs only if the student still falls short of its teacher.
        is_requested: Whether the user asked for it, so that it is kept unless it proves worse.
    """

    name: str
    recipe: Recipe
    starts_from: str | None = None
    is_candidate: bool = True
    is_optional: bool = False
    is_requested: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run's stages in order. The first candidate is kept unless the evidence favours another.

    Attributes:
        baseline: What the result is compared with. It is trained afterwards if it is no stage.
            There is none without a source or a model.
        teacher: A foundation model's name, or None where the student's own features teach.
        max_minutes: The most that an optional stage may be expected to take.
    """

    stages: tuple[Stage, ...]
    baseline: Recipe | None
    teacher: str | None = None
    max_minutes: float = 0

    @property
    def is_taught(self) -> bool:
        return any(stage.recipe.is_taught for stage in self.stages)
