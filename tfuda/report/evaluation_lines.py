"""What `tfuda evaluate` found, in plain words."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfuda.errors import some_of
from tfuda.evaluation.calibration import FEWEST_TO_CALIBRATE
from tfuda.evaluation.measurement import Figures
from tfuda.evaluation.reliability import fewest_labels_for
from tfuda.report import measured
from tfuda.report.measured import counted

_MOST_FAILURES = 5
_DIFFERENCES = {
    "appearance": "colour, contrast or sharpness",
    "features": "the backbone's features",
}
_LABEL_PROBLEMS = {
    "partly_sorted": "only some of the images have a class, and those are no random sample",
    "chosen_by_the_run": "a run's spot check and its to_label.csv are no random sample",
    "unlike_the_rest": (
        "the labelled images differ from the rest in class or confidence, so they are no random "
        "sample"
    ),
}


def names_apart(run: Path, against: Path | None) -> tuple[str, str | None]:
    """The folders' names, with as much of their paths as tells them apart."""
    if against is None or run.name != against.name or run == against or run.drive != against.drive:
        return run.name, against.name if against else None
    common = os.path.commonpath([run.parent, against.parent])
    return os.path.relpath(run, common), os.path.relpath(against, common)


def evaluation_lines(figures: Figures) -> list[str]:
    return [
        *familiar_lines(figures),
        *_accuracy_lines(figures),
        *_comparison_lines(figures),
        *measured.unknown_lines(figures["unknown"]),
        *harm_lines(figures),
        *_confidence_lines(figures),
        _drift_line(figures["drift"]),
        *gate_lines(figures),
    ]


def gate_lines(figures: Figures) -> list[str]:
    if not (gate := figures["gate"]):
        return []
    if gate["passed"]:
        return ["Gate: passed. The model is fit to ship."]
    failed = [_failure(check) for check in gate["checks"] if not check["passed"]]
    rest = [f"{counted(len(failed) - _MOST_FAILURES, 'other check')} failed too."]
    shown = failed[:_MOST_FAILURES] + (rest if failed[_MOST_FAILURES:] else [])
    return ["Gate: failed. Do not ship the model.", *shown]


def _failure(check: Figures) -> str:
    def amount(share: float) -> str:
        return f"{100 * share:+.1f} points" if check["figure"] == "gain" else f"{share:.1%}"

    of_class = f" of '{check['class']}'" if check["class"] is not None else ""
    subject, floor = f"The {check['figure']}{of_class}", amount(check["floor"])
    needed = check["labels_needed"]
    if check["estimate"] is None:
        remedy = f" A floor of {floor} takes at least {needed:,}." if needed else ""
        return f"{subject} is unknown without random labels for new images.{remedy}"
    found = f"{subject} is {amount(check['estimate'])}"
    if not needed:
        return f"{found}, and must be above {floor}."
    return (
        f"{found}, but may be as low as {amount(check['lower_bound'])}, and must be above {floor}. "
        f"If more labels fall like these, {needed:,} distinct images{of_class} would show that."
    )


def familiar_lines(figures: Figures) -> Iterator[str]:
    """Which of the images are not new to the model."""
    counts, model = figures["images"], "a run" if figures["against"] else "the model"
    if counts["source"]:
        yield (
            f"Left out {counted(counts['source'])} of the source: {model} trained on them, so they "
            "say nothing about new images."
        )
    if counts["labelled"]:
        yield f"Left out {counted(counts['labelled'], 'labelled image')} that training was given."
    if counts["adapted"]:
        yield (
            f"Of these images, {model} adapted to {counts['adapted']:,}. Those say nothing about "
            "new images."
        )
    if counts["new"] and not figures["roles_are_known"]:
        yield (
            "A run of an earlier release did not record its images, so copies of them count as new."
        )


def label_problem_line(figures: Figures) -> str:
    return (
        f"The model is right on {figures['right']:,} of the {counted(figures['labels'], 'label')}. "
        f"That is no estimate for all the images: {_LABEL_PROBLEMS[figures['label_problem']]}."
    )


def harm_lines(figures: Figures) -> list[str]:
    return measured.harm_lines(figures["harm"], f"Worse than {figures['against']}")


def comparison_text(figures: Figures, part: Figures) -> str:
    run, against = figures["run"], figures["against"]
    conclusion = {
        "good": f"{run} is better.",
        "bad": f"{against} is better.",
        "open": "That may be chance: it does not show which is better.",
    }[measured.tone_of(part)]
    return (
        f"{run} gets {part['accuracy']:.1%} and {against} {part['baseline_accuracy']:.1%}. Only "
        f"{run} is right on {part['wins']:,}, and only {against} on {part['losses']:,}: "
        f"{measured.gain_text(part)}. {conclusion}"
    )


def _accuracy_lines(figures: Figures) -> Iterator[str]:
    if figures["label_problem"]:
        yield f"{label_problem_line(figures)} --draw=FILE lists one."
    elif not figures["labels"] and figures["images"]["new"] + figures["images"]["adapted"]:
        yield "Without labels the accuracy is unknown. --draw=FILE lists images to label."
    for part, title in (("new", "Accuracy"), ("adapted", "On the images that were adapted to")):
        if found := figures[part]:
            sample = measured.sample_text(found, "label")
            yield f"{title}: {measured.accuracy_text(found)}, from {sample}."
    if folders := figures["folders_of_no_class"]:
        yield f"The images in {some_of(folders)} count as being of none of the model's classes."


def _comparison_lines(figures: Figures) -> Iterator[str]:
    if not figures["against"]:
        return
    yield (
        f"{figures['run']} and {figures['against']} disagree on {figures['disagreement']:.1%} of "
        "the images."
    )
    for part, where in (("new", "new images"), ("adapted", "the images that were adapted to")):
        if figures[part]:
            yield f"On {where}, {comparison_text(figures, figures[part])}"


def _confidence_lines(figures: Figures) -> Iterator[str]:
    if found := figures["threshold"]:
        wanted = f"a precision of {100 * found['precision']:g}%"
        if found["confidence"] is None:
            yield (
                f"These labels show {wanted} at no confidence up to 0.99. That takes at least "
                f"{fewest_labels_for(found['precision']):,} right answers among the surest: label "
                "more, or lower --wanted_precision."
            )
        else:
            yield (
                f"For {wanted}, accept a served confidence of {found['confidence']:.2f} or more. "
                f"{found['share_below']:.1%} of the images then go to a person."
            )
    if found := figures["confidence"]:
        yield (
            f"Mean confidence is {found['served']:.1%} as served, and {found['calibrated']:.1%} "
            "when calibrated by the labels, as --output writes it."
        )
    elif not figures["calibration"]:
        yield (
            f"Confidence is not calibrated, which takes labels for {FEWEST_TO_CALIBRATE} new "
            "images. It may be far above the accuracy."
        )


def _drift_line(drift: Figures) -> str:
    if "untested" in drift:
        return f"Drift is not tested: {drift['untested']}"
    if not drift["differences"]:
        return "No drift: the images look like those that the run adapted to."
    found = " and in ".join(_DIFFERENCES[name] for name in drift["differences"])
    return (
        f"Drift: the images differ from those that the run adapted to, in {found}. That need not "
        "cost accuracy, which only labels can show."
    )
