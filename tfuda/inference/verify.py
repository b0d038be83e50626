"""Reading the answers in `spot_check.csv`, and the gain that they show."""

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
from tfuda.errors import InputError
from tfuda.evaluation.gain import Gain, estimate_gain
from tfuda.run.folder import RunFolder


class Verification(NamedTuple):
    gain: Gain
    wins: int
    losses: int
    labelled: int
    disagreements: int
    images: int

    def lines(self) -> list[str]:
        if not self.disagreements:
            return ["The model and its baseline agree on every target image, so the gain is 0."]
        estimate, low, high = (100 * share for share in self.gain)
        conclusion = "Adapting helped." if low > 0 else "Adapting hurt: keep the baseline."
        if low <= 0 <= high:
            conclusion = "That does not show which model is better."
        return [
            f"The models disagree on {self.disagreements:,} of {self.images:,} target images. Of "
            f"the {self.labelled} labelled, the adapted model is right on {self.wins} and the "
            f"baseline on {self.losses}.",
            f"Gain in accuracy over the whole target: {estimate:+.1f} points "
            f"(95% interval {low:+.1f} to {high:+.1f}). {conclusion}",
        ]


def verify(run: str, labels: str | None = None) -> Verification:
    """The models' classes come from `metrics.json`, which no spreadsheet has rewritten."""
    folder = RunFolder(run)
    metrics = folder.read_metrics()
    if "spot_check" not in metrics:
        raise InputError(f"The run in {folder.path} has no spot check. Train it again to get one.")
    images, count = (
        metrics["spot_check"],
        metrics["target_images"] - metrics.get("labelled_images", 0),
    )
    disagreements = round(metrics["predictions_changed"] * count)
    path = Path(labels).expanduser() if labels else folder.spot_check
    answers = _read_answers(path, images, metrics["class_names"]) if images else {}
    wins, losses = (
        sum(images[index][model] == answer for index, answer in answers.items())
        for model in ("adapted", "baseline")
    )
    gain = estimate_gain(wins, losses, len(answers), disagreements, count)
    return Verification(gain, wins, losses, len(answers), disagreements, count)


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
