"""The figures of `metrics.json`. Target labels are used here and nowhere before."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfuda.evaluation import class_balance, judgement
from tfuda.evaluation.accuracy import accuracy, h_score, per_class_accuracy
from tfuda.evaluation.distance import a_distance, joint_error
from tfuda.evaluation.gain import Gain
from tfuda.evaluation.measurement import deciding_figures, measure, run_figures
from tfuda.evaluation.reliability import covers_all
from tfuda.fitting.calibrate import held_out_labels
from tfuda.fitting.candidate import Candidate
from tfuda.fitting.outcomes import Outcome
from tfuda.fitting.recipe import Plan
from tfuda.fitting.stages import Choice
from tfuda.fitting.task import AnswerKey, Task
from tfuda.run.choice_record import describe_choice, summary_of
from tfuda.teachers.shares import effective_classes
from tfuda.version import __version__


def score(
    choice: Choice, plan: Plan, baseline: Candidate, key: AnswerKey, ten_crop: bool
) -> dict[str, Any]:
    """Where the plan has no baseline, `baseline` is the model itself."""
    model, task = choice.model, baseline.inputs.task
    baseline_outcome = outcome_to_compare(baseline, model, key)
    names, after, before = task.class_names, model.target.classes, baseline_outcome.classes
    has_no_class = key.is_unknown & (key.labels < 0)
    key, partial_labels = labels_for_scoring(model, key)
    figures = run_figures(
        names,
        after,
        None if model is baseline else before,
        key.labels,
        target_groups(task),
        task.split.held_out,
        task.unknown_class,
    )
    adapted, unadapted = summary_of(model, choice, plan), summary_of(baseline, choice, plan)
    verdict = judgement.verdict(adapted, unadapted, len(task.split.distinct))
    has_collapsed = adapted.has_collapsed(unadapted)
    if figures["measured"] and model is not baseline:
        leading = deciding_figures(figures["measured"])
        verdict = judgement.measured_verdict(Gain(leading["gain"], *leading["gain_interval"]))
        has_collapsed &= leading["gain"] <= 0
    is_open = task.target_labels < 0
    scarce = class_balance.seemingly_absent_classes(baseline.shares)
    is_changed = (after != before)[is_open & (before >= 0)]
    kept_baseline = model is baseline and plan.baseline is not None
    runner_up = "baseline" if choice.runner_up is baseline else "rejected"
    return {
        **_score_one(model, model.target, key, ten_crop),
        **figures,
        "baseline": plan.baseline and _score_one(baseline, baseline_outcome, key, ten_crop),
        "kept_baseline": kept_baseline,
        "runner_up": runner_up if choice.runner_up else None,
        "rejected": _rejected(choice, key) if kept_baseline else None,
        "backbone_is_frozen": model.recipe.freeze_backbone,
        "last_layer_is_frozen": not model.method.output_layer.trainable_weights,
        "class_names": names,
        "source_images": len(task.source),
        "target_images": int(np.sum(~task.is_earlier)),
        "held_out_images": int(task.split.held_out.sum()),
        "labelled_images": int(np.sum(~is_open & ~task.is_earlier)),
        "earlier_labelled_images": int(task.is_earlier.sum()),
        "scored_images": int(np.sum(key.labels >= 0)),
        "partial_labels": partial_labels,
        "images_of_no_class": int(has_no_class.sum()),
        "unknown_target_classes": key.unknown_classes,
        **describe_choice(choice, plan, key),
        "source_accuracy": _source_accuracies(model, baseline),
        "verdict": None if model is baseline else verdict._asdict(),
        "predictions_changed": float(is_changed.sum() / max(len(is_changed), 1)),
        "collapsed": bool(has_collapsed),
        "seemingly_absent_classes": [names[k] for k in scarce if k != task.unknown_class],
    }


def outcome_to_compare(baseline: Candidate, model: Candidate, key: AnswerKey) -> Outcome:
    """The baseline's, with a class of -1 beyond the target's sample where no label needs one.

    That saves a whole network's second pass over a large target.
    """
    sample, count = baseline.inputs.task.split.sample, len(key.labels)
    is_needed = np.any(np.delete(key.labels, sample) >= 0)
    if baseline is model or baseline.recipe.freeze_backbone or is_needed:
        return baseline.target
    classes, confidence = np.full(count, -1, "int32"), np.full(count, np.nan, "float32")
    classes[sample], confidence[sample] = baseline.sample.classes, baseline.sample.confidence
    return dataclasses.replace(baseline.sample, classes=classes, confidence=confidence)


def target_groups(task: Task) -> np.ndarray:
    """An id that near-copies share. Beyond the target's sample, only exact copies are known."""
    split = task.split
    _, firsts, inverse = np.unique(task.target.digests, return_index=True, return_inverse=True)
    groups = np.arange(len(task.target))
    groups[split.sample] = split.sample[split.groups]
    return groups[firsts[inverse]]


