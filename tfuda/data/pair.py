"""Pairing a user's own arrays or datasets."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfuda.training.batches import Batches
from tfuda.training.labels import checked_array, checked_class_numbers

_SHUFFLE_BYTES = 1 << 30
_SHUFFLE_EXAMPLES = 100_000


def pair(
    source: Any,
    target: Any,
    batch_size: int = 32,
    seed: int = 0,
    initial_step: int = 0,
    *,
    guesses: Any = None,
) -> tf.data.Dataset:
    """Yields `((source_images, target_images), source_labels)` for ever, shuffled.

    Args:
        source: `(images, labels)` as arrays, or a `tf.data.Dataset` or `PyDataset` of such pairs.
            Labels are class numbers or one-hot rows; those that are yielded are integers.
        target: Images as an array or a dataset. Any labels beside them are dropped.
        batch_size: Images per domain, over all replicas.
        seed: Decides the order. Arrays are shuffled whole, and a dataset through a buffer of up
            to 1 GiB, so a larger one should not be sorted by class.
        initial_step: The first batch to yield, for resuming. A dataset is read up to there.
        guesses: For a method's `teacher_weight`: a class for each target image, or -1 for none.
            The labels are then `(source_labels, guesses)`. Both domains must be arrays.
    """
    if batch_size < 1 or initial_step < 0 or seed < 0:
        raise ValueError(
            "`batch_size` must be positive, and `seed` and `initial_step` not negative. Received: "
            f"batch_size={batch_size}, seed={seed}, initial_step={initial_step}"
        )
    source, target = _without_python_loaders(source), _without_python_loaders(target)
    if not isinstance(source, tf.data.Dataset):
        source = _labelled_arrays(source)
    if not isinstance(target, tf.data.Dataset):
        target = np.asarray(target[0] if isinstance(target, tuple) else target)

    are_arrays = isinstance(source, tuple) and isinstance(target, np.ndarray)
    if guesses is not None and not (are_arrays and np.shape(guesses) == (len(target),)):
        raise ValueError(
            "`guesses` needs both domains as arrays, and one class for each target image. "
            f"Received: guesses of shape {np.shape(guesses)}"
        )
    if are_arrays:
        images, labels = source
        _check_domains(images.shape[1:], target.shape[1:], len(images), len(target))
        batches = Batches(
            images.__getitem__,
            labels,
            target.__getitem__,
            len(target),
            batch_size,
            seed,
            guesses=None if guesses is None else np.asarray(guesses, "int32"),
        )
        paired = batches.dataset(initial_step)
    else:
        paired = _pair_datasets(source, target, batch_size, seed).skip(initial_step)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return paired.with_options(options)


def _without_python_loaders(domain: Any) -> Any:
    if not isinstance(domain, keras.utils.PyDataset):
        if isinstance(domain, Iterator):
            raise ValueError(
                "A generator cannot be read again for each pass. Wrap the function that makes it "
                "in `tf.data.Dataset.from_generator`, or write a `keras.utils.PyDataset`. "
                f"Received: {type(domain).__name__}"
            )
        return domain

    def batch(index: int) -> Any:
        return keras.tree.lists_to_tuples(keras.tree.map_structure(np.asarray, domain[index]))

    def one_pass() -> Iterator:
        domain.on_epoch_begin()
        count = domain.num_batches
        yield from map(batch, itertools.count() if count is None else range(count))
        domain.on_epoch_end()

    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), batch(0)
    )
    return tf.data.Dataset.from_generator(one_pass, output_signature=signature)


def _labelled_arrays(source: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise ValueError(
            f"`source` must be `(images, labels)` or a dataset. Received: {type(source).__name__}"
        )
    images, labels = map(np.asarray, source)
    if labels.ndim not in (1, 2) or len(labels) != len(images):
        raise ValueError(
            f"The source needs one label for each of its {len(images)} images. "
            f"Received: labels of shape {labels.shape}"
        )
    return images, checked_array(labels)


def _pair_datasets(source: Any, target: Any, batch_size: int, seed: int) -> tf.data.Dataset:
    source, target = (
        domain
        if isinstance(domain, tf.data.Dataset)
        else tf.data.Dataset.from_tensor_slices(domain)
        for domain in (source, target)
    )
    sizes = int(source.cardinality()), int(target.cardinality())
    source = _labelled_examples(source)
    image = source.element_spec[0]
    target = target.map(
        lambda *parts: parts[0]["image"] if isinstance(parts[0], dict) else parts[0]
    )
    if target.element_spec.shape.rank == image.shape.rank + 1:
        target = target.unbatch()
    _check_domains(image.shape, target.element_spec.shape, *sizes)

    image_bytes = math.prod(side or 256 for side in image.shape) * image.dtype.size
    buffer = min(max(_SHUFFLE_BYTES // image_bytes, 1), _SHUFFLE_EXAMPLES)
    source, target = (
        domain.shuffle(buffer, seed=2 * seed + index)
        .repeat()
        .batch(batch_size, drop_remainder=True)
        for index, domain in enumerate((source, target))
    )
    paired = tf.data.Dataset.zip(source, target)
    return paired.map(lambda labelled, images: ((labelled[0], images), labelled[1])).prefetch(2)


def _labelled_examples(source: tf.data.Dataset) -> tf.data.Dataset:
    if isinstance(source.element_spec, dict) and {"image", "label"} <= source.element_spec.keys():
        source = source.map(lambda example: (example["image"], example["label"]))
    spec = source.element_spec
    if not isinstance(spec, tuple) or len(spec) != 2 or None in (s.shape.rank for s in spec):
        raise ValueError(
            "The source dataset must yield `(images, labels)`, with known ranks. "
            f"Received: element_spec={spec}"
        )
    images, labels = spec
    is_one_image = images.shape.rank == 3 and images.shape[0] and images.shape[-1] in (1, 3, 4)
    if labels.shape.rank and labels.shape[0] == images.shape[0] and not is_one_image:
        source = source.unbatch()
    if labels.dtype == tf.string or source.element_spec[1].shape.rank > 1:
        raise ValueError(
            "The source needs one label an image: a class number or a one-hot row. "
            f"Received: labels={labels}"
        )
    return source.map(lambda image, label: (image, checked_class_numbers(label[None])[0]))


def _check_domains(source_shape: Any, target_shape: Any, *sizes: int) -> None:
    if 0 in sizes:
        raise ValueError(f"Neither domain may be empty. Received: sizes={sizes}")
    if not tf.TensorShape(source_shape).is_compatible_with(target_shape):
        raise ValueError(
            "The two domains' images must have the same shape. "
            f"Received: source {tuple(source_shape)}, target {tuple(target_shape)}"
        )
