"""The one way in which anything is trained: a run's model, a baseline or a candidate."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfuda.fitting.candidate import Candidate
from tfuda.fitting.inputs import STATISTICS_BATCH, STATISTICS_IMAGES, Inputs
from tfuda.fitting.network import prepared_network, trainable_network
from tfuda.fitting.recipe import Recipe
from tfuda.fitting.teacher import ROUNDS, Teacher, Witness
from tfuda.methods import METHODS, Method
from tfuda.progress import format_duration
from tfuda.training.batches import Batches
from tfuda.training.devices import Devices, has_gpu
from tfuda.training.loop import Loop
from tfuda.types import DomainName, Reader

logger = logging.getLogger(__name__)

_LONG_SECONDS = 300

# Makes the function that adds points to a method's curves.
Watcher = Callable[[Method, Recipe], Callable[[], Mapping[str, float]]]


@dataclasses.dataclass(frozen=True)
class Workplace:
    """Where fits run and keep their checkpoints. None of it changes a result."""

    devices: Devices
    checkpoints: Path
    tensorboard: Path
    checkpoint_every: int
    xla: bool | None
    watcher: Watcher | None = None


def fit(
    recipe: Recipe,
    inputs: Inputs,
    place: Workplace,
    name: str = "",
    head: Candidate | None = None,
    witnesses: Sequence[Witness] = (),
) -> Candidate:
    """Trains by `recipe`, from its last checkpoint if it has one.

    Args:
        name: The subfolder for its checkpoints and curves.
        head, witnesses: For a warm start: whose head it begins with, and whose guesses.
    """
    keras.utils.set_random_seed(recipe.config.seed)
    needs_source = METHODS[recipe.method].needs_source
    batches, teacher = _plain_batches(recipe, inputs), None
    if witnesses and recipe.method != "source_only":
        teacher = Teacher(inputs, batches.target_count, place.devices)
        first = teacher.begin_with(witnesses)
        if not needs_source:
            # With no source to hold it in place, the network starts as its teacher.
            starts_anew = first.recipe.target_statistics
            norm = recipe.norm if starts_anew else "bn"
            recipe = dataclasses.replace(recipe, target_statistics=starts_anew, norm=norm)

    def taught() -> Batches:
        if teacher is None:
            return batches
        likely, guesses, _ = teacher.opinion
        if not needs_source:
            return dataclasses.replace(batches, labels=guesses)
        return dataclasses.replace(batches, guesses=guesses, likely_classes=likely)

    network = prepared_network(recipe, inputs, _sample(recipe, inputs, taught()))
    method = _build_method(recipe, network, inputs, place, head)
    if not recipe.steps:
        return Candidate(recipe, method, {}, inputs)
    lacks_guesses = False
    if teacher is None and method.makes_guesses():
        features = inputs.features(recipe)
        batches = dataclasses.replace(batches, guesses=method.guess_target(features))
        given = features.target_labels
        lacks_guesses = bool(given.min() < 0 and np.all(batches.guesses == given))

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
        checkpoint_dir=place.checkpoints / name,
        tensorboard_dir=place.tensorboard / (name or "train"),
        title=f"Training {recipe.method} + {recipe.norm}",
        announce_pace=functools.partial(_announce_pace, is_slow),
        watch=place.watcher(method, recipe) if place.watcher else None,
        refresh=refresh,
        state=teacher.state if teacher else [],
    ).run()
    return Candidate(recipe, method, curves, inputs, lacks_guesses)


def _plain_batches(recipe: Recipe, inputs: Inputs) -> Batches:
    is_cached = inputs.front(recipe, "source") is not None

    def stored(domain: DomainName) -> Reader:
        return inputs.reader(recipe, domain) if is_cached else inputs.task.images(domain).read

    first, count = _first_domain(recipe), inputs.count(recipe, "target")
    return Batches(
        stored(first),
        inputs.task.training_labels if first == "source" else np.full(count, -1),
        stored("target") if first == "source" and recipe.method != "source_only" else None,
        count,
        recipe.batch_size,
        recipe.config.seed or 0,
        recipe.balance_source and first == "source",
        None if is_cached else recipe.augmentation,
    )


def _first_domain(recipe: Recipe) -> DomainName:
    """Without the source, batches are of the target, with its guesses for labels."""
    return "source" if METHODS[recipe.method].needs_source and recipe.steps else "target"


def _sample(recipe: Recipe, inputs: Inputs, batches: Batches) -> Iterator[np.ndarray]:
    """Centre crops, with the class shares that training will have."""
    sample, _ = dataclasses.replace(batches, batch_size=STATISTICS_BATCH).samplers()
    for step in range(STATISTICS_IMAGES // STATISTICS_BATCH):
        yield inputs.reader(recipe, _first_domain(recipe))(sample(step))


def _build_method(
    recipe: Recipe, network: keras.Model, inputs: Inputs, place: Workplace, head: Candidate | None
) -> Method:
    parameters = dataclasses.asdict(recipe.config)
    if head:
        parameters["norm"] = head.method.config.norm
    with place.devices.strategy.scope():
        network = trainable_network(recipe, network)
        if inputs.own:
            network, *parameters["head"] = network.layers[1:]
        classes = len(inputs.task.class_names)
        method = METHODS[recipe.method](network, classes, dtype=recipe.precision, **parameters)
        method.compile(jit_compile="auto" if place.xla is None else place.xla)
    if head:
        method.start_from(head.method)
    return method


def _announce_pace(is_slow: bool, seconds: float, steps_left: int) -> None:
    if is_slow and seconds * steps_left > _LONG_SECONDS:
        logger.warning(
            f"There is no GPU: at {seconds:.1f} seconds a step, fine-tuning will take about "
            f"{format_duration(seconds * steps_left)}. --train_from, or a smaller backbone or "
            "--image_size, is faster, and --freeze_backbone takes minutes."
        )
