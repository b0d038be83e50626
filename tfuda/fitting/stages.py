"""The one loop: fit a plan's stages in turn, then select among the candidates."""

import dataclasses
import functools
import logging
import time

import numpy as np

from tfuda.backbones.foundation import FoundationModel
from tfuda.backbones.inference import compiled, inference_batch_size
from tfuda.fitting.candidate import Candidate
from tfuda.fitting.cross_validation import CrossValidated, cross_validate
from tfuda.fitting.fit import FitOptions, fit
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.network import has_statistics_to_adapt
from tfuda.fitting.outcomes import NotFiniteError
from tfuda.fitting.recipe import Plan, Recipe, Stage
from tfuda.fitting.selection import Entry, Evidence, Selection, falls_short_of_teacher, select
from tfuda.fitting.teaching import for_training, label_target
from tfuda.methods import METHODS
from tfuda.teachers import PseudoLabels
from tfuda.training.checkpoints import checkpoint_paths
from tfuda.training.loop import DivergedError

logger = logging.getLogger(__name__)

# A training step's time for an image, over inference's: the backward pass, and unfolded norms.
_TRAINING_COST = 6


@dataclasses.dataclass
class Choice:
    """What a plan's stages have given. Only the chief has the evidence and the selection.

    Attributes:
        fitted: The stages that finished, by name.
        candidates: The stages that were to be compared, including any that diverged.
        kept: The name of the stage whose model is the result.
        pseudo_labels: The teacher's, for the distinct images of the target's sample.
        minutes_needed: What the optional stages were expected to take, if that kept them out.
        cross_validated: By name, for the stages that train on the labels directly.
    """

    fitted: dict[str, Candidate] = dataclasses.field(default_factory=dict)
    candidates: list[Stage] = dataclasses.field(default_factory=list)
    kept: str = ""
    selection: Selection | None = None
    pseudo_labels: PseudoLabels | None = None
    minutes_needed: float | None = None
    cross_validated: dict[str, CrossValidated] = dataclasses.field(default_factory=dict)

    @property
    def model(self) -> Candidate:
        return self.fitted[self.kept]

    @property
    def runner_up(self) -> Candidate | None:
        if self.selection is None or self.selection.runner_up is None:
            return None
        return self.fitted[self.candidates[self.selection.runner_up].name]


def run_stages(
    plan: Plan, inputs: Inputs, options: FitOptions, foundation: FoundationModel | None = None
) -> Choice:
    """A stage that diverges is ruled out, unless it is the first candidate: that ends the run."""
    choice, devices = Choice(), options.devices
    lesson: PseudoLabels | None = None
    runs_optional: bool | None = None
    for stage in plan.stages:
        recipe = stage.recipe
        if recipe.method == "statistics" and not has_statistics_to_adapt(recipe, inputs):
            continue
        if recipe.learns_target_labels and inputs.task.training_target_labels.max() < 0:
            continue
        if stage.is_optional and runs_optional is None:
            wanted = devices.is_chief and _wants_optional_stages(plan, inputs, options, choice)
            runs_optional = bool(devices.from_chief(int(wanted)))
        if stage.is_optional and not runs_optional:
            continue
        if recipe.is_taught:
            lesson = lesson or _lesson(plan, inputs, options, foundation, choice)
            recipe = _with_best_start(recipe, options, choice)
        try:
            head = None if stage.starts_from is None else choice.fitted.get(stage.starts_from)
            choice.fitted[stage.name] = fit(recipe, inputs, options, stage.name, head, lesson)
        except DivergedError as error:
            if not choice.candidates:
                raise
            logger.warning(f"{recipe.method} is ruled out. {error}")
        if stage.is_candidate:
            choice.candidates.append(stage)

    names = [stage.name for stage in choice.candidates]
    for number, stage in enumerate(choice.candidates if len(names) > 1 else ()):
        if stage.recipe.learns_target_labels and stage.name in choice.fitted:
            may_win = functools.partial(_may_win, plan, inputs, choice, number)
            choice.cross_validated[stage.name] = cross_validate(stage, inputs, options, may_win)
    if len(names) > 1 and devices.is_chief:
        choice.selection = _select(plan, inputs, choice)
    choice.kept = names[int(devices.from_chief(choice.selection.chosen if choice.selection else 0))]
    return choice


def baseline_of(choice: Choice, plan: Plan, inputs: Inputs, options: FitOptions) -> Candidate:
    if plan.baseline is None:
        return choice.model
    for candidate in choice.fitted.values():
        if candidate.recipe == plan.baseline:
            return candidate
    return fit(plan.baseline, inputs, options, "baseline")


