"""A benchmark's runs. They share what they load, and keep their figures but no model."""

import dataclasses
import functools
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfuda.backbones import load_backbone
from tfuda.backbones.inference import infer
from tfuda.errors import InputError
from tfuda.evaluation.accuracy import accuracy
from tfuda.experiment import scoring
from tfuda.experiment.domains import Domains, TargetKey, find_domains, load_domains
from tfuda.experiment.folder import RunFolder, write_json
from tfuda.experiment.predict import write_predictions
from tfuda.experiment.protocols import apply_protocols
from tfuda.experiment.resolve import complete, run_name
from tfuda.experiment.selection import train_model
from tfuda.experiment.settings import Settings
from tfuda.experiment.trainer import Trainer
from tfuda.methods import Method
from tfuda.training.devices import Devices

WATCHED_ACCURACY = "target_accuracy_using_labels"
_WATCHED_IMAGES = 400


class ResultFolder(RunFolder):
    """Finished once it has `result.json`, so that no one takes it for a run with a model."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.metrics = self.path / "result.json"


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that has passed its checks.

    Attributes:
        all_class_names: The source's, before any protocol narrowed them.
    """

    trainer: Trainer
    key: TargetKey
    all_class_names: list[str]

    def result(self) -> dict[str, Any] | None:
        folder = self.trainer.folder
        return folder.read_metrics() if folder.is_finished else None

    def finish(self) -> None:
        trainer, folder = self.trainer, self.trainer.folder
        with folder.locked():
            if folder.is_finished:
                return
            identity = folder.begin(trainer.settings, trainer.fingerprints)
            start = time.perf_counter()
            selection = train_model(trainer, self._watch_accuracy)
            model = selection.model
            result = {
                "class_names": trainer.domains.class_names,
                **scoring.accuracies(model.outcomes, trainer.domains, self.key),
                "scores": model.scores,
                "selection": scoring.describe_selection(selection, self.key),
                "curves": model.trained.curves,
                "seconds": round(time.perf_counter() - start, 1),
                "versions": scoring.library_versions(),
            }
            target, names = model.outcomes.target, trainer.domains.class_names
            write_predictions(
                folder.predictions, self.key.paths, names, target.classes, target.confidence
            )
            write_json(folder.metrics, result | identity)
            shutil.rmtree(folder.checkpoints)

    def _watch_accuracy(self, method: Method, settings: Settings) -> Callable[[], dict[str, float]]:
        positions = np.flatnonzero(self.key.labels >= 0)[:_WATCHED_IMAGES]
        chunks = np.array_split(positions, max(len(positions) // settings.inference_batch_size, 1))
        read = self.trainer.inputs(settings, "target")
        predict = tf.function(
            functools.partial(infer, method), reduce_retracing=True, autograph=False
        )

        def watch() -> dict[str, float]:
            classes = np.concatenate([np.argmax(predict(read(chunk)), 1) for chunk in chunks])
            return {WATCHED_ACCURACY: accuracy(self.key.labels[positions], classes) or 0.0}

        return watch


class Jobs:
    """Makes jobs under one folder, loading each backbone and each task once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._backbone = functools.cache(load_backbone)
        self._tasks: dict[tuple, tuple[Domains, TargetKey]] = {}

    def prepare(self, settings: Settings) -> Job:
        if settings.strategy == "multi_worker":
            raise InputError("A benchmark runs on one machine. Give each machine its own --tasks.")
        devices = Devices(settings.strategy)
        backbone = settings.load_backbone(self._backbone)
        settings = complete(settings, backbone.image_size, devices.replicas)
        task = settings.source, settings.target, settings.resize_to
        if task not in self._tasks:
            self._tasks[task] = load_domains(settings, *find_domains(settings))
        whole, whole_key = self._tasks[task]
        domains, key = apply_protocols(settings, whole, whole_key)
        if key.labels.max() < 0:
            raise InputError(
                f"{settings.target} has no labels of the source's classes, and a benchmark scores "
                "by them. To adapt to an unlabelled target, use tfuda train."
            )
        folder = ResultFolder(self._root / run_name(settings))
        trainer = Trainer(settings, backbone, domains, devices, folder)
        folder.check_contents(trainer.fingerprints)
        return Job(trainer, key, whole.class_names)
