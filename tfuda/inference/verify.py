"""Reading the answers in `spot_check.csv`, and recording the gain that they show."""

import datetime
import logging
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from tfuda.data.readers.answers import (
    Answers,
    add_answer,
    answered_rows,
    as_integer,
    class_of,
    ends_with,
    plain,
)
from tfuda.errors import InputError, first_line
from tfuda.evaluation.gain import spot_check_gain
from tfuda.report import measured, summary
from tfuda.report.commands import RunCommands
from tfuda.run.folder import RunFolder
from tfuda.run.reporting import draw_report, read_whole_run, write_verification
from tfuda.run.target_classes import UNKNOWN

logger = logging.getLogger(__name__)


class Verification(NamedTuple):
    """The `record` is None where there are no two models that differ."""

    record: dict[str, Any] | None
    lines: list[str]


def verify(run: str, labels: str | None = None) -> Verification:
    """Writes `verification.json`, and draws the report again.

    The models' classes come from `metrics.json`, which no spreadsheet has rewritten.
    """
    folder = RunFolder(run)
    metrics = read_whole_run(folder)
    if "spot_check" not in metrics:
        raise InputError(f"The run in {folder.path} has no spot check. Train it again to get one.")
    if not (
        summary.is_compared(metrics)
        or (summary.kept_baseline(metrics) and metrics.get("runner_up"))
    ):
        line = "The run has no two models to compare. tfuda evaluate measures its accuracy."
        return Verification(None, [line])
    if not metrics["spot_check"]:
        line = "The adapted model and the baseline agree on every image checked, so the gain is 0."
        return Verification(None, [line])
    path = Path(labels).expanduser() if labels else folder.spot_check
    answers = _read_answers(path, metrics["spot_check"], metrics["class_names"])
    record = _record(metrics, answers)
    lines = measured.verification_lines(record)
    lines += measured.harm_lines(metrics.get("harm")) or measured.verification_harm_lines(record)
    finding, is_rejected = measured.verification_finding(record)[0], summary.kept_baseline(metrics)
    if is_rejected:
        lines.insert(
            0, "The run kept its baseline. The adapted model is the best that it rejected."
        )
    if finding == ("good" if is_rejected else "bad"):
        text, command = RunCommands(folder.path.absolute(), metrics, None).other_model()
        lines.append(f"{text} {command}" if command else text)
    try:
        lines.append(f"Recorded in {write_verification(folder, metrics, record)}")
        draw_report(folder)
        lines.append(f"Report: {folder.report}")
    except (InputError, OSError) as error:
        logger.warning(f"The run's report does not show this result: {first_line(error)}")
    return Verification(record, lines)


def _record(metrics: dict[str, Any], answers: Answers) -> dict[str, Any]:
    images = metrics["spot_check"]
    of_no_class = UNKNOWN if metrics["settings"].get("open_set") else None
    truth = {index: of_no_class if name is None else name for index, name in answers.items()}
    wins, losses = (
        {index for index, name in truth.items() if images[index][model] == name}
        for model in ("adapted", "baseline")
    )
    record: dict[str, Any] = dict.fromkeys(measured.SPOT_CHECK_PARTS)
    for part, counts in _drawn_from(metrics).items():
        is_held_out = part == "held_out"
        rows = [i for i, image in enumerate(images) if image.get("held_out", False) == is_held_out]
        if not (done := truth.keys() & rows):
            continue
        counts = counts | {
            "labelled": len(done),
            "skipped": sum(i < max(truth) and i not in done for i in rows),
            "wins": len(wins & done),
            "losses": len(losses & done),
        }
        gain, low, high = spot_check_gain(**counts)
        record[part] = counts | {"gain": gain, "gain_interval": [low, high]}
    corrected, spoiled = (Counter(truth[index] for index in each) for each in (wins, losses))
    return record | {
        "worse": [
            {"class": name, "wins": corrected[name], "losses": spoiled[name]}
            for name, _ in (spoiled - corrected).most_common()
        ],
        "answers": [{"path": images[i]["path"], "true_class": truth[i]} for i in sorted(truth)],
        "date": datetime.date.today().isoformat(),
    }


def _drawn_from(metrics: dict[str, Any]) -> dict[str, dict[str, int]]:
    """The releases drew their spot checks from the whole target, and stored only the share."""
    count = metrics["target_images"] - metrics.get("labelled_images", 0)
    whole = {"images": count, "disagreements": round(metrics["predictions_changed"] * count)}
    return metrics.get("spot_check_drawn_from", {"adapted": whole})


def _read_answers(path: Path, images: list[dict[str, Any]], class_names: list[str]) -> Answers:
    answers = Answers()
    for text, number, image_path in answered_rows(path, class_names, ("number", "path")):
        index = _index_of(number, image_path, images, path)
        where = f"{path}, image {index + 1}"
        add_answer(answers, index, class_of(text, class_names, where), where)
    return answers


def _index_of(number: str, image_path: str, images: list[dict[str, Any]], origin: Path) -> int:
    indices = range(len(images))
    numbered = [index for index in indices if as_integer(number) == str(index + 1)]
    found = [index for index in indices if ends_with(images[index]["path"], image_path)] or [
        index
        for index in (numbered if number else indices)
        if not image_path or ends_with(images[index]["path"], image_path, plain)
    ]
    if len(found) > 1:
        found = [index for index in found if index in numbered]
    if len(found) != 1:
        raise InputError(
            f"{origin}: the row '{number}, {image_path}' is not one of this run's spot check. Pass "
            "the --run that the file came from, and leave its number and path columns as they were."
        )
    return found[0]
