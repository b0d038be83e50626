"""Type aliases shared by the whole package."""

from typing import Any, Literal, TypeAlias

# Keras has no static type that covers its backends' tensors.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
DomainName: TypeAlias = Literal["source", "target"]

# The order of the domains in a batch, and in a TransNorm's statistics.
DOMAINS: tuple[DomainName, DomainName] = ("source", "target")
