"""The flags of `tfuda evaluate`, and the checks that precede its work."""

import dataclasses
from pathlib import Path

from tfuda.backbones.preprocessing import PIXEL_RANGES
from tfuda.data.readers.classes import match_names
from tfuda.declarations import declare, suggestion
from tfuda.errors import InputError
from tfuda.evaluation.gate import Floors
from tfuda.files import MODEL_SUFFIXES, check_writable
from tfuda.inference.predict import check_output
from tfuda.report.evaluation_page import MARK
from tfuda.run.folder import RunFolder

DRAWN_IMAGES = 200
# What the file of --json starts with, so that a later one may replace it.
JSON_MARK = {"written_by": "tfuda evaluate"}
_MARGIN = -2.0


@dataclasses.dataclass(frozen=True)
class Request:
    """From Python, `images` may also be arrays or a dataset."""

    run: str = declare("The folder of a finished run.")
    images: str = declare("A folder, a video, or any other form of --target.")
    labels: str | None = declare(
        "A table of path,true_class for a random few of them. By default their own labels, if any."
    )
    against: str | None = declare("Another run's folder, or a .keras or .h5 file, to compare with.")
    wanted_precision: float = declare(
        "The share of the accepted predictions that must be right.", 0.9, above=0, below=1
    )
    draw: str | None = declare(
        f"A new CSV file for up to {DRAWN_IMAGES} of the images in random order, to label."
    )
    output: str | None = declare("A CSV file for the predictions, calibrated if labels allow it.")
    report: str | None = declare("An HTML file for the findings, in which you can also label.")
    json: str | None = declare("A JSON file for every figure, with those of each class.")
    gate: bool = declare(
        "Fail unless the lower 95% bounds on new images are above the floors that follow.", False
    )
    margin: float | None = declare(
        f"The floor of the gain over --against, in points. By default {_MARGIN:g}.",
        above=-100,
        below=100,
        at_least=-100,
    )
    min_accuracy: float | None = declare("The floor of the accuracy, from 0 to 1.", below=1)
    min_class_accuracy: str | None = declare(
        "The floor of one class's accuracy, as stop=0.95, or of every class's, as 0.8. It may be "
        "repeated.",
        repeats=True,
    )
    class_names: str | None = declare(
        "For a file as --against: its outputs in order. By default the run's classes."
    )
    pixel_range: str | None = declare(
        "For that file: the pixels that it expects, if nothing tells.", choices=tuple(PIXEL_RANGES)
    )
    channel_order: str | None = declare(
        "For that file: the order of its colours.", choices=("rgb", "bgr")
    )
    data_dir: str | None = declare("The folder that --images and a list's paths are relative to.")
    skip_bad_images: bool = declare("Go on without images that cannot be read.", False)

    @property
    def is_against_a_file(self) -> bool:
        return (self.against or "").endswith(MODEL_SUFFIXES)

    def check(self, folder: RunFolder, location: str) -> None:
        for flag in ("class_names", "pixel_range", "channel_order"):
            if getattr(self, flag) and not self.is_against_a_file:
                raise InputError(f"--{flag} describes a model's file as --against. Leave it out.")
        if self.output:
            check_output(Path(self.output).expanduser(), folder, location)
        if self.draw and Path(self.draw).expanduser().exists():
            raise InputError(f"--draw={self.draw} exists, and may hold answers. Name a new file.")
        for flag, mark in (("report", MARK), ("json", JSON_MARK["written_by"].encode())):
            if (name := getattr(self, flag)) and Path(name).expanduser().exists():
                with Path(name).expanduser().open("rb") as file:
                    if (start := file.read(1000)) and mark not in start:
                        raise InputError(f"--{flag}={name} is another file. Name a new one.")
        for flag in ("output", "draw", "report", "json"):
            if path := getattr(self, flag):
                check_writable(flag, Path(path).expanduser().parent)

    def floors(self, class_names: list[str]) -> Floors | None:
        """None without --gate."""
        flags = ("margin", "min_accuracy", "min_class_accuracy")
        given = [flag for flag in flags if getattr(self, flag) is not None]
        if given and not self.gate:
            raise InputError(f"--{given[0]} decides nothing without --gate. Pass that too.")
        if "margin" in given and not self.against:
            raise InputError("--margin bounds the gain over --against. Pass that too.")
        if not self.gate:
            return None
        if not (given or self.against):
            raise InputError("--gate needs something to pass: --against, or --min_accuracy.")
        margin = _MARGIN if self.margin is None else self.margin
        of_classes = _class_floors((self.min_class_accuracy or "").splitlines(), class_names)
        return Floors(margin / 100 if self.against else None, self.min_accuracy, of_classes)


def _class_floors(entries: list[str], class_names: list[str]) -> dict[str, float]:
    """A class's own floor overrides that of every class."""
    floors: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: "=" in entry):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        if not (text.replace(".", "", 1).isdecimal() and float(text) < 1):
            raise InputError(
                f"--min_class_accuracy={entry} needs a share under 1, as in stop=0.95 or 0.8."
            )
        if name and not match_names(class_names, [name]):
            raise InputError(
                f"--min_class_accuracy: '{name}' is not one of the run's classes."
                f"{suggestion(name, class_names)} For several classes, repeat it."
            )
        named = match_names(class_names, [name]).values() if name else class_names
        floors |= dict.fromkeys(named, float(text))
    return floors
