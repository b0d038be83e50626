"""The figures of `metrics.json`. Target labels are used here and nowhere before."""

import importlib.metadata
import platform
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfuda.evaluation import class_balance
from tfuda.evaluation.accuracy import accuracy, per_class_accuracy
from tfuda.evaluation.distance import a_distance, joint_error
from tfuda.evaluation.scorers import all_scores
from tfuda.experiment.domains import Domains, TargetKey
from tfuda.experiment.inference import Outcomes
from tfuda.version import __version__


def score(
    adapted: Outcomes, baseline: Outcomes, domains: Domains, key: TargetKey
) -> dict[str, Any]:
    names = domains.class_names
    shares, baseline_shares = (
        class_balance.class_shares(outcomes.target.classes, len(names))
        for outcomes in (adapted, baseline)
    )
    lacks_classes = class_balance.seems_to_lack_classes(baseline_shares)
    scarce = class_balance.scarce_classes(baseline_shares) if lacks_classes else ()
    return {
        "class_names": names,
        "source_images": len(domains.source),
        "target_images": len(domains.target),
        "scored_images": int(np.sum(key.labels >= 0)),
        "unknown_target_classes": key.unknown_classes,
        **_score_one(adapted, domains, key),
        "baseline": _score_one(baseline, domains, key),
        "predictions_changed": float(np.mean(adapted.target.classes != baseline.target.classes)),
        "collapsed": class_balance.has_collapsed(shares, baseline_shares),
        "seemingly_absent_classes": [names[index] for index in scarce],
    }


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


def _score_one(outcomes: Outcomes, domains: Domains, key: TargetKey) -> dict[str, Any]:
    source, target = outcomes.source, outcomes.target
    shares = class_balance.class_shares(target.classes, len(domains.class_names))
    return {
        **accuracies(outcomes, domains, key),
        "scores": all_scores(outcomes.evidence),
        "lambda": joint_error(
            source.features,
            domains.source_labels[: len(source.features)],
            target.features,
            key.labels[: len(target.features)],
        ),
        "mean_confidence": float(target.confidence.mean()),
        "effective_classes": class_balance.effective_classes(shares),
        "a_distance": a_distance(source.features, target.features),
    }
