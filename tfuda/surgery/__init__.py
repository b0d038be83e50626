"""Rewriting a model's graph into a new model."""

from tfuda.surgery.fold import fold_transnorm
from tfuda.surgery.replace import replace_batchnorm

__all__ = ["fold_transnorm", "replace_batchnorm"]
