"""The page of `tfuda evaluate --report`."""

import dataclasses
import datetime
from pathlib import Path

import numpy as np

from tfuda.evaluation.gain import Gain
from tfuda.report.album import Album
from tfuda.report.commands import ANSWERS, command
from tfuda.report.decision import Decision, Step, Tone, accuracy_certainty
from tfuda.report.mistakes import Predictions
from tfuda.report.page import write_page
from tfuda.report.sheets import labelling

# What every such page has near its top, so that a later one may replace it.
MARK = b'<meta name="generator" content="tfuda evaluate">'
_DRIFT_EXAMPLES = 5
_DRIFT = {
    True: "The images differ from those that the model was adapted to.",
    False: "The images look like those that the model was adapted to.",
    None: "",
}


@dataclasses.dataclass(frozen=True)
class Findings:
    """What `evaluate` found.

    Attributes:
        lines: All that it prints.
        has_drifted: None where that was not tested.
        gain: Over the run `against`, where some labels show it.
    """

    run: Path
    images: str
    data_dir: str | None
    against: Path | None
    lines: list[str]
    has_drifted: bool | None
    gain: Gain | None


def write_evaluation(
    path: Path,
    found: Findings,
    p: Predictions,
    class_names: list[str],
    album: Album,
    earlier: Album,
) -> None:
    """`earlier` is the run's own album."""
    measure = command(
        "evaluate",
        run=found.run,
        images=found.images,
        data_dir=found.data_dir,
        against=found.against,
        labels=ANSWERS["sample"],
    )
    then, now = (
        [each.target[i] for i in each.sheets.get("sample", [])[:_DRIFT_EXAMPLES]]
        for each in (earlier, album)
    )
    write_page(
        path,
        "evaluation.html",
        p,
        album,
        name=found.run.name,
        date=datetime.date.today(),
        found=found,
        decision=_decide(found, p, measure, len(album.sheets["sample"])),
        labelling=labelling(album, class_names, lambda purpose: measure),
        then=then,
        now=now,
    )


def _decide(found: Findings, p: Predictions, measure: str, sample_size: int) -> Decision:
    drift, steps = _DRIFT[found.has_drifted], []
    tone: Tone = "bad" if found.has_drifted else "open"
    if p.labels.max() >= 0:
        headline = f"Accuracy is {np.mean((p.classes == p.labels)[p.labels >= 0]):.1%}."
        certainty, tone = f"{accuracy_certainty(p, 'with labels')} {drift}", "open"
    else:
        headline = drift or "The accuracy on these images is not yet known."
        certainty = "Not sure what that means for accuracy: without labels, nothing was measured."
        steps.append(Step("Measure the accuracy", measure, ("sample", sample_size)))
    if found.against:
        if found.gain and (found.gain.low > 0 or found.gain.high < 0):
            is_better = found.gain.low > 0
            tone, word = ("good", "better") if is_better else ("bad", "worse")
            points = abs(100 * found.gain.estimate)
            headline += f" That is {points:.1f} points {word} than {found.against.name}."
            best = found.run if is_better else found.against
            steps.append(Step("Export the better one for use:", command("export", run=best)))
        else:
            certainty += (
                f" It and {found.against.name} disagree on {np.mean(p.classes != p.other):.0%} of "
                "the images, and it is not known which is better."
            )
    if found.has_drifted:
        adapt = command("train", model=found.run, target=found.images, data_dir=found.data_dir)
        steps.append(Step("If the accuracy is too low, adapt the model to these images:", adapt))
    return Decision(tone, headline, certainty, steps or [Step("Nothing, if that is good enough.")])
