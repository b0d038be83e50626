"""A run's result in plain words, for the terminal and for the top of the report."""

from pathlib import Path
from typing import Any

from tfuda.errors import some_of
from tfuda.evaluation.calibration import FEWEST_TO_CALIBRATE
from tfuda.report import measured
from tfuda.report.measured import counted
from tfuda.report.selection import advice_lines, choice_lines, model_name

Metrics = dict[str, Any]

_MEASURED = {"likely helped": "helped", "likely hurt": "hurt", "unclear": "no clear change"}
# Confidence that exceeds the measured accuracy by this much gets a warning.
_OVERCONFIDENT = 0.1


def short_name(location: str) -> str:
    """A file's or folder's own name, without the path that led to it on this machine."""
    if len(several := location.splitlines()) > 1:
        return " + ".join(map(short_name, several))
    path = Path(location)
    if not path.is_absolute():
        return location
    return path.parent.name if path.name == "images" else path.name


def kept_baseline(metrics: Metrics) -> bool:
    """The releases did not store it."""
    if "kept_baseline" in metrics:
        return metrics["kept_baseline"]
    if "model" in metrics["settings"]:
        return metrics["method"] == "source_only"
    has_frozen_baseline = not is_frozen(metrics) and metrics["settings"].get("weights") != "none"
    return metrics["method"] == "source_only" and not has_frozen_baseline


def is_compared(metrics: Metrics) -> bool:
    """Whether there is a baseline, and the model that was kept is another."""
    return metrics["baseline"] is not None and not kept_baseline(metrics)


def is_frozen(metrics: Metrics) -> bool:
    """Whether the model that was kept has the backbone's initial weights."""
    if "backbone_is_frozen" in metrics:
        return metrics["backbone_is_frozen"]
    if fine_tuning := metrics.get("fine_tuning"):
        return fine_tuning["kept"] == "frozen"
    return metrics["settings"]["freeze_backbone"]


def result_lines(metrics: Metrics) -> list[str]:
    return [
        *_held_out_lines(metrics),
        *_target_lines(metrics),
        *left_out_lines(metrics),
        *measured.harm_lines(metrics.get("harm")),
        *open_set_lines(metrics),
        *choice_lines(metrics),
        *_verdict_lines(metrics),
        *notes(metrics),
    ]


def notes(metrics: Metrics) -> list[str]:
    """What a reader should know, beside the result."""
    lines = []
    if rival := rejected_line(metrics):
        lines.append(rival)
    if count := metrics.get("labelled_images"):
        lines.append(
            f"The run was given {count:,} target images' labels. No accuracy counts an image whose "
            "label it trained on."
        )
    if count := metrics.get("earlier_labelled_images"):
        lines.append(f"It also learned from {counted(count, 'labelled image')} of earlier runs.")
    if (source := metrics.get("source_accuracy")) and is_compared(metrics):
        lines.append(
            f"On a sample of the source, your model scored {source['before']:.1%}, and the adapted "
            f"one scores {source['after']:.1%}. Exported with --domain=source, it serves those "
            f"images at {source['exported_for_source']:.1%}."
        )
    return [*lines, *advice_lines(metrics), calibration_line(metrics)]


def rejected_line(metrics: Metrics) -> str | None:
    if not (figures := metrics.get("rejected")):
        return None
    images = "held-out images" if metrics["measured"]["held_out"] else "target"
    return (
        f"On the {images}, the best rejected model gets {figures['accuracy']:.1%}: "
        f"{measured.gain_text(figures)}."
    )


def calibration_line(metrics: Metrics) -> str:
    if not (calibration := metrics.get("calibration")):
        if "model" in metrics["settings"] and kept_baseline(metrics):
            return "Confidence is your model's own, and not calibrated; see tfuda evaluate."
        return (
            f"Confidence is not calibrated, which takes {FEWEST_TO_CALIBRATE} held-out images and "
            "a teacher or labels; see tfuda evaluate."
        )
    images = counted(calibration["images"], "held-out image")
    if calibration["against"] == "labels":
        return f"Confidence is calibrated against your labels for {images}."
    return (
        f"Confidence is calibrated against the teacher, on {images}. It is too high where both "
        "make the same mistakes."
    )


def left_out_lines(metrics: Metrics) -> list[str]:
    """Why the accuracy is missing, or which images it does not count."""
    if partial := metrics.get("partial_labels"):
        return [
            f"Only {partial['images']:,} of the target's {counted(metrics['target_images'])} have "
            f"a class, and the model is right on {partial['right']:,} of those. They are no random "
            "sample, so they give no estimate for the whole."
        ]
    # Where no folder names a class, the folders are cameras or days.
    lacking = metrics["unknown_target_classes"] if metrics["scored_images"] else []
    count = metrics.get("images_of_no_class")
    if not lacking or count == 0 or metrics["settings"].get("open_set"):
        return []
    return [
        f"No accuracy counts the {counted(count) if count else 'images'} of classes that the model "
        f"lacks: {some_of(lacking)}."
    ]


