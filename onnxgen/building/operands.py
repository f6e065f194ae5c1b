"""Checks for what a lowering assumes of its operands before the builder can look at them."""

from __future__ import annotations

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.ir.dims import show
from onnxgen.ir.graph import Value


def require_rank(rank: int, *, or_more: bool = False, **operands: Value) -> None:
    """Refuse operands of another rank. Each keyword names its operand in the message."""
    for name, x in operands.items():
        if x.rank < rank or (x.rank > rank and not or_more):
            wanted = f"{rank} or more" if or_more else rank
            raise SourceError(f"`{name}` must have rank {wanted}, but its shape is {show(x.dims)}")


def require_integer(dtype: DType, what: str) -> None:
    if dtype.kind not in "iu":
        raise SourceError(f"{what} must have an integer type, not {dtype}")
