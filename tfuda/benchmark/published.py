"""The accuracies, in percent, that the papers report with the whole network fine-tuned.

Source-only and the adversarial methods are from Wang et al. (NeurIPS 2019), Tables 1 to 6; HAFN,
SAFN and the partial tasks are from Xu et al. (ICCV 2019), Tables 1 to 5 and 7, on centre crops.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfuda.config.settings import Settings
from tfuda.data.readers.listing import loosely
from tfuda.report.summary import short_name
from tfuda.run.protocols import STANDARD_SPLITS, parse_classes

Task = tuple[str, str]

# What the papers mean by +ENT.
ENTROPY_WEIGHT = 0.1


class DataSet(NamedTuple):
    """`figures` has, by backbone and row, each task's figure and then their mean, or that alone."""

    name: str
    classes: int
    tasks: Sequence[Task]
    figures: dict[str, dict[str, str]]


DATA_SETS = (
    DataSet(
        "office31",
        31,
        [
            *[("amazon", "webcam"), ("dslr", "webcam"), ("webcam", "dslr")],
            *[("amazon", "dslr"), ("dslr", "amazon"), ("webcam", "amazon")],
        ],
        {
            "ResNet50": {
                "source_only bn": "68.4 96.7 99.3 68.9 62.5 60.7 76.1",
                "dann bn": "82.0 96.9 99.1 79.7 68.2 67.4 82.2",
                "dann adabn": "82.4 97.7 99.8 81.0 67.2 68.2 82.7",
                "dann autodial": "84.8 97.7 100 85.7 63.9 68.7 83.5",
                "dann transnorm": "91.8 97.7 100 88.0 68.2 70.4 86.0",
                "cdan bn": "94.1 98.6 100 92.9 71.0 69.3 87.7",
                "cdan adabn": "88.8 98.6 100 92.7 70.8 70.0 86.8",
                "cdan autodial": "92.3 98.6 100 93.0 71.5 72.2 87.9",
                "cdan transnorm": "95.7 98.7 100 94.0 73.4 74.2 89.3",
                "cdan transnorm one": "94.6 98.6 100 93.4 71.5 72.9 88.5",
                "cdan transnorm means": "95.0 98.7 100 93.0 72.8 73.7 88.9",
                "cdan transnorm wasserstein": "94.5 98.7 100 91.0 72.6 73.6 88.4",
                "cdan transnorm softmax": "94.9 97.9 99.8 91.4 69.7 73.2 87.9",
                "cdan transnorm gaussian": "94.8 98.6 100 93.1 72.4 73.0 88.7",
                "mdd bn": "88.8",
                "mdd transnorm": "89.5",
                "hafn bn": "83.4 98.3 99.7 84.4 69.4 68.5 83.9",
                "safn bn": "88.8 98.4 99.8 87.7 69.8 69.7 85.7",
                "safn bn ent": "90.1 98.6 99.8 90.7 73.0 70.2 87.1",
            }
        },
    ),
    DataSet(
        "imageclef",
        12,
        [("i", "p"), ("p", "i"), ("i", "c"), ("c", "i"), ("c", "p"), ("p", "c")],
        {
            "ResNet50": {
                "source_only bn": "74.8 83.9 91.5 78.0 65.5 91.2 80.7",
                "dann bn": "75.0 86.0 96.2 87.0 74.3 91.5 85.0",
                "dann transnorm": "78.2 89.5 95.5 91.0 76.0 91.5 87.0",
                "cdan bn": "77.7 90.7 97.7 91.3 74.2 94.3 87.7",
                "cdan transnorm": "78.3 90.8 96.7 92.3 78.0 94.8 88.5",
                "hafn bn": "76.9 89.0 94.4 89.6 74.9 92.9 86.3",
                "safn bn": "78.0 91.7 96.2 91.1 77.0 94.7 88.1",
                "safn bn ent": "79.3 93.3 96.3 91.7 77.6 95.3 88.9",
            }
        },
    ),
    DataSet(
        "officehome",
        65,
        list(itertools.permutations(("Art", "Clipart", "Product", "Real World"), 2)),
        {
            "ResNet50": {
                "source_only bn": "34.9 50.0 58.0 37.4 41.9 46.2 38.5 31.2 60.4 53.9 "
                "41.2 59.9 46.1",
                "dann bn": "45.6 59.3 70.1 47.0 58.5 60.9 46.1 43.7 68.5 63.2 51.8 76.8 57.6",
                "dann transnorm": "43.5 60.9 72.1 51.0 61.5 62.5 49.6 46.8 70.4 63.7 "
                "52.2 77.9 59.3",
                "cdan bn": "50.7 70.6 76.0 57.6 70.0 70.0 57.4 50.9 77.3 70.9 56.7 81.6 65.8",
                "cdan transnorm": "50.2 71.4 77.4 59.3 72.7 73.1 61.0 53.1 79.5 71.9 "
                "59.0 82.9 67.6",
                "hafn bn": "50.2 70.1 76.6 61.1 68.0 70.7 59.5 48.4 77.3 69.4 53.0 80.2 65.4",
                "safn bn": "52.0 71.7 76.3 64.2 69.9 71.9 63.7 51.4 77.1 70.9 57.1 81.5 67.3",
                "source_only bn partial": "38.57 60.78 75.21 39.94 48.12 52.90 49.68 30.91 70.79 "
                "65.38 41.79 70.42 53.71",
                "dann bn partial": "44.89 54.06 68.97 36.27 34.34 45.22 44.08 38.03 68.69 52.98 "
                "34.68 46.50 47.39",
                "hafn bn partial": "53.35 72.66 80.84 64.16 65.34 71.07 66.08 51.64 78.26 72.45 "
                "55.28 79.02 67.51",
                "safn bn partial": "58.93 76.25 81.42 70.43 72.97 77.78 72.36 55.34 80.40 75.81 "
                "60.42 79.92 71.83",
            }
        },
    ),
    DataSet(
        "visda",
        12,
        [("train", "validation")],
        {
            "ResNet50": {
                "dann bn": "63.7",
                "dann transnorm": "66.3",
                "cdan bn": "70.0",
                "cdan transnorm": "71.4",
                "source_only bn partial": "45.26",
                "dann bn partial": "51.01",
                "hafn bn partial": "65.06",
                "safn bn partial": "67.65",
            },
            "ResNet101": {
                "source_only bn": "52.4",
                "dann bn": "57.4",
                "hafn bn": "73.9",
                "safn bn": "76.1",
            },
        },
    ),
    DataSet(
        "digits",
        10,
        [("tfds:svhn_cropped", "tfds:mnist")],
        {
            "dtn": {
                "dann bn": "73.9",
                "dann transnorm": "77.0",
                "cdan bn": "89.2",
                "cdan transnorm": "94.7",
            }
        },
    ),
)


