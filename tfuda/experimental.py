"""What exists to reproduce the TransNorm paper's comparisons, in its Tables 5 and 6."""

from tfuda.layers.ablated_trans_norm import AblatedTransNorm
from tfuda.layers.auto_dial import AutoDIAL
from tfuda.surgery.adabn import adabn
from tfuda.surgery.replace import replace_batchnorm_with

__all__ = ["AblatedTransNorm", "AutoDIAL", "adabn", "replace_batchnorm_with"]
