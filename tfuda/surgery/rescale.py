"""Bringing kernels to the scale that the papers' learning rates were made for."""

import keras
import numpy as np

from tfuda.surgery.fuse import fusable_pairs
from tfuda.surgery.rewrite import Replacement, rewrite


def rescale_kernels(model: keras.Model) -> keras.Model:
    """Returns a copy of `model` with the same outputs, and a median filter norm of 1.

    A batch norm cancels the scale of the kernel before it, so SGD turns a kernel that is ten times
    larger a hundred times more slowly. Only such kernels change, with their norms' statistics.

    Args:
        model: A Functional or built Sequential model, before `replace_batchnorm`.
    """
    replacements = {}
    for linear, norm in fusable_pairs(model).items():
        filters = linear.kernel.numpy().reshape(-1, *norm.moving_mean.shape)
        scale = float(np.median(np.linalg.norm(filters, axis=0))) or 1.0
        replacements[linear] = Replacement(
            type(linear).from_config(linear.get_config()),
            [weight / scale for weight in linear.get_weights()],
        )
        *parameters, mean, variance = norm.get_weights()
        replacements[norm] = Replacement(
            type(norm).from_config(norm.get_config() | {"epsilon": norm.epsilon / scale**2}),
            [*parameters, mean / scale, variance / scale**2],
        )
    return rewrite(model, replacements.get)