def labels_for_scoring(model: Candidate, key: AnswerKey) -> tuple[AnswerKey, dict[str, int] | None]:
    """The target's own labels count only if all its images have one: a part is no random sample.

    Returns:
        The key, with the held-out `--target_labels` added, and the counts of any labels dropped.
    """
    given, is_known = held_out_labels(model), key.labels >= 0
    is_expected = (model.inputs.task.target_labels < 0) & (is_known | ~key.is_unknown)
    if covers_all(is_known[is_expected]):
        return dataclasses.replace(key, labels=np.maximum(key.labels, given)), None
    counts = {
        "images": int(is_known.sum()),
        "right": int(np.sum(model.target.classes == key.labels)),
    }
    is_partial = is_known.any() and given.max() < 0
    return dataclasses.replace(key, labels=given), counts if is_partial else None


def _rejected(choice: Choice, key: AnswerKey) -> dict[str, Any] | None:
    """The runner-up against the model that was kept, on the held-out images if there are any."""
    if not choice.runner_up:
        return None
    split = choice.model.inputs.task.split
    labels = np.where(split.held_out | ~split.held_out.any(), key.labels, -1)[split.sample]
    return measure(
        choice.runner_up.sample.classes, choice.model.sample.classes, labels, split.groups
    )


def accuracies(
    model: Candidate, key: AnswerKey, ten_crop: bool, target: Outcome | None = None
) -> dict[str, Any]:
    classes = (target or model.target).classes
    names, (_, errors) = model.inputs.task.class_names, model.held_out_source
    unknown = model.inputs.task.unknown_class
    by_class = per_class_accuracy(key.labels, classes)
    return {
        "target_held_out_accuracy": accuracy(
            np.where(model.inputs.task.split.held_out, key.labels, -1), classes
        ),
        "target_accuracy": accuracy(key.labels, classes),
        "per_class_accuracy": {names[k]: v for k, v in by_class.items()} or None,
        "mean_class_accuracy": float(np.mean([*by_class.values()])) if by_class else None,
        "ten_crop_accuracy": accuracy(key.labels, model.ten_crop.classes) if ten_crop else None,
        "h_score": h_score(key.labels, classes, unknown),
        "unknown_share": None if unknown is None else float(model.shares[unknown]),
        "held_out_accuracy": 1 - float(errors.mean()) if len(errors) else None,
    }


def library_versions() -> dict[str, str]:
    return {
        "tfuda": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        **{name: importlib.metadata.version(name) for name in ("numpy", "pillow")},
    }


def _source_accuracies(model: Candidate, baseline: Candidate) -> dict[str, float | None] | None:
    """What the user's own model scores on a sample of its source, before and after."""
    task = model.inputs.task
    if not (model.inputs.own and task.source):
        return None
    outcomes = {
        "before": baseline.source,
        "after": model.source_as_target,
        "exported_for_source": (model if model.method.needs_source else baseline).source,
    }
    labels = task.source_labels[: len(baseline.source.classes)]
    return {name: accuracy(labels, outcome.classes) for name, outcome in outcomes.items()}


def _score_one(model: Candidate, target: Outcome, key: AnswerKey, ten_crop: bool) -> dict[str, Any]:
    source, held_out = model.source, target.confidence[model.inputs.task.split.held_out]
    return {
        **accuracies(model, key, ten_crop, target),
        "scores": model.scores,
        "lambda": joint_error(
            source.features,
            model.inputs.task.source_labels[: len(source.features)],
            target.features,
            key.labels[: len(target.features)],
        ),
        "mean_confidence": float(np.nanmean(target.confidence)),
        "held_out_confidence": float(np.nanmean(held_out)) if len(held_out) else None,
        "effective_classes": effective_classes(model.shares),
        "a_distance": a_distance(source.features, target.features),
    }
