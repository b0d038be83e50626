"""The figures of `metrics.json`. Target labels are used here and nowhere before."""

import importlib.metadata
import platform
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfuda.evaluation import class_balance, judgement
from tfuda.evaluation.accuracy import accuracy, per_class_accuracy
from tfuda.evaluation.distance import a_distance, joint_error
from tfuda.experiment.domains import Domains, TargetKey
from tfuda.experiment.inference import Outcomes
from tfuda.experiment.selection import Observed, Selection
from tfuda.version import __version__


def score(
    selection: Selection, baseline: Observed, key: TargetKey, spot_check: np.ndarray
) -> dict[str, Any]:
    model, domains = selection.model, baseline.trainer.domains
    names, shares = domains.class_names, baseline.summary.shares
    after, before = model.outcomes.target.classes, baseline.outcomes.target.classes
    lacks_classes = class_balance.seems_to_lack_classes(shares)
    scarce = class_balance.scarce_classes(shares) if lacks_classes else ()
    verdict = judgement.verdict(model.summary, baseline.summary, len(domains.target))
    return {
        "class_names": names,
        "source_images": len(domains.source),
        "target_images": len(domains.target),
        "scored_images": int(np.sum(key.labels >= 0)),
        "unknown_target_classes": key.unknown_classes,
        **_score_one(model, key),
        "baseline": _score_one(baseline, key),
        "selection": describe_selection(selection, key),
        "verdict": None if model is baseline else verdict._asdict(),
        "predictions_changed": float(np.mean(after != before)),
        "collapsed": class_balance.has_collapsed(model.summary.shares, shares),
        "seemingly_absent_classes": [names[index] for index in scarce],
        "spot_check": [
            {"path": key.paths[i], "baseline": names[before[i]], "adapted": names[after[i]]}
            for i in spot_check
        ],
    }


def describe_selection(selection: Selection, key: TargetKey) -> dict[str, Any] | None:
    """The accuracies are added here, after the choice."""
    if not selection.candidates:
        return None
    candidates = [
        each.headline
        | {
            "scores": each.scores,
            "effective_classes": class_balance.effective_classes(each.summary.shares),
            "target_accuracy": accuracy(key.labels, each.outcomes.target.classes),
        }
        for each in selection.candidates
    ]
    chosen = candidates[selection.chosen]["method"]
    return {"chosen": chosen, "reason": selection.reason, "candidates": candidates}


def accuracies(outcomes: Outcomes, domains: Domains, key: TargetKey) -> dict[str, Any]:
    by_class = per_class_accuracy(key.labels, outcomes.target.classes)
    return {
        "target_accuracy": accuracy(key.labels, outcomes.target.classes),
        "per_class_accuracy": {domains.class_names[k]: v for k, v in by_class.items()} or None,
        "mean_class_accuracy": float(np.mean([*by_class.values()])) if by_class else None,
        "ten_crop_accuracy": outcomes.ten_crop and accuracy(key.labels, outcomes.ten_crop.classes),
        "held_out_accuracy": outcomes.held_out and 1 - float(outcomes.held_out_errors.mean()),
    }


def library_versions() -> dict[str, str]:
    return {
        "tfuda": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        **{name: importlib.metadata.version(name) for name in ("numpy", "pillow")},
    }


def _score_one(model: Observed, key: TargetKey) -> dict[str, Any]:
    outcomes, domains = model.outcomes, model.trainer.domains
    source, target = outcomes.source, outcomes.target
    return {
        **accuracies(outcomes, domains, key),
        "scores": model.scores,
        "lambda": joint_error(
            source.features,
            domains.source_labels[: len(source.features)],
            target.features,
            key.labels[: len(target.features)],
        ),
        "mean_confidence": float(target.confidence.mean()),
        "effective_classes": class_balance.effective_classes(model.summary.shares),
        "a_distance": a_distance(source.features, target.features),
    }
