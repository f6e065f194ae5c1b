"""Helpers for arguments that several operator families share."""

from __future__ import annotations

from collections.abc import Sequence, Sized

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, differ, show
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes.slicing import Entry

MOST_ENTRIES = 4096


def entries(b: Builder, integers: Value) -> list[Entry]:
    """The elements of an integer tensor. One that is unknown does not hide the known ones."""
    if integers.dtype.kind not in "iu":
        raise SourceError(f"sizes and positions must be integers, not {integers.dtype}")
    if (items := b.items(integers)) is not None:
        return list(items)
    if integers.rank == 1 and (joined := integers.made_by("Concat")):
        return [entry for part in joined.operands for entry in entries(b, part)]
    count = fixed(integers.size, "the length of a list of sizes or positions")
    if count > MOST_ENTRIES:
        raise SourceError(f"a list of {count} sizes is over the limit of {MOST_ENTRIES}")
    flat = b.reshape(b.cast(integers, I64), [count])
    return [b.slice(flat, 0, index, index + 1) for index in range(count)]


def known_sizes(listed: Sequence[Entry]) -> list[Dim | None]:
    return [None if isinstance(entry, Value) else entry for entry in listed]


def require_length(wanted: int, **lists: Sized | None) -> None:
    for name, given in lists.items():
        if given is not None and len(given) != wanted:
            raise SourceError(f"`{name}` must have {wanted} elements, but has {len(given)}")


def require_positive(**numbers: Dim) -> None:
    for name, number in numbers.items():
        if isinstance(number, int) and number < 1:
            raise SourceError(f"`{name}` must be positive, but is {number}")


def require_rank(x: Value, least: int, exact: bool = False) -> None:
    if x.rank < least or (exact and x.rank > least):
        wanted = f"{least}" if exact else f"{least} or more"
        raise SourceError(f"needs a tensor of rank {wanted}, but has shape {show(x.dims)}")


def require_shape(name: str, given: Value, wanted: Sequence[Dim]) -> None:
    if given.rank != len(wanted) or any(map(differ, given.dims, wanted)):
        raise SourceError(f"`{name}` must have shape {show(wanted)}, not {show(given.dims)}")


def per_channel(b: Builder, x: Value, parameter: Value, spare_axes: int = 0) -> Value:
    """One number for each position on axis 1 of `x`, in x's type, then `spare_axes` of size 1."""
    require_rank(x, 2)
    if differ(parameter.size, x.dims[1]):
        raise SourceError(
            f"a parameter of shape {show(parameter.dims)} does not fit {x.dims[1]} channels"
        )
    return b.reshape(b.cast(parameter, x.dtype), [parameter.size, *[1] * spare_axes])
