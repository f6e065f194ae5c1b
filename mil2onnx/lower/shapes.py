"""Operators that change a tensor's shape, or join, split, repeat and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import MOST_ENTRIES, entries, known_sizes, require_length
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I32
from onnxgen.ir.graph import Value
from onnxgen.recipes.slicing import Entry, vector

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@op("identity")
def identity(b: Builder, x: object) -> object:
    return x


@op("shape")
def shape_of(b: Builder, x: Value) -> Value:
    return b.sizes(x.dims, I32)


@op("reshape")
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    target = entries(b, shape)
    # A 0 copies a size. From ios17 the ranks may differ, and are matched from the right.
    copied: list[Dim] = [*[1] * len(target), *x.dims][x.rank :]
    target = [old if new == 0 else new for old, new in zip(copied, target, strict=True)]
    sizes = [size for size in target if not isinstance(size, Value)]
    if len(sizes) == len(target):
        return b.reshape(x, sizes)
    wanted = vector(b, target)
    y = b.Reshape(x, b.Where(b.Equal(wanted, 0), copied, wanted), allowzero=1)
    return b.refine(y, [None if size == -1 else size for size in known_sizes(target)])


@op("reshape_like", since=16)
def reshape_like(
    b: Builder,
    x: Value,
    ref_tensors: list[Value],
    begins: list[int],
    ends: list[int],
    end_masks: list[bool],
) -> Value:
    require_length(len(ref_tensors), begins=begins, ends=ends, end_masks=end_masks)
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return b.reshape(
        x, [n for ref, begin, end, mask in parts for n in ref.dims[begin : None if mask else end]]
    )


@op("flatten2d")
def flatten2d(b: Builder, x: Value, axis: int = 1) -> Value:
    return b.reshape(x, [d.product(x.dims[:axis]), d.product(x.dims[axis:])])


@op("expand_dims")
def expand_dims(b: Builder, x: Value, axes: list[int]) -> Value:
    return b.unsqueeze(x, axes)


@op("squeeze")
def squeeze(b: Builder, x: Value, axes: list[int] | None = None) -> Value:
    """Remove axes of size 1.

    A listed axis of another size than 1 stays. A listed dynamic one is taken to be 1.
    """
    if axes is None:
        return b.squeeze(x, [axis for axis in range(x.rank) if x.dims[axis] == 1])
    listed = set(map(x.axis, axes))
    return b.squeeze(x, [axis for axis in listed if not d.differ(x.dims[axis], 1)])


@op("transpose")
def transpose(b: Builder, x: Value, perm: list[int]) -> Value:
    return b.transpose(x, perm)


@op("stack")
def stack(b: Builder, values: list[Value], axis: int) -> Value:
    return b.concat([b.unsqueeze(value, [axis]) for value in values], axis)


@op("concat")
def concat(b: Builder, values: list[Value], axis: int, interleave: bool = False) -> Value:
    parts = [value if value.rank else b.unsqueeze(value, [0]) for value in values]
    if not interleave or len(parts) < 2:
        return b.concat(parts, axis)
    axis = parts[0].axis(axis)
    pairs = stack(b, parts, axis + 1)
    joined = pairs.dims[axis] * len(parts)
    return b.reshape(pairs, [*pairs.dims[:axis], joined, *pairs.dims[axis + 2 :]])


@op("split")
def split(
    b: Builder,
    x: Value,
    axis: int,
    num_splits: int | None = None,
    split_sizes: Value | None = None,
) -> list[Value]:
    axis = x.axis(axis)
    sizes = _split_sizes(b, x.dims[axis], num_splits, split_sizes)
    if len(sizes) == 1:
        return [x]
    types = [(x.dtype, [*x.dims[:axis], n, *x.dims[axis + 1 :]]) for n in known_sizes(sizes)]
    return b.append("Split", [x, vector(b, sizes)], types, {"axis": axis})


def _split_sizes(b: Builder, total: Dim, count: int | None, given: Value | None) -> Sequence[Entry]:
    sizes: Sequence[Entry]
    if given is not None:
        sizes = entries(b, given)
    elif count is None:
        raise SourceError("needs `num_splits` or `split_sizes`")
    elif not 0 < count <= MOST_ENTRIES:
        raise SourceError(f"`num_splits` must be from 1 to {MOST_ENTRIES}, but is {count}")
    else:
        sizes = [total // count] * count
    known = [size for size in sizes if not isinstance(size, Value)]
    if len(known) == len(sizes) and d.differ(sum(known), total):
        raise SourceError(f"parts of sizes {d.show(known)} do not add up to {total}")
    return sizes


@op("tile")
def tile(b: Builder, x: Value, reps: Value) -> Value:
    counts = entries(b, reps)
    require_length(x.rank, reps=counts)
    pairs = list(zip(x.dims, known_sizes(counts), strict=True))
    sizes = [None if count is None else size * count for size, count in pairs]
    if None not in sizes and all(1 in pair for pair in pairs):
        return b.expand(x, [size for size in sizes if size is not None])
    return b.refine(b.Tile(x, vector(b, counts)), sizes)


@op("pad")
def pad(
    b: Builder,
    x: Value,
    pad: Value,
    mode: Literal["constant", "reflect", "replicate"] = "constant",
    constant_val: float = 0.0,
) -> Value:
    amounts = entries(b, pad)
    if len(amounts) % 2 or len(amounts) > 2 * x.rank:
        raise SourceError(f"{len(amounts)} amounts of padding do not fit rank {x.rank}")
    amounts = [*[0] * (2 * x.rank - len(amounts)), *amounts]
    if all(amount == 0 for amount in amounts):
        return x
    known = known_sizes(amounts)
    sizes = [
        None if before is None or after is None else size + before + after
        for size, before, after in zip(x.dims, known[::2], known[1::2], strict=True)
    ]
    fill = constant_val if mode == "constant" else None
    y = b.Pad(x, vector(b, amounts[::2] + amounts[1::2]), fill, mode=_PAD_MODES[mode])
    return b.refine(y, sizes)
