"""Unsupervised domain adaptation for image classifiers, in Keras 3 on TensorFlow.

The names below are the public interface; the modules behind them may change.
"""

from tfuda import experimental
from tfuda.api.adapt import adapt
from tfuda.api.run import Run, load_run
from tfuda.api.train import train
from tfuda.data.pair import pair
from tfuda.data_format import channels_last
from tfuda.export import export_saved_model
from tfuda.layers import GradientReversal, L2PreservedDropout, TransNorm
from tfuda.methods import CDAN, DANN, HAFN, MCC, MDD, SAFN, SHOT, Method, SelfTraining, SourceOnly
from tfuda.surgery import fold_transnorm
from tfuda.training.adaptable import adaptable, replace_batchnorm
from tfuda.version import __version__

export_saved_model = channels_last()(export_saved_model)

__all__ = [
    "CDAN",
    "DANN",
    "HAFN",
    "MCC",
    "MDD",
    "SAFN",
    "SHOT",
    "GradientReversal",
    "L2PreservedDropout",
    "Method",
    "Run",
    "SelfTraining",
    "SourceOnly",
    "TransNorm",
    "__version__",
    "adapt",
    "adaptable",
    "experimental",
    "export_saved_model",
    "fold_transnorm",
    "load_run",
    "pair",
    "replace_batchnorm",
    "train",
]
