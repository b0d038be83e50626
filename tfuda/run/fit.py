"""The one way in which anything is trained: a run's model, a baseline or a candidate."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfuda.methods import METHODS, Method
from tfuda.progress import format_duration
from tfuda.run.candidate import Candidate
from tfuda.run.folder import RunFolder
from tfuda.run.inputs import STATISTICS_BATCH, STATISTICS_IMAGES, Inputs
from tfuda.run.network import batch_norms, prepared_network, trainable_network
from tfuda.run.recipe import Recipe
from tfuda.run.teacher import ROUNDS, Teacher
from tfuda.training.batches import Batches
from tfuda.training.devices import Devices, has_gpu
from tfuda.training.loop import Loop
from tfuda.types import DomainName, Reader

logger = logging.getLogger(__name__)

# Makes the function that adds points to a method's curves.
Watcher = Callable[[Method, Recipe], Callable[[], Mapping[str, float]]]


@dataclasses.dataclass(frozen=True)
class Workplace:
    """Where fits run and keep their checkpoints. None of it changes a result."""

    devices: Devices
    folder: RunFolder
    checkpoint_every: int
    xla: bool | None
    watcher: Watcher | None = None


def fit(
    recipe: Recipe,
    inputs: Inputs,
    place: Workplace,
    name: str = "",
    head: Candidate | None = None,
    first_teacher: Candidate | None = None,
) -> Candidate:
    """Trains by `recipe`, from its last checkpoint if it has one.

    Args:
        name: The subfolder for its checkpoints and curves.
        head, first_teacher: For a warm start: whose head it begins with, and whose guesses.
    """
    keras.utils.set_random_seed(recipe.config.seed)
    batches, teacher = _plain_batches(recipe, inputs), None
    if first_teacher and batches.read_target:
        teacher = Teacher(inputs, batches.target_count, place.devices)
        keeps_domains_apart = recipe.layer_norm != "bn" and batch_norms(inputs.backbone.model)
        teacher.begin_with(first_teacher, head if keeps_domains_apart else None)

    def taught() -> Batches:
        if teacher is None:
            return batches
        likely, guesses, _ = teacher.opinion
        return dataclasses.replace(batches, guesses=guesses, likely_classes=likely)

    network = prepared_network(recipe, inputs, _source_sample(recipe, inputs, taught()))
    method = _build_method(recipe, network, len(inputs.task.class_names), place, head)
    if teacher is None and method.makes_guesses():
        batches = dataclasses.replace(batches, guesses=method.guess_target(inputs.features(recipe)))

    def make_dataset(step: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        return taught().dataset(step, context)

    def refresh(step: int) -> bool:
        is_due = step * ROUNDS // recipe.steps > (step - 1) * ROUNDS // recipe.steps
        if teacher and is_due:
            teacher.reconsider(method, recipe)
        return bool(teacher and is_due)

    is_slow = inputs.is_pretrained and not recipe.freeze_backbone and not has_gpu()
    curves = Loop(
        method,
        make_dataset,
        place.devices,
        recipe.steps,
        place.checkpoint_every,
        checkpoint_dir=place.folder.checkpoints / name,
        tensorboard_dir=place.folder.tensorboard / (name or "train"),
        title=f"Training {recipe.method} + {recipe.norm}",
        announce_pace=functools.partial(_announce_pace, is_slow),
        watch=place.watcher(method, recipe) if place.watcher else None,
        refresh=refresh,
        state=teacher.state if teacher else [],
    ).run()
    return Candidate(recipe, method, curves, inputs)


def _plain_batches(recipe: Recipe, inputs: Inputs) -> Batches:
    is_cached = inputs.front(recipe, "source") is not None

    def stored(domain: DomainName) -> Reader:
        return inputs.reader(recipe, domain) if is_cached else inputs.task.images(domain).read

    return Batches(
        stored("source"),
        inputs.task.training_labels,
        None if recipe.method == "source_only" else stored("target"),
        inputs.count(recipe, "target"),
        recipe.batch_size,
        recipe.config.seed or 0,
        recipe.balance_source,
        None if is_cached else recipe.augmentation,
    )


def _source_sample(recipe: Recipe, inputs: Inputs, batches: Batches) -> Iterator[np.ndarray]:
    """Centre crops, with the class shares that training will have."""
    sample, _ = dataclasses.replace(batches, batch_size=STATISTICS_BATCH).samplers()
    for step in range(STATISTICS_IMAGES // STATISTICS_BATCH):
        yield inputs.reader(recipe, "source")(sample(step))


def _build_method(
    recipe: Recipe, network: keras.Model, classes: int, place: Workplace, head: Candidate | None
) -> Method:
    parameters = dataclasses.asdict(recipe.config)
    if head:
        parameters["norm"] = head.method.config.norm
    with place.devices.strategy.scope():
        network = trainable_network(recipe, network)
        method = METHODS[recipe.method](network, classes, dtype=recipe.precision, **parameters)
        method.compile(jit_compile="auto" if place.xla is None else place.xla)
    if head:
        method.start_from(head.method)
    return method


def _announce_pace(is_slow: bool, seconds: float, steps_left: int) -> None:
    if is_slow:
        logger.warning(
            f"There is no GPU: at {seconds:.1f} seconds a step, fine-tuning will take about "
            f"{format_duration(seconds * steps_left)}. --backbone=ResNet18, a smaller --image_size "
            "or --train_from is faster, and --freeze_backbone takes minutes."
        )
