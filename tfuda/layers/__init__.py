"""Keras layers, one a file."""

from tfuda.layers.gradient_reversal import GradientReversal
from tfuda.layers.l2_preserved_dropout import L2PreservedDropout
from tfuda.layers.trans_norm import TransNorm

__all__ = ["GradientReversal", "L2PreservedDropout", "TransNorm"]
