"""Labels in the forms that Keras users have them, as class numbers."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfuda.types import Tensor

# TensorFlow's own error for a label out of range starts likewise.
BAD_LABEL = "Received a label value"


def class_numbers(labels: Tensor) -> Tensor:
    """For a batch of integers, whole floats, a column of either, or one-hot rows."""
    labels = tf.convert_to_tensor(labels)
    if labels.shape.rank == 2 and (labels.shape[1] or 1) > 1:
        return tf.argmax(tf.cast(labels, tf.float32), axis=1, output_type=tf.int32)
    return tf.reshape(labels if labels.dtype.is_integer else tf.cast(labels, tf.int32), (-1,))


def checked_class_numbers(labels: Tensor, classes: int | None = None) -> Tensor:
    """Like `class_numbers`, but fails on any other labels. It is for `tf.data`, or eager use."""
    numbers, values = class_numbers(labels), tf.cast(labels, tf.float32)
    if values.shape.rank == 2 and (values.shape[1] or 1) > 1:
        is_class = tf.abs(tf.reduce_sum(values, axis=1) - 1) < 0.01
    else:
        is_class = tf.equal(values, tf.round(values))
    is_valid, rule = tf.reduce_all(is_class), "a class number or a one-hot row"
    if classes:
        is_valid &= tf.reduce_all((numbers >= 0) & (tf.cast(numbers, tf.int64) < classes))
        rule += f" for num_classes={classes}; classes count from 0 to {classes - 1}"
    with tf.control_dependencies([tf.debugging.Assert(is_valid, [f"{BAD_LABEL} not {rule}."])]):
        return tf.identity(numbers)


def checked_array(labels: Any, classes: int | None = None) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"The labels must be class numbers. Received: dtype={labels.dtype}")
    try:
        return checked_class_numbers(labels, classes).numpy()
    except tf.errors.InvalidArgumentError as error:
        raise as_value_error(error) from None


def as_value_error(error: tf.errors.OpError) -> ValueError:
    """Keeps the sentence about the label, of all that TensorFlow says."""
    sentence = error.message[error.message.index(BAD_LABEL) :].splitlines()[0]
    return ValueError(sentence.rstrip("]'").split("  Label values")[0])