def standard_tasks(source: str) -> Sequence[Task]:
    """Those of the data set that has a domain named like `source`; none for another."""
    sets = (each for each in DATA_SETS if any(_name(s) == _name(source) for s, _ in each.tasks))
    return next((each.tasks for each in sets), ())


def data_set_of(settings: Settings, class_names: list[str]) -> DataSet | None:
    """Known by the names of its domains and the number of its classes."""
    sets = (each for each in DATA_SETS if _position(each, settings) is not None)
    return next((each for each in sets if each.classes == len(class_names)), None)


class Published(NamedTuple):
    """A paper's figure for a run's task, and its mean over all `tasks` tasks."""

    figure: float | None = None
    mean: float | None = None
    tasks: int = 0


def published(settings: Settings, class_names: list[str]) -> Published:
    data_set = data_set_of(settings, class_names)
    is_cut_otherwise = (
        settings.source_classes or settings.labelled_share or settings.target_imbalance
    )
    if data_set is None or is_cut_otherwise:
        return Published()
    words = [settings.method, settings.norm or ""]
    words += [settings.alpha] if settings.alpha and settings.alpha != "paper" else []
    if entropy_weight := settings.applicable().get("entropy_weight"):
        words.append("ent" if entropy_weight == ENTROPY_WEIGHT else "unpublished")
    if settings.target_classes:
        kept = parse_classes("target_classes", settings.target_classes, class_names)
        is_standard = kept == list(STANDARD_SPLITS.get(data_set.name, (0, ()))[1])
        words.append("partial" if is_standard else "unpublished")
    text = data_set.figures.get(settings.backbone, {}).get(" ".join(words))
    if text is None:
        return Published()
    figures = [float(figure) for figure in text.split()]
    has_tasks = len(figures) >= len(data_set.tasks)
    figure = figures[_position(data_set, settings) or 0] if has_tasks else None
    return Published(figure, figures[-1], len(data_set.tasks))


def _position(data_set: DataSet, settings: Settings) -> int | None:
    tasks = [(_name(source), _name(target)) for source, target in data_set.tasks]
    task = _name(settings.source or ""), _name(settings.target)
    return tasks.index(task) if task in tasks else None


def _name(location: str) -> str:
    if location.startswith("tfds:"):
        return location.split(":")[1]
    return loosely(Path(short_name(location)).stem).removesuffix("list")
