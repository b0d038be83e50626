"""Switches off TensorFlow's bookkeeping, which takes longer than a tiny network's arithmetic."""

import functools
import typing

import keras
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.util import tf_stack


def skip_bookkeeping():
    # These wrap each call of a layer, and a failing test is easier to read without them.
    keras.config.disable_traceback_filtering()
    tf.debugging.disable_traceback_filtering()
    # Each node of a graph records the Python stack that made it, for error messages alone.
    tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
    # Before Python 3.12, each `isinstance` of a protocol lists the protocol's members again.
    typing._get_protocol_attrs = functools.cache(typing._get_protocol_attrs)
    # The autotuner's thread sleeps for seconds, and closing an iterator may wait for it.
    untuned = tf.data.Options()
    untuned.autotune.enabled = False
    tf.data.Dataset._apply_debug_options = lambda dataset: dataset.with_options(untuned)


def optimize_graphs(is_wanted):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_wanted})


def are_graphs_optimized():
    return not tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]


def run_eager_operations_directly():
    """By default each new one is first compiled as a function. This starts TensorFlow's runtime."""
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