def _lesson(
    plan: Plan,
    inputs: Inputs,
    options: FitOptions,
    foundation: FoundationModel | None,
    choice: Choice,
) -> PseudoLabels:
    """The chief asks the teacher, and every worker gets the pseudo-labels to train on."""
    task, devices = inputs.task, options.devices
    shape = len(task.split.distinct), len(task.class_names)
    arrays = np.zeros(shape, "float32"), np.zeros(shape[0], "float32")
    if devices.is_chief:
        choice.pseudo_labels = label_target(plan, inputs, foundation, _untrained(choice))
        arrays = choice.pseudo_labels.probabilities, choice.pseudo_labels.weights
        if _abstains(plan, choice):
            logger.warning(
                "In the teacher's features, similar images often differ in class, so training "
                "gets no pseudo-labels. Another --teacher or --target_labels may help."
            )
            arrays = arrays[0], 1.0 * (task.split.of_groups(task.target_labels) >= 0)
    probabilities, weights = (devices.from_chief(array.astype("float32")) for array in arrays)
    return for_training(PseudoLabels(probabilities, weights, np.zeros((shape[0], 0), int)), task)


def _abstains(plan: Plan, choice: Choice) -> bool:
    """An untrusted teacher teaches only where the baseline competes, or where there is none."""
    is_unsure = choice.pseudo_labels is not None and not choice.pseudo_labels.is_trusted
    first = next(stage for stage in plan.stages if stage.is_candidate)
    return is_unsure and plan.baseline not in (None, first.recipe)


def _untrained(choice: Choice) -> list[Candidate]:
    return [candidate for candidate in choice.fitted.values() if not candidate.recipe.steps]


def _with_best_start(recipe: Recipe, options: FitOptions, choice: Choice) -> Recipe:
    """With no source to hold it in place, the user's model starts nearest to its teacher."""
    starts = _untrained(choice)
    if METHODS[recipe.method].needs_source or not starts:
        return recipe
    best = 0
    if choice.pseudo_labels:
        classes = choice.pseudo_labels.classes
        best = int(np.argmax([np.mean(each.distinct_classes == classes) for each in starts]))
    start = starts[int(options.devices.from_chief(best))].recipe
    return dataclasses.replace(recipe, target_statistics=start.target_statistics, norm=start.norm)


def _may_win(plan: Plan, inputs: Inputs, choice: Choice, number: int, answers: np.ndarray) -> bool:
    known = choice.cross_validated | {
        choice.candidates[number].name: CrossValidated(answers, False)
    }
    return (
        _select(plan, inputs, dataclasses.replace(choice, cross_validated=known)).chosen == number
    )


def _select(plan: Plan, inputs: Inputs, choice: Choice) -> Selection:
    def classes_of(stage: Stage) -> np.ndarray | None:
        try:
            return choice.fitted[stage.name].distinct_classes
        except (KeyError, NotFiniteError):
            if stage is choice.candidates[0]:
                raise
            return None

    answers = {name: found.classes for name, found in choice.cross_validated.items()}
    entries = [
        Entry(
            classes_of(stage),
            is_taught=stage.recipe.is_taught and not _abstains(plan, choice),
            is_requested=stage.is_requested,
            cross_validated=answers.get(stage.name),
        )
        for stage in choice.candidates
    ]
    return select(entries, _evidence(plan, inputs, choice))


def _evidence(plan: Plan, inputs: Inputs, choice: Choice) -> Evidence:
    task, split, pseudo_labels = inputs.task, inputs.task.split, choice.pseudo_labels
    return Evidence(
        held_out=split.distinct_held_out,
        labels=task.judging_labels,
        neighbours=pseudo_labels.neighbours if pseudo_labels else inputs.neighbours,
        pseudo_labels=pseudo_labels,
        has_outside_teacher=plan.teacher is not None,
        labels_cover_classes=len({*task.training_target_labels} - {-1}) == len(task.class_names),
    )


def _wants_optional_stages(plan: Plan, inputs: Inputs, options: FitOptions, choice: Choice) -> bool:
    optional = [stage for stage in plan.stages if stage.is_optional]
    # A run that resumes keeps to what it began, whatever the machine's speed is now.
    if any(checkpoint_paths(options.checkpoints / stage.name) for stage in optional):
        return True
    # A candidate that has learned the labels is not yet cross-validated, so it cannot be judged.
    others = [stage for stage in choice.candidates if not stage.recipe.learns_target_labels]
    selection = _select(plan, inputs, dataclasses.replace(choice, candidates=others))
    if not falls_short_of_teacher(selection, _evidence(plan, inputs, choice)):
        return False
    images = sum(
        recipe.steps * recipe.batch_size * (2 if METHODS[recipe.method].needs_source else 1)
        for recipe in (stage.recipe for stage in optional)
        if not recipe.freeze_backbone
    )
    minutes = _TRAINING_COST * images * _inference_seconds(inputs) / 60
    if minutes > plan.max_minutes:
        choice.minutes_needed = minutes
        return False
    logger.info(
        "The head falls short of its teacher on the held-out images, so fine-tuning follows."
    )
    return True


def _inference_seconds(inputs: Inputs) -> float:
    """For one image. The first call includes compiling."""
    function, size = compiled(inputs.backbone.model), inputs.backbone.image_size
    batch, seconds = np.zeros((inference_batch_size(size), size, size, 3), "float32"), []
    for _ in range(4):
        began = time.monotonic()
        np.asarray(function(batch))
        seconds.append(time.monotonic() - began)
    return min(seconds) / len(batch)
