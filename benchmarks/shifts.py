"""The tasks that the default run is measured on, and how they are run."""

import itertools
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfuda.config.resolve import resolve
from tfuda.fitting.stages import Choice
from tfuda.run.folder import RunFolder
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.objects import name_objects

Settings = dict[str, Any]

OFFICE31 = ("amazon", "dslr", "webcam")
PAIRS = {
    "drawings": ("photo", "sketch"),
    "grocery": ("catalogue", "shelf"),
    "signs": ("germany", "belgium"),
    "apple": ("lab", "orchard"),
    "blood": ("tecom", "cellavision"),
}
_DIGITS = 600


def tasks_in(data: Path, names: list[str] | None = None) -> dict[str, Settings]:
    """By `data set/target`, or those whose name starts with one of `names`.

    Args:
        data: Holds `office31/`, `shifts/` and `digits/`.
    """

    def digits(name: str) -> tuple[np.ndarray, np.ndarray]:
        with np.load(data / f"digits/{name}.npz") as archive:
            return archive["images"][:_DIGITS], archive["labels"][:_DIGITS]

    def pair(folder: str, source: str, target: str) -> Settings:
        return {"data_dir": data / folder, "source": source, "target": target}

    tasks = {
        f"{name}/{target}": pair(f"shifts/{name}", source, target)
        for name, domains in PAIRS.items()
        for source, target in (domains, domains[::-1])
        # With one image a class, the catalogue is too small a target.
        if target != "catalogue"
    }
    for source, target in itertools.permutations(OFFICE31, 2):
        tasks[f"office31/{source}-{target}"] = pair("office31", source, target)
    for target in ("usps", "mnist_m"):
        domains = {"source": digits("mnist_train"), "target": digits(f"{target}_test")}
        tasks[f"digits/{target}"] = domains
    return {name: task for name, task in tasks.items() if name.startswith((*(names or [""]),))}


def loaded(
    settings: Settings, folder: str, model: keras.Model | None = None, loader: Loader | None = None
) -> Job:
    given, listings = name_objects(settings)
    job = Job(resolve(given), loader or Loader(listings, model), lambda name: RunFolder(folder))
    job.load()
    return job


def trained(settings: Settings, model: keras.Model | None = None) -> tuple[Job, Choice]:
    """A run without its report and export."""
    with tempfile.TemporaryDirectory() as scratch:
        job = loaded(settings, scratch, model)
        return job, job.train()
