"""The one way in which anything is trained: a run's model, a baseline or a candidate."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import keras
import numpy as np

from tfuda.fitting.candidate import Candidate
from tfuda.fitting.inputs import STATISTICS_BATCH, STATISTICS_IMAGES, Inputs
from tfuda.fitting.network import prepared_network, trainable_network
from tfuda.fitting.recipe import Recipe
from tfuda.methods import METHODS, Method
from tfuda.progress import format_duration
from tfuda.surgery.grow import wake_outputs
from tfuda.teachers import PseudoLabels
from tfuda.training.batches import Batches
from tfuda.training.devices import Devices, has_gpu
from tfuda.training.loop import Loop
from tfuda.training.resize import crop_view
from tfuda.types import DOMAINS, DomainName, Reader

logger = logging.getLogger(__name__)

_LONG_SECONDS = 300

# Makes the function that adds points to a method's curves.
Watcher = Callable[[Method, Recipe], Callable[[], Mapping[str, float]]]


@dataclasses.dataclass(frozen=True)
class FitOptions:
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
    options: FitOptions,
    name: str = "",
    head: Candidate | None = None,
    pseudo_labels: PseudoLabels | None = None,
    labels: np.ndarray | None = None,
) -> Candidate:
    """Trains by `recipe`, from its last checkpoint if it has one.

    Args:
        name: The subfolder for its checkpoints and curves.
        head: For a warm start, the candidate whose head it begins with.
        pseudo_labels: For the target images that training sees, if the recipe is taught.
        labels: For each target image, in place of those that the task has for training.
    """
    keras.utils.set_random_seed(recipe.config.seed)
    if recipe.learns_target_labels:
        labels = inputs.task.training_target_labels if labels is None else labels
        batches = _labelled_batches(recipe, inputs, labels)
    else:
        batches = _batches(recipe, inputs, pseudo_labels if recipe.is_taught else None)
    network = prepared_network(recipe, inputs, _sample(recipe, inputs, batches))
    method = _build_method(recipe, network, inputs, options, head)
    if not recipe.steps:
        return Candidate(recipe, method, {}, inputs)
    if method.makes_guesses():
        batches = dataclasses.replace(batches, guesses=method.guess_target(inputs.features(recipe)))

    is_slow = inputs.is_pretrained and not recipe.freeze_backbone and not has_gpu()
    curves = Loop(
        method,
        batches.dataset,
        options.devices,
        recipe.steps,
        options.checkpoint_every,
        checkpoint_dir=options.checkpoints / name,
        tensorboard_dir=options.tensorboard / (name or "train"),
        title=f"Training {recipe.method} + {recipe.norm}",
        announce_pace=functools.partial(_announce_pace, is_slow),
        watch=options.watcher(method, recipe) if options.watcher else None,
    ).run()
    return Candidate(recipe, method, curves, inputs)


def _batches(recipe: Recipe, inputs: Inputs, pseudo_labels: PseudoLabels | None) -> Batches:
    def stored(domain: DomainName) -> Reader:
        read, seen = _stored(recipe, inputs, domain), inputs.positions(domain)
        return lambda positions: read(seen[positions])

    has_source, count = _first_domain(recipe) == "source", len(inputs.positions("target"))
    matches_shares = has_source and recipe.warm_start
    return Batches(
        stored(_first_domain(recipe)),
        inputs.task.training_labels if has_source else np.zeros(count, "int32"),
        stored("target") if has_source and recipe.method != "source_only" else None,
        count,
        recipe.batch_size,
        recipe.config.seed or 0,
        recipe.balance_source and has_source,
        None if inputs.front(recipe, "source") else recipe.augmentation,
        guesses=pseudo_labels.weighted if pseudo_labels else None,
        likely_classes=pseudo_labels.classes if pseudo_labels and matches_shares else None,
    )


def _labelled_batches(recipe: Recipe, inputs: Inputs, labels: np.ndarray) -> Batches:
    """Of the source's examples, if any, followed by the labelled target's."""
    source_labels, labelled = inputs.task.training_labels, np.flatnonzero(labels >= 0)
    read_source, read_target = (_stored(recipe, inputs, domain) for domain in DOMAINS)

    def read(positions: np.ndarray) -> np.ndarray:
        is_source = positions < len(source_labels)
        source = read_source(positions[is_source])
        target = read_target(labelled[positions[~is_source] - len(source_labels)])
        examples = np.empty((len(positions), *target.shape[1:]), target.dtype)
        examples[is_source], examples[~is_source] = source, target
        return examples

    return Batches(
        read,
        np.concatenate([source_labels, labels[labelled]]),
        None,
        len(labelled),
        2 * recipe.batch_size if len(source_labels) else recipe.batch_size,
        recipe.config.seed or 0,
        recipe.balance_source,
        None if inputs.front(recipe, "source") else recipe.augmentation,
        scarce=len(labelled),
    )


def _stored(recipe: Recipe, inputs: Inputs, domain: DomainName) -> Reader:
    """Images before their crop, or the cached outputs of the network's frozen part."""
    is_cached = inputs.front(recipe, "source") is not None
    return inputs.reader(recipe, domain) if is_cached else inputs.task.images(domain).read


def _first_domain(recipe: Recipe) -> DomainName:
    """Without the source, a batch holds target images only."""
    return "source" if METHODS[recipe.method].needs_source and recipe.steps else "target"


def _sample(recipe: Recipe, inputs: Inputs, batches: Batches) -> Iterator[np.ndarray]:
    """Centre crops, with the class shares that training will have."""
    sample, _ = dataclasses.replace(batches, batch_size=STATISTICS_BATCH).samplers()
    for step in range(STATISTICS_IMAGES // STATISTICS_BATCH):
        examples = batches.read_source(sample(step))
        if not inputs.front(recipe, "source"):
            examples = crop_view(examples, inputs.backbone.image_size, 0).astype("float32")
        yield examples


def _build_method(
    recipe: Recipe,
    network: keras.Model,
    inputs: Inputs,
    options: FitOptions,
    head: Candidate | None,
) -> Method:
    parameters = dataclasses.asdict(recipe.config)
    if head:
        parameters["norm"] = head.method.config.norm
    with options.devices.strategy.scope():
        arguments = inputs.student.method_arguments(trainable_network(recipe, network))
        backbone, classes = arguments.pop("backbone"), len(inputs.task.class_names)
        method = METHODS[recipe.method](
            backbone, classes, dtype=recipe.precision, **arguments, **parameters
        )
        method.compile(jit_compile="auto" if options.xla is None else options.xla)
    if head:
        method.start_from(head.method)
    if inputs.own and recipe.steps:
        wake_outputs(method.output_layer)
    return method


def _announce_pace(is_slow: bool, seconds: float, steps_left: int) -> None:
    if is_slow and seconds * steps_left > _LONG_SECONDS:
        logger.warning(
            f"There is no GPU: at {seconds:.1f} seconds a step, fine-tuning will take about "
            f"{format_duration(seconds * steps_left)}. --train_from, or a smaller backbone or "
            "--image_size, is faster, and --freeze_backbone takes minutes."
        )
