"""The page of `tfuda evaluate --report`."""

import datetime
from pathlib import Path
from typing import NamedTuple

from tfuda.evaluation.measurement import Figures
from tfuda.report import evaluation_lines as lines
from tfuda.report import measured
from tfuda.report.album import Album
from tfuda.report.commands import ANSWERS
from tfuda.report.decision import Decision, Step
from tfuda.report.measured import Tone
from tfuda.report.mistakes import Predictions
from tfuda.report.page import write_page
from tfuda.report.sheets import labelling
from tfuda.shell import command

# What every such page has near its top, so that a later one may replace it.
MARK = b'<meta name="generator" content="tfuda evaluate">'


class Places(NamedTuple):
    """What the page's commands name."""

    run: Path
    against: Path | None
    images: str
    data_dir: str | None


def write_evaluation(
    path: Path,
    figures: Figures,
    places: Places,
    p: Predictions,
    class_names: list[str],
    album: Album,
    earlier: Album,
) -> None:
    """`earlier` is the run's own album."""
    measure = command("evaluate", **places._asdict(), labels=ANSWERS["sample"])
    sheet = ("sample", len(album.sheets["sample"])) if album.sheets.get("sample") else None
    write_page(
        path,
        "evaluation.html",
        p,
        album,
        labelling(album, class_names[: p.unknown_class], lambda purpose: measure),
        name=figures["run"],
        date=datetime.date.today(),
        found=figures,
        images=places.images,
        lines=lines.evaluation_lines(figures),
        decision=_decide(figures, places, Step("Measure the accuracy", measure, sheet)),
        then=earlier.samples(),
        now=album.samples(),
    )


def _decide(figures: Figures, places: Places, measure: Step) -> Decision:
    has_drifted, steps = bool(figures["drift"].get("differences")), []
    part = figures["new"] or figures["adapted"]
    tone, headline, certainty = _measured(figures, part) if part else _unmeasured(figures)
    if not part and measure.sheet:
        steps.append(measure)
    if not figures["images"]["new"]:
        steps.append(Step("For a figure that holds in use, evaluate images that it never saw."))
    if figures["gate"] and not figures["gate"]["passed"]:
        tone, headline = "bad", f"Do not ship it: the gate failed. {headline}"
        steps += [Step("Keep the model that is in use."), *map(Step, lines.gate_lines(figures)[1:])]
    elif figures["gate"]:
        tone, headline = "good", f"Fit to ship: the gate passed. {headline}"
        steps.append(Step("Export it for use:", command("export", run=places.run)))
    elif figures["against"] and figures["new"] and tone != "open":
        better = places.run if tone == "good" else places.against
        if better and better.is_dir():
            steps.append(Step("Export the better one for use:", command("export", run=better)))
        else:
            steps.append(Step(f"Keep using {figures['against']}."))
    if has_drifted and figures["images"]["new"]:
        adapt = command("train", model=places.run, target=places.images, data_dir=places.data_dir)
        steps.append(Step("If the accuracy is too low, adapt the model to these images:", adapt))
    notes = [*lines.familiar_lines(figures), *measured.unknown_lines(figures["unknown"])]
    return Decision(
        tone,
        headline,
        " ".join([certainty, *notes]),
        steps or [Step("Nothing, if that is good enough.")],
        lines.harm_lines(figures),
    )


def _measured(figures: Figures, part: Figures) -> tuple[Tone, str, str]:
    certainty = f"Measured on {measured.sample_text(part)} with labels."
    headline = f"Accuracy is {part['accuracy']:.1%}"
    if figures["against"]:
        headline = (
            f"{figures['run']} gets {part['accuracy']:.1%}, and {figures['against']} "
            f"{part['baseline_accuracy']:.1%}"
        )
        certainty += f" {lines.comparison_text(figures, part)}"
    if not figures["new"]:
        return "open", f"{headline} on images that were adapted to.", certainty
    low, high = part["interval"]
    certainty += f" On other images like them, expect {low:.0%} to {high:.0%}"
    if not figures["against"]:
        return "open", f"{headline}.", f"{certainty}."
    tone = measured.tone_of(part)
    headline += ", which may be chance." if tone == "open" and part["gain"] else "."
    return tone, headline, f"{certainty} of {figures['run']}."


def _unmeasured(figures: Figures) -> tuple[Tone, str, str]:
    if not figures["images"]["new"] + figures["images"]["adapted"]:
        return "open", "The model trained on these images.", "Nothing was measured."
    certainty = "Not sure what that means for accuracy: without labels, nothing was measured."
    if figures["label_problem"]:
        certainty = lines.label_problem_line(figures)
    if figures["against"]:
        certainty += (
            f" {figures['run']} and {figures['against']} disagree on "
            f"{figures['disagreement']:.1%} of the images, and it is not known which is better."
        )
    if "untested" in figures["drift"]:
        return "open", "The accuracy on these images is not yet known.", certainty
    if figures["drift"]["differences"]:
        return "bad", "The images differ from those that the model was adapted to.", certainty
    return "open", "The images look like those that the model was adapted to.", certainty
