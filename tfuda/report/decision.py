"""A run's first screen: whether adapting helped, how sure that is, and what to do next."""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from tfuda.evaluation.measurement import deciding_figures
from tfuda.report import measured, summary
from tfuda.report.commands import RunCommands
from tfuda.report.measured import Tone, counted
from tfuda.report.selection import candidates_of
from tfuda.report.summary import Metrics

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
}


class Step(NamedTuple):
    """`sheet` is the purpose and the size of the one that must be labelled first."""

    text: str
    command: str | None = None
    sheet: tuple[str, int] | None = None


class Decision(NamedTuple):
    """`harm` is what the headline hides."""

    tone: Tone
    headline: str
    certainty: str
    steps: list[Step]
    harm: Sequence[str] = ()


def decide(
    commands: RunCommands, sheets: dict[str, list[int]], verification: Metrics | None = None
) -> Decision:
    metrics = commands.metrics
    harm = measured.harm_lines(metrics["harm"])
    if verification and not metrics["measured"]:
        tone, headline, certainty = _verified(verification, summary.kept_baseline(metrics))
        harm = (
            measured.verification_harm_lines(verification) if summary.is_compared(metrics) else []
        )
    elif not summary.is_compared(metrics):
        tone, headline, certainty = _uncompared(metrics)
    elif metrics["measured"]:
        tone, headline, certainty = _measured(metrics)
    else:
        tone, headline, certainty = _guessed(metrics)
    if verification and metrics["measured"]:
        part = measured.verification_finding(verification)[1]
        certainty += (
            f" The spot check gave the adapted model {measured.gain_text(verification[part])}."
        )
    certainty = " ".join(
        [certainty, *summary.left_out_lines(metrics), *summary.open_set_lines(metrics)]
    )

    def labelling(*purposes: str) -> list[Step]:
        return [
            Step(_SHEET_STEPS[purpose], command, (purpose, len(sheets[purpose])))
            for purpose in purposes
            if sheets.get(purpose) and (command := commands.for_sheet(purpose))
        ]

    use = Step("If that is good enough, export it for use:", commands.export())
    if tone == "bad":
        use = Step(*commands.other_model())
    elif "model" in metrics["settings"] and summary.is_compared(metrics):
        settings = metrics["settings"]
        has_grown = settings.get("new_classes") or settings.get("open_set")
        outputs = ", with any added classes after those" if has_grown else ""
        use = Step(
            f"If that is good enough, use {commands.run.name}/model.keras in place of your model: "
            f"it has the same inputs and outputs{outputs}. Or export it:",
            commands.export(),
        )
    is_settled = verification and tone != "open"
    check = labelling("sample") if is_settled else labelling("spot_check", "sample")[:1]
    steps = [use, *check] if tone == "bad" else [*check, use]
    return Decision(tone, headline, certainty, steps, harm)


def _leading(metrics: Metrics) -> tuple[Metrics, str]:
    """The figures of the held-out images if there are any, and what they promise."""
    if figures := metrics["measured"]["held_out"]:
        low, high = figures["interval"]
        return figures, (
            f"Measured on {measured.sample_text(figures, 'held-out image')} that training never "
            f"saw. On new images like them, expect {low:.0%} to {high:.0%}."
        )
    figures = metrics["measured"]["all"]
    if summary.kept_baseline(metrics) and metrics["norm"] != "adabn":
        low, high = figures["interval"]
        return figures, (
            f"Measured on {measured.sample_text(figures)} that training never saw. On new images "
            f"like them, expect {low:.0%} to {high:.0%}."
        )
    return figures, (
        f"Measured on {measured.sample_text(figures)} whose labels training never saw. None was "
        "held out, so that is no estimate for new images."
    )


def _measured(metrics: Metrics) -> tuple[Tone, str, str]:
    (first, certainty), whole = _leading(metrics), metrics["measured"]["all"]
    certainty += (
        f" Adapting corrected {counted(first['wins'], 'answer')} and spoiled {first['losses']:,}: "
        f"{measured.gain_text(first)}"
    )
    certainty += "." if measured.tone_of(first) == "open" else ", which is more than chance."
    if whole != first:
        certainty += (
            f" With the images that it adapted to, accuracy went from "
            f"{whole['baseline_accuracy']:.1%} to {whole['accuracy']:.1%}."
        )
    figures = deciding_figures(metrics["measured"])
    before, after = figures["baseline_accuracy"], figures["accuracy"]
    if figures["wins"] == figures["losses"]:
        return "open", f"Accuracy stayed at {after:.1%}.", certainty
    change = f"{'rose' if after > before else 'fell'} from {before:.1%} to {after:.1%}"
    if figures != first:
        change += " on the whole target"
    if (tone := measured.tone_of(figures)) == "open":
        headline = f"Accuracy {change}, which may be chance."
        return "open" if after > before else "bad", headline, certainty
    return tone, f"Adapting {'helped' if tone == 'good' else 'hurt'}: accuracy {change}.", certainty


def _verified(record: Metrics, kept_baseline: bool) -> tuple[Tone, str, str]:
    tone, part = measured.verification_finding(record)
    points, where = abs(100 * record[part]["gain"]), measured.SPOT_CHECK_PARTS[part][1]
    more, less = (f"about {points:.1f} points {word} {where}." for word in ("more", "less"))
    headline = "The spot check does not show which model is better."
    if tone == "good" and kept_baseline:
        tone, headline = "bad", f"The adapted model was rejected, but is better: {more}"
    elif tone == "bad" and kept_baseline:
        tone, headline = "good", f"Not adapting was right: the adapted model gets {less}"
    elif tone != "open":
        headline = f"Adapting helped: {more}" if tone == "good" else f"Adapting hurt: {less}"
    date = datetime.date.fromisoformat(record["date"])
    origin = f"From the spot check of {date.day} {date:%B %Y}."
    return tone, headline, " ".join([origin, *measured.verification_lines(record)])


def _guessed(metrics: Metrics) -> tuple[Tone, str, str]:
    verdict = metrics.get("verdict") or {}
    tone = _TONES[verdict.get("finding", "unclear")]
    headline, sign = _GUESSES[tone]
    if verdict.get("by_teacher"):
        sign = verdict["reason"]
    if not metrics["predictions_changed"]:
        return "open", "Adapting changed no answer.", "Without labels, the accuracy is unknown."
    certainty = (
        f"Not sure: without labels, nothing was measured. Adapting changed "
        f"{metrics['predictions_changed']:.0%} of the answers. {sign}"
    )
    return tone, headline, certainty


def _uncompared(metrics: Metrics) -> tuple[Tone, str, str]:
    state = "The model was not adapted."
    if metrics["baseline"] is None:
        state = "The model learned from class names alone."
    elif candidates_of(metrics):
        state = "Adapting did not look better, so the model was kept without it."
    if not metrics["measured"]:
        return "open", state, "Not sure: without labels, its accuracy is unknown."
    figures, certainty = _leading(metrics)
    accuracy = f"Accuracy is {figures['accuracy']:.1%}"
    if (rejected := metrics.get("rejected")) and measured.tone_of(rejected) == "good":
        headline = (
            f"{accuracy}, but an adapted model that was rejected gets {rejected['accuracy']:.1%}."
        )
        return "bad", headline, f"{certainty} {summary.rejected_line(metrics)}"
    return "open", f"{accuracy}. {state}", certainty
