"""The teacher and the candidates, for `metrics.json`. Accuracies are added after the choice."""

from typing import Any

import numpy as np

from tfuda.evaluation.accuracy import accuracy
from tfuda.evaluation.judgement import Summary
from tfuda.evaluation.reliability import estimate_accuracy
from tfuda.fitting.candidate import Candidate
from tfuda.fitting.recipe import Plan
from tfuda.fitting.stages import Choice
from tfuda.fitting.task import AnswerKey, Task
from tfuda.methods import METHODS
from tfuda.report.selection import model_name, reason_for
from tfuda.teachers import PseudoLabels
from tfuda.teachers.shares import effective_classes


def describe_choice(choice: Choice, plan: Plan, key: AnswerKey) -> dict[str, Any]:
    described = {"teacher": _teacher(choice, plan, key), "selection": None, "fine_tuning": None}
    if not (selection := choice.selection):
        return described
    task = choice.model.inputs.task
    rows = [_candidate(choice, number, key) for number in range(len(choice.candidates))]
    record = {
        "chosen": choice.model.recipe.method,
        "ground": selection.ground,
        "measure": selection.measure,
        "held_out_images": int(task.split.distinct_held_out.sum()),
        "labelled_images": int(np.sum(task.judging_labels >= 0)),
        "minutes_to_fine_tune": choice.minutes_needed,
        "candidates": rows,
    }
    described["selection"] = record | {"reason": reason_for(record)}
    frozen = [row for row in rows[:-1] if not row["is_fine_tuned"] and row["score"] is not None]
    if frozen and rows[-1]["is_fine_tuned"] and not choice.model.inputs.own:
        described["fine_tuning"] = {
            "kept": "fine_tuned" if rows[-1]["is_chosen"] else "frozen",
            "reason": reason_for(record),
            "frozen": next((row for row in frozen if row["is_chosen"]), frozen[-1]),
            "fine_tuned": None if rows[-1]["score"] is None else rows[-1],
        }
    return described


def summary_of(model: Candidate, choice: Choice, plan: Plan) -> Summary:
    split, teacher = model.inputs.task.split, choice.pseudo_labels
    held_out, with_teacher = split.distinct_held_out, None
    if plan.teacher and teacher and teacher.is_sure and held_out.any():
        with_teacher = float(np.mean((model.distinct_classes == teacher.classes)[held_out]))
    return Summary(
        model_name(model.headline),
        METHODS[model.recipe.method].spreads_predictions,
        model.shares,
        model.scores["neighbour_agreement"] or 0.0,
        model.recipe.is_taught,
        with_teacher,
    )


def _teacher(choice: Choice, plan: Plan, key: AnswerKey) -> dict[str, Any] | None:
    if not (pseudo_labels := choice.pseudo_labels):
        return None
    task = choice.model.inputs.task
    classes = pseudo_labels.classes[task.split.rows_of(task.split.sample)]
    return {
        "name": plan.teacher,
        "is_sure": pseudo_labels.is_sure,
        "generalization_gap": _generalization_gap(choice.model, pseudo_labels),
        **_accuracies(classes, task, key),
    }


def _generalization_gap(model: Candidate, teacher: PseudoLabels) -> dict[str, float] | None:
    """The model's agreement with its teacher, if that is clearly lower on the held-out images."""
    split, agrees = model.inputs.task.split, model.distinct_classes == teacher.classes
    held_out = split.distinct_held_out
    if not (model.recipe.is_taught and teacher.is_sure and held_out.any()):
        return None
    unseen, seen = estimate_accuracy(agrees[held_out]), estimate_accuracy(agrees[~held_out])
    return {"adapted": seen.value, "held_out": unseen.value} if unseen.high < seen.low else None


def _candidate(choice: Choice, number: int, key: AnswerKey) -> dict[str, Any]:
    stage, selection = choice.candidates[number], choice.selection
    assert selection
    recipe, inputs = stage.recipe, choice.model.inputs
    is_judged = (
        stage.name not in choice.cross_validated or choice.cross_validated[stage.name].is_complete
    )
    row: dict[str, Any] = {
        "method": recipe.method,
        "norm": recipe.norm if inputs.student.has_batch_norm else None,
        "steps": recipe.steps,
        "is_fine_tuned": bool(recipe.steps and inputs.is_pretrained and not recipe.freeze_backbone),
        "is_chosen": number == selection.chosen,
        "is_runner_up": number == selection.runner_up,
        "ruled_out": selection.ruled_out.get(number),
        "score": selection.scores[number],
        "labels_right": selection.labels_right[number] if is_judged else None,
    }
    if row["score"] is None:
        missing = ("effective_classes", "target_accuracy", "target_held_out_accuracy")
        return row | {"scores": {}} | dict.fromkeys(missing)
    candidate = choice.fitted[stage.name]
    row |= {"scores": candidate.scores, "effective_classes": effective_classes(candidate.shares)}
    return row | _accuracies(candidate.sample.classes, inputs.task, key)


def _accuracies(classes: np.ndarray, task: Task, key: AnswerKey) -> dict[str, float | None]:
    """Of predictions for the target's sample."""
    labels, held_out = key.labels[task.split.sample], task.split.held_out[task.split.sample]
    return {
        "target_accuracy": accuracy(labels, classes),
        "target_held_out_accuracy": accuracy(np.where(held_out, labels, -1), classes),
    }
