"""Keras layers, one a file."""

import functools
from collections.abc import Callable

from tfuda.layers.ablated_trans_norm import ABLATIONS, AblatedTransNorm
from tfuda.layers.auto_dial import AutoDIAL
from tfuda.layers.domain_norm import DomainNorm
from tfuda.layers.gradient_reversal import GradientReversal
from tfuda.layers.l2_preserved_dropout import L2PreservedDropout
from tfuda.layers.trans_norm import TransNorm

DOMAIN_NORMS: dict[str, Callable[..., DomainNorm]] = {
    "transnorm": TransNorm,
    "autodial": AutoDIAL,
    **{f"transnorm:{a}": functools.partial(AblatedTransNorm, ablation=a) for a in ABLATIONS},
}

__all__ = [
    "ABLATIONS",
    "DOMAIN_NORMS",
    "AutoDIAL",
    "DomainNorm",
    "GradientReversal",
    "L2PreservedDropout",
    "TransNorm",
]
