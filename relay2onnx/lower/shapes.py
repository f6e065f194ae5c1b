"""Operators that rearrange, join, split or repeat a tensor."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from irsource.errors import SourceError
from irsource.limits import MAX_INLINED_NODES, MAX_RANK
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import Dim, differ, show
from onnxgen.ir.dtypes import I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import on_axis
from relay2onnx.lower.arguments import flatten_if_no_axis
from relay2onnx.lower.registry import element_type, op

# The codes of `reshape`.
COPY, INFER, COPY_REST, MERGE, SPLIT = 0, -1, -2, -3, -4


def reshaped_sizes(source: Sequence[Dim], codes: Sequence[Dim], allowzero: bool) -> list[Dim]:
    """The sizes that `codes` ask for. A -1 is left for the builder to fill in."""
    unread, pending = deque(source), deque(codes)
    sizes: list[Dim] = []

    def read(queue: deque[Dim]) -> Dim:
        if not queue:
            raise SourceError(f"the codes {show(codes)} do not fit the shape {show(source)}")
        return queue.popleft()

    while pending:
        code = pending.popleft()
        if code == COPY and not allowzero:
            sizes.append(read(unread))
        elif code == COPY_REST:
            sizes += unread
            unread.clear()
        elif code == MERGE:
            sizes.append(read(unread) * read(unread))
        elif code == SPLIT:
            whole, first, second = read(unread), read(pending), read(pending)
            if {first, second} == {0, INFER}:
                raise SourceError(f"the codes {show(codes)} split a size by 0")
            sizes.append(whole // second if first == INFER else first)
            sizes.append(whole // first if second == INFER else second)
        else:
            sizes.append(code)
            if unread:
                unread.popleft()
    return sizes


@op("reshape")
def reshape(b: Builder, data: Value, *, newshape: list[int], allowzero: bool = False) -> Value:
    return b.reshape(data, reshaped_sizes(data.dims, newshape, allowzero))


@op("contrib_reverse_reshape")
def reverse_reshape(
    b: Builder, data: Value, *, newshape: list[int], allowzero: bool = False
) -> Value:
    return b.reshape(data, reshaped_sizes(data.dims[::-1], newshape[::-1], allowzero)[::-1])


@op("reshape_like")
def reshape_like(
    b: Builder,
    data: Value,
    like: Value,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Value:
    after = () if lhs_end is None else data.dims[lhs_end:]
    return b.reshape(data, [*data.dims[:lhs_begin], *like.dims[rhs_begin:rhs_end], *after])


@op("expand_dims")
def expand_dims(b: Builder, data: Value, *, axis: int, num_newaxis: int = 1) -> Value:
    if not 0 <= num_newaxis <= MAX_RANK:
        raise SourceError(f"cannot add {num_newaxis} axes")
    first = data.axis(axis, 1)
    return b.unsqueeze(data, range(first, first + num_newaxis))


@op("squeeze")
def squeeze(b: Builder, data: Value, *, axis: list[int] | None = None) -> Value:
    if axis is None:
        axis = [index for index, size in enumerate(data.shape) if size == 1]
    if any(differ(data.dims[data.axis(index)], 1) for index in axis):
        raise SourceError(f"the axes {axis} of shape {show(data.dims)} are not all of size 1")
    return b.squeeze(data, axis)


@op("transpose")
def transpose(b: Builder, data: Value, *, axes: list[int] | None = None) -> Value:
    return b.transpose(data, axes or reversed(range(data.rank)))


@op("concatenate")
def concatenate(b: Builder, parts: list[Value], *, axis: int = 0) -> Value:
    return b.concat(parts, axis)


@op("stack")
def stack(b: Builder, parts: list[Value], *, axis: int = 0) -> Value:
    return b.concat([b.unsqueeze(part, [axis]) for part in parts], axis)


@op("split")
def split(
    b: Builder, data: Value, *, indices_or_sections: int | list[int], axis: int = 0
) -> list[Value]:
    size = data.dims[data.axis(axis)]
    if isinstance(indices_or_sections, list):
        cuts: list[Dim] = [0, *indices_or_sections, size]
        sizes = [stop - start for start, stop in pairwise(cuts)]
    else:
        count = indices_or_sections
        if not 0 < count <= MAX_INLINED_NODES or differ(size % count, 0):
            raise SourceError(f"axis {axis} of {show(data.dims)} has no {count} equal parts")
        sizes = [size // count] * count
    if len(sizes) == 1:
        return [data]
    return b.multi("Split", data, sizes, outputs=len(sizes), axis=data.axis(axis))


@op("broadcast_to")
def broadcast_to(b: Builder, data: Value, *, shape: list[int], dtype: str = "") -> Value:
    return b.expand(data, shape)


@op("broadcast_to_like")
def broadcast_to_like(b: Builder, data: Value, like: Value) -> Value:
    return b.expand(data, like.dims)


def tiled(b: Builder, data: Value, repeats: Value) -> Value:
    """Tile the data by `repeats`.

    The shorter of the shape and `repeats` is filled up with ones in front.
    """
    require_rank(1, reps=repeats)
    (count,) = repeats.shape
    data = b.unsqueeze(data, range(count - data.rank))
    parts = [b.sizes([1])] * (data.rank - count) + [b.cast(repeats, I64)]
    return b.Tile(data, b.concat(parts, 0)) if data.rank else data


@op("tile")
def tile(b: Builder, data: Value, *, reps: list[int]) -> Value:
    return tiled(b, data, b.sizes(reps))


@op("repeat")
def repeat(b: Builder, data: Value, *, repeats: int, axis: int | None = None) -> Value:
    data, axis = flatten_if_no_axis(b, data, axis)
    before, size, after = data.dims[:axis], data.dims[axis], data.dims[axis + 1 :]
    copies = b.expand(b.unsqueeze(data, [axis + 1]), [*before, size, repeats, *after])
    return b.reshape(copies, [*before, size * repeats, *after])


@op("meshgrid")
def meshgrid(
    b: Builder, parts: list[Value], *, indexing: Literal["ij", "xy"] = "ij"
) -> list[Value]:
    axes = list(range(len(parts)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    sizes = [parts[axis].size for axis in axes]
    return [
        b.expand(on_axis(b, b.reshape(part, [part.size]), axis, len(parts)), sizes)
        for part, axis in zip(parts, axes, strict=True)
    ]


@op("shape_of")
def shape_of(b: Builder, data: Value, *, dtype: str = "") -> Value:
    return b.sizes(data.dims, element_type(dtype, I32))


@op("ndarray_size")
def ndarray_size(b: Builder, data: Value, *, dtype: str = "") -> Value:
    return b.size(data.size, element_type(dtype, I32))
