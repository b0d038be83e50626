"""The adaptation methods, one a file. Importing one adds it to `METHODS`."""

from tfuda.methods.afn import HAFN, SAFN
from tfuda.methods.base import METHODS, Method
from tfuda.methods.cdan import CDAN
from tfuda.methods.dann import DANN
from tfuda.methods.distillation import Distillation
from tfuda.methods.fine_tuning import FineTuning
from tfuda.methods.mcc import MCC
from tfuda.methods.mdd import MDD
from tfuda.methods.self_training import SelfTraining
from tfuda.methods.shot import SHOT, Statistics
from tfuda.methods.source_only import SourceOnly

__all__ = [
    "CDAN",
    "DANN",
    "HAFN",
    "MCC",
    "MDD",
    "METHODS",
    "SAFN",
    "SHOT",
    "Distillation",
    "FineTuning",
    "Method",
    "SelfTraining",
    "SourceOnly",
    "Statistics",
]