def open_set_lines(metrics: Metrics) -> list[str]:
    if (share := metrics.get("unknown_share")) is None:
        return []
    if not share:
        return [
            "No group of target images stands apart from the known classes, so none is unknown."
        ]
    unknown = metrics.get("unknown")
    lines = [f"{share:.1%} of the target is labelled unknown.", *measured.unknown_lines(unknown)]
    if unknown and unknown["baseline_known_accuracy"] is not None:
        lines.append(
            f"The baseline cannot answer 'unknown', which alone gives {100 * unknown['gain']:+.1f} "
            f"points on the whole target. On the known classes, accuracy went from "
            f"{unknown['baseline_known_accuracy']:.1%} to {unknown['known_accuracy']:.1%}."
        )
    return lines


def _baseline_name(metrics: Metrics) -> str:
    return "your model" if "model" in metrics["settings"] else "the source-only baseline"


def _held_out_lines(metrics: Metrics) -> list[str]:
    if not (figures := (metrics.get("measured") or {}).get("held_out")):
        return []
    line = (
        f"Held-out accuracy: {measured.accuracy_text(figures)}, on {measured.sample_text(figures)} "
        "that training never saw."
    )
    if not is_compared(metrics):
        return [line]
    return [
        f"{line} It is {figures['baseline_accuracy']:.1%} for {_baseline_name(metrics)}: a gain of "
        f"{measured.gain_text(figures)}."
    ]


def _target_lines(metrics: Metrics) -> list[str]:
    accuracy, name = metrics["target_accuracy"], model_name(metrics)
    if accuracy is None:
        has_some = metrics.get("partial_labels") or metrics.get("labelled_images")
        lines = [f"The target's accuracy is unknown{'' if has_some else ': it has no labels'}."]
        if is_compared(metrics):
            changed = f"{metrics['predictions_changed']:.1%}"
            lines.append(f"{name} changed {changed} of {_baseline_name(metrics)}'s predictions.")
        return lines
    figures = metrics.get("measured") or {}
    if figures.get("held_out") and figures["held_out"] == figures["all"]:
        return []
    line = f"Target accuracy: {accuracy:.1%} with "
    if is_compared(metrics):
        before = metrics["baseline"]["target_accuracy"]
        line += f"{name}, {before:.1%} for {_baseline_name(metrics)}: "
        line += f"a gain of {100 * (accuracy - before):+.1f} points."
    else:
        line += f"{_baseline_name(metrics) if kept_baseline(metrics) else name}."
    if not kept_baseline(metrics):
        line += " That counts images that it adapted to, so new ones may score less."
    if (ten_crop := metrics.get("ten_crop_accuracy")) is None:
        return [line]
    return [line, f"With ten crops an image: {ten_crop:.1%}."]


def _verdict_lines(metrics: Metrics) -> list[str]:
    if not (verdict := metrics.get("verdict")):
        return []
    advice = ": keep the baseline" if verdict["finding"] == "likely hurt" else ""
    if verdict.get("measured"):
        return [f"Verdict: {_MEASURED[verdict['finding']]}{advice}."]
    return [f"Verdict without target labels: {verdict['finding']}{advice}. {verdict['reason']}"]


def warnings_about(metrics: Metrics) -> list[str]:
    """What the predictions alone give cause to doubt."""
    warnings = []
    total = len(metrics["class_names"])
    if metrics["collapsed"]:
        before = ""
        if is_compared(metrics):
            before = f", against the baseline's {metrics['baseline']['effective_classes']:.1f}"
        warnings.append(
            f"The predictions have collapsed to few classes: in effect "
            f"{metrics['effective_classes']:.1f} of {total}{before}. Unless the target really is "
            "that narrow, try more --steps, a lower --transfer_weight, or another --method."
        )
    accuracy, confidence = metrics["target_accuracy"], metrics["mean_confidence"]
    if metrics.get("target_held_out_accuracy") is not None:
        accuracy, confidence = metrics["target_held_out_accuracy"], metrics["held_out_confidence"]
    if accuracy is not None and confidence > accuracy + _OVERCONFIDENT:
        warnings.append(
            f"The model is overconfident: its mean confidence is {confidence:.0%}, and its "
            f"accuracy {accuracy:.0%}. For a threshold that holds, see tfuda evaluate."
        )
    absent = metrics["seemingly_absent_classes"]
    safe = ("source_only", "fine_tuning", "self_training", "distillation", "safn", "hafn")
    if (
        absent
        and metrics["source_images"]
        and metrics["method"] not in safe
        and metrics["settings"]["method"] != "auto"
    ):
        warnings.append(
            f"The baseline rarely or never predicts {len(absent)} of the {total} classes "
            f"({some_of(absent)}). It may confuse them, or the target may lack them. In that "
            "case this method can push images into them, and --method=auto is safer."
        )
    return warnings
