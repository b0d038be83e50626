"""Reading the answers in `spot_check.csv`, and the gain that they show."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from tfuda.data.readers.classes import match_names
from tfuda.data.readers.listing import loosely
from tfuda.data.readers.manifests import named_columns
from tfuda.declarations import suggestion
from tfuda.errors import InputError, some_of
from tfuda.evaluation.gain import Gain, estimate_gain
from tfuda.files import read_text
from tfuda.run.folder import RunFolder
from tfuda.run.tables import SPOT_CHECK_SIZE

_NO_CLASS = ("none", "other", "neither")
_NO_ANSWER = ("", "?", "-")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_LARGEST_BYTES = 10_000_000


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
    images, count = metrics["spot_check"], metrics["target_images"]
    disagreements = round(metrics["predictions_changed"] * count)
    path = Path(labels).expanduser() if labels else folder.spot_check
    answers = _read_answers(path, images, metrics["class_names"]) if images else {}
    wins, losses = (
        sum(images[index][model] == answer for index, answer in answers.items())
        for model in ("adapted", "baseline")
    )
    gain = estimate_gain(wins, losses, len(answers), disagreements, count)
    return Verification(gain, wins, losses, len(answers), disagreements, count)


def _read_answers(
    path: Path, images: list[dict[str, Any]], class_names: list[str]
) -> dict[int, str | None]:
    """Each answered image's class by its index, or None where it is of none of the classes."""
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save it as CSV, and pass that as --labels.")
    if path.stat().st_size > _LARGEST_BYTES:
        raise InputError(
            f"{path} is over 10 MB, so it is not a spot check of {SPOT_CHECK_SIZE} rows."
        )
    rows = named_columns(read_text(path), path, "true_class", ("number", "path"))
    answers: dict[int, str | None] = {}
    for text, number, image_path in rows:
        is_answer = text not in _NO_ANSWER or text in class_names
        if not is_answer:
            continue
        index = _index_of(number, image_path, images, path)
        where = f"{path}, image {index + 1}"
        answer = _class_of(text, class_names, where)
        if answers.setdefault(index, answer) != answer:
            raise InputError(f"{where} is listed twice, with different classes. Keep one.")
    if not answers:
        workbooks = [other for suffix in _WORKBOOKS if (other := path.with_suffix(suffix)).exists()]
        hint = f" If you did so in {workbooks[0].name}, save that as CSV." if workbooks else ""
        raise InputError(
            f"{path} has no answers yet. Fill in its true_class column from the top; the report "
            f"shows the images.{hint}"
        )
    return answers


def _index_of(number: str, image_path: str, images: list[dict[str, Any]], origin: Path) -> int:
    def plain(text: str) -> str:
        # Saving in a legacy encoding turns the letters that it lacks into question marks.
        return re.sub(r"[^A-Za-z0-9]", "", text)

    indices = range(len(images))
    numbered = [index for index in indices if _integer(number) == str(index + 1)]
    found = [index for index in indices if images[index]["path"] == image_path] or [
        index
        for index in (numbered if number else indices)
        if not image_path or plain(images[index]["path"]) == plain(image_path)
    ]
    if len(found) > 1:
        found = [index for index in found if index in numbered]
    if len(found) != 1:
        raise InputError(
            f"{origin}: the row '{number}, {image_path}' is not one of this run's spot check. Pass "
            "the --run that the file came from, and leave its number and path columns as they were."
        )
    return found[0]


def _class_of(text: str, class_names: list[str], where: str) -> str | None:
    for spelling in (text, _integer(text)):
        if match := match_names(class_names, [spelling]):
            return match[spelling]
    if loosely(text) in _NO_CLASS:
        return None
    hint = suggestion(text, class_names) or f" The classes are {some_of(class_names, 10)}."
    raise InputError(
        f"{where}: '{text}' is not a class.{hint} For an image of none of them, write none."
    )


def _integer(text: str) -> str:
    """Spreadsheets may save 7 as 7.0 or 7,00."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text)
