"""Giving the teacher its arrays: features from a foundation model, or from the student itself."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfuda.backbones.foundation import FoundationModel
from tfuda.errors import InputError, some_of
from tfuda.fitting.candidate import Candidate
from tfuda.fitting.foundation_features import image_embeddings, text_embeddings
from tfuda.fitting.inputs import Inputs
from tfuda.fitting.recipe import Plan
from tfuda.fitting.student import batch_norms
from tfuda.fitting.task import Task
from tfuda.teachers import CONSTANTS, Encoding, PseudoLabels, Question, teach
from tfuda.teachers.class_names import prompts_for

# A prototype needs a few images, however many classes there are.
_FEWEST_PER_CLASS = 5


def label_target(
    plan: Plan, inputs: Inputs, foundation: FoundationModel | None, untrained: Sequence[Candidate]
) -> PseudoLabels:
    """Pseudo-labels for the distinct images of the target's sample.

    Args:
        untrained: The user's own model, as it is and under the target's statistics.
    """
    task, split = inputs.task, inputs.task.split
    # A foundation model's features are costly, and the student's are computed anyway.
    source = source_sample(task, CONSTANTS.source_images if foundation else CONSTANTS.target_images)
    target = split.distinct_positions
    if foundation:
        encodings = [foundation_encoding(foundation, inputs, source, target, untrained)]
    elif untrained:
        # The model's outputs say more of the classes that it knows than source prototypes do.
        source = source if task.new_classes or task.unknown_class else source[:0]
        of_source = untrained[0].backbone_outputs(source, "source")[0] if len(source) else None
        encodings = [
            Encoding(features, _of_old_classes(outputs, task), of_source)
            for features, outputs in (each.backbone_outputs(target) for each in untrained)
        ]
    else:
        encodings = _backbone_encodings(plan, inputs, source, target)
    question = Question(
        classes=len(task.class_names),
        source_labels=task.source_labels[source],
        source_numbers=task.source_numbers[source],
        labels=split.of_groups(task.target_labels),
        held_out=split.distinct_held_out,
        unknown_class=task.unknown_class,
        is_even=any(getattr(stage.recipe.config, "even_target", False) for stage in plan.stages),
    )
    return teach(encodings, question)


def check_names_can_teach(model: FoundationModel, task: Task) -> None:
    """For a run that has neither a source nor a model."""
    if not model.has_text:
        raise InputError(
            f"{model.name} cannot read class names. Leave --teacher out, or pass a --source."
        )
    if not prompts_for(task.known_classes, task.descriptions):
        raise InputError(
            f"With no labelled image, the class names must say what the classes look like, and "
            f"these do not: {some_of(task.known_classes)}. Describe them in --class_names."
        )


def check_new_classes_can_be_learned(model: FoundationModel | None, task: Task) -> None:
    if model and model.has_text and prompts_for(task.known_classes, task.descriptions):
        return
    shown = {*task.training_labels, *task.training_target_labels}
    new = list(enumerate(task.known_classes))[len(task.known_classes) - task.new_classes :]
    if lacking := [name for number, name in new if number not in shown]:
        raise InputError(
            f"Nothing shows what the new classes look like: {some_of(lacking)}. Label some of "
            "their images in --target_labels, add them to the --source, or let SigLIP teach them "
            "by class names that have a meaning."
        )


def for_training(pseudo_labels: PseudoLabels, task: Task) -> PseudoLabels:
    """Those of the images that training sees. A near-copy gets its group's, or its own label."""
    split = task.split
    rows = split.rows_of(split.adapted)
    probabilities, weights = pseudo_labels.probabilities[rows], pseudo_labels.weights[rows]
    labels = task.target_labels[split.adapted]
    probabilities[labels >= 0] = labels[labels >= 0, None] == np.arange(probabilities.shape[1])
    return PseudoLabels(probabilities, weights, np.zeros((len(rows), 0), int))


def source_sample(task: Task, count: int) -> np.ndarray:
    """The first images of each class of each source, in equal numbers."""
    labels = task.training_labels
    kinds = task.source_numbers[: len(labels)] * len(task.class_names) + labels
    order = np.argsort(kinds, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    quota = max(count // max(len(set(labels)), 1), _FEWEST_PER_CLASS)
    return np.sort(order[rank < quota])


def foundation_encoding(
    model: FoundationModel,
    inputs: Inputs,
    source: np.ndarray,
    target: np.ndarray,
    untrained: Sequence[Candidate] = (),
) -> Encoding:
    task = inputs.task
    domains = {"source": task.source.where(source), "target": task.target.where(target)}
    features = image_embeddings(model, domains, inputs.cache)
    prompts = prompts_for(task.known_classes, task.descriptions) if model.has_text else None
    outputs = untrained[0].sample.probabilities[task.split.distinct] if untrained else None
    return Encoding(
        features["target"],
        outputs=None if outputs is None else _of_old_classes(outputs, task),
        source=features["source"] if len(source) else None,
        names=model.logit_scale * text_embeddings(model, prompts, inputs.cache)
        if prompts
        else None,
    )


def _of_old_classes(outputs: np.ndarray, task: Task) -> np.ndarray:
    return outputs[:, : len(task.known_classes) - task.new_classes]


def _backbone_encodings(
    plan: Plan, inputs: Inputs, source: np.ndarray, target: np.ndarray
) -> list[Encoding]:
    plain = Encoding(
        inputs.initial_features("target", target), source=inputs.initial_features("source", source)
    )
    recipes = [stage.recipe for stage in plan.stages]
    shifts = [r for r in recipes if r.target_statistics or (r.warm_start and r.layer_norm != "bn")]
    if not (shifts and batch_norms(inputs.backbone.model)):
        return [plain]
    # Under a shift in appearance, the target's own statistics make its features like the source's.
    recipe = dataclasses.replace(shifts[0], target_statistics=True)
    return [plain, dataclasses.replace(plain, target=inputs.reader(recipe, "target")(target))]
