"""A run's first screen: whether adapting helped, how sure that is, and what to do next."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from tfuda.evaluation.reliability import estimate_accuracy
from tfuda.report import summary
from tfuda.report.commands import RunCommands
from tfuda.report.mistakes import Predictions, counted
from tfuda.report.summary import Metrics

Tone = Literal["good", "bad", "open"]

_TONES: dict[str, Tone] = {"likely helped": "good", "likely hurt": "bad", "unclear": "open"}
_GUESSES: dict[Tone, tuple[str, str]] = {
    "good": (
        "Adapting probably helped.",
        "Images that look alike now get the same class more often, which usually means fewer "
        "mistakes.",
    ),
    "bad": (
        "Adapting probably made the model worse.",
        "Its answers have become less consistent, or have shrunk to a few classes.",
    ),
    "open": ("It is not yet known whether adapting helped.", "The signs point neither way."),
}
_SHEET_STEPS = {
    "spot_check": "Measure the gain",
    "sample": "Measure the accuracy",
    "to_label": "To improve it",
}


class Step(NamedTuple):
    """`sheet` is the purpose and the size of the one that must be labelled first."""

    text: str
    command: str | None = None
    sheet: tuple[str, int] | None = None


class Decision(NamedTuple):
    tone: Tone
    headline: str
    certainty: str
    steps: list[Step]


def decide(
    metrics: Metrics, p: Predictions, commands: RunCommands, sheets: dict[str, list[int]]
) -> Decision:
    is_measured = metrics["target_accuracy"] is not None
    if p.other is None:
        tone, headline, certainty = _unadapted(metrics, p)
    else:
        tone, headline, certainty = (_measured if is_measured else _guessed)(metrics, p)

    def labelling(*purposes: str) -> list[Step]:
        return [
            Step(_SHEET_STEPS[purpose], command, (purpose, len(sheets[purpose])))
            for purpose in purposes
            if sheets.get(purpose) and (command := commands.for_sheet(purpose))
        ]

    use = Step("If that is good enough, export it for use:", commands.export())
    if tone == "bad" and "model" in metrics["settings"]:
        use = Step("Keep using your own model. Its file was not changed.")
    elif tone == "bad":
        baseline = commands.baseline()
        use = Step(
            f"Use the model without adaptation{', which this makes:' if baseline else '.'}",
            baseline,
        )
    if is_measured:
        return Decision(tone, headline, certainty, [use, *labelling("to_label")])
    check = labelling("spot_check", "sample")[:1]
    return Decision(tone, headline, certainty, [use, *check] if tone == "bad" else [*check, use])


def accuracy_certainty(p: Predictions, which: str = "whose labels the model never saw") -> str:
    is_right = (p.classes == p.labels)[p.labels >= 0]
    _, low, high = estimate_accuracy(is_right)
    return (
        f"Measured on {counted(len(is_right))} {which}. On other images like them, expect "
        f"{low:.0%} to {high:.0%}."
    )


def _measured(metrics: Metrics, p: Predictions) -> tuple[Tone, str, str]:
    before, after = metrics["baseline"]["target_accuracy"], metrics["target_accuracy"]
    wins = int(np.sum((p.classes == p.labels) & (p.other != p.labels)))
    losses = int(np.sum((p.classes != p.labels) & (p.other == p.labels)))
    certainty = (
        f"{accuracy_certainty(p)} Adapting corrected {counted(wins, 'answer')} and spoiled "
        f"{losses:,}"
    )
    if wins == losses:
        return "open", f"Accuracy stayed at {after:.1%}.", f"{certainty}."
    change = f"{'rose' if wins > losses else 'fell'} from {before:.1%} to {after:.1%}"
    is_clear = stats.binomtest(wins, wins + losses).pvalue < 0.05
    certainty += ", which is more than chance." if is_clear else ", which may be chance."
    if wins > losses:
        return "good" if is_clear else "open", f"Adapting helped: accuracy {change}.", certainty
    return "bad", f"Adapting hurt: accuracy {change}.", certainty


def _guessed(metrics: Metrics, p: Predictions) -> tuple[Tone, str, str]:
    tone = _TONES[(metrics.get("verdict") or {}).get("finding", "unclear")]
    headline, sign = _GUESSES[tone]
    if not metrics["predictions_changed"]:
        return "open", "Adapting changed no answer.", "Without labels, the accuracy is unknown."
    certainty = (
        f"Not sure: without labels, nothing was measured. Adapting changed "
        f"{metrics['predictions_changed']:.0%} of the answers. {sign}"
    )
    return tone, headline, certainty


def _unadapted(metrics: Metrics, p: Predictions) -> tuple[Tone, str, str]:
    state = "The model was not adapted."
    if metrics.get("selection") or summary.fine_tuning_line(metrics):
        state = "Adapting did not look better, so the model was kept without it."
    if (accuracy := metrics["target_accuracy"]) is None:
        return "open", state, "Not sure: without labels, its accuracy is unknown."
    return "open", f"Accuracy is {accuracy:.1%}. {state}", accuracy_certainty(p)
