"""A benchmark's runs. They go the way of any run, and keep their figures but no model."""

import functools
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfuda.backbones.inference import infer
from tfuda.config.settings import Settings
from tfuda.errors import InputError
from tfuda.evaluation.accuracy import accuracy
from tfuda.evaluation.distance import a_distance
from tfuda.fitting.candidate import Candidate, batch_size_for_inference
from tfuda.fitting.recipe import Recipe
from tfuda.methods import Method
from tfuda.run import scoring
from tfuda.run.choice_record import describe_choice
from tfuda.run.folder import RunFolder, write_json
from tfuda.run.job import Job
from tfuda.run.loader import Loader
from tfuda.run.tables import write_predictions

WATCHED_ACCURACY = "target_accuracy_using_labels"
_WATCHED_IMAGES = 400


def prepare_job(settings: Settings, loader: Loader, root: Path) -> Job:
    if settings.strategy == "multi_worker":
        raise InputError("A benchmark runs on one machine. Give each machine its own --tasks.")
    # Its result has another name, so that no one takes the folder for a run with a model.
    job = Job(settings, loader, lambda name: RunFolder(root / name, metrics="result.json"))
    job.load()
    if job.key.labels.max() < 0:
        raise InputError(
            f"{settings.target} has no labels of the source's classes, and a benchmark scores "
            "by them. To adapt to an unlabelled target, use tfuda train."
        )
    job.check_folder()
    return job


def finish_job(job: Job) -> None:
    folder, names = job.folder, job.inputs.task.class_names
    with folder.locked():
        if folder.is_finished:
            return
        start = time.perf_counter()
        choice = job.train(functools.partial(_watch_accuracy, job))
        result = {
            "class_names": names,
            **scoring.accuracies(choice.model, job.key, job.settings.ten_crop),
            "scores": choice.model.scores,
            **_feature_diagnostics(choice.model),
            **describe_choice(choice, job.plan, job.key),
            "curves": choice.model.curves,
            "seconds": round(time.perf_counter() - start, 1),
            "versions": scoring.library_versions(),
        }
        write_predictions(folder.predictions, job.key.paths, names, choice.model.target)
        write_json(folder.metrics, result | job.identity)
        shutil.rmtree(folder.checkpoints)


def _feature_diagnostics(model: Candidate) -> dict[str, float | None]:
    """The papers' views of the trained features, on a sample of each domain."""
    source, target = model.source.features, model.target.features
    norms = {
        f"{domain}_feature_norm": float(np.linalg.norm(features, axis=1).mean())
        for domain, features in (("source", source), ("target", target))
        if len(features)
    }
    return {"a_distance": a_distance(source, target), **norms}


def _watch_accuracy(job: Job, method: Method, recipe: Recipe) -> Callable[[], dict[str, float]]:
    positions = np.flatnonzero(job.key.labels >= 0)[:_WATCHED_IMAGES]
    size = batch_size_for_inference(recipe, job.inputs)
    chunks = np.array_split(positions, max(len(positions) // size, 1))
    read = job.inputs.reader(recipe, "target")
    predict = tf.function(functools.partial(infer, method), reduce_retracing=True, autograph=False)

    def watch() -> dict[str, float]:
        classes = np.concatenate([np.argmax(predict(read(chunk)), 1) for chunk in chunks])
        return {WATCHED_ACCURACY: accuracy(job.key.labels[positions], classes) or 0.0}

    return watch
