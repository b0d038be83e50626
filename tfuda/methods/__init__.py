"""The adaptation methods. A method is a head and a transfer loss; `base.py` trains them all."""

from tfuda.methods.afn import HAFN, SAFN
from tfuda.methods.base import Method
from tfuda.methods.cdan import CDAN
from tfuda.methods.dann import DANN
from tfuda.methods.mcc import MCC
from tfuda.methods.mdd import MDD
from tfuda.methods.self_training import SelfTraining
from tfuda.methods.source_only import SourceOnly

METHODS: dict[str, type[Method]] = {
    "source_only": SourceOnly,
    "dann": DANN,
    "cdan": CDAN,
    "mdd": MDD,
    "hafn": HAFN,
    "safn": SAFN,
    "mcc": MCC,
    "self_training": SelfTraining,
}
