"""Writes to a slice of a tensor. A write to a state stays one pseudo-op until it is split.

SLICE_UPDATE(x, update, start_0, stop_0, start_1, ...) has two int64 [1] bounds for each axis of x,
and the attribute `steps`.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import FUSED, Node, Value
from onnxgen.recipes.slicing import Bounds, Entry, slice_axes, vector
from onnxgen.semantics.axes import AxisMap, axis_rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import RESHAPES

SLICE_UPDATE = f"{FUSED}SliceUpdate"


def update_slice(b: Builder, x: Value, update: Value, cuts: Sequence[Bounds]) -> Value:
    """`x[cuts] = update`, where `update` has the rank of `x`."""
    if all(map(Bounds.is_whole, cuts, x.dims)):
        return update
    if b.graph is not b.main or not _is_from_state(b, x):
        return scatter_slice(b, x, update, cuts)
    return append_slice_update(b, x, update, cuts)


def append_slice_update(b: Builder, x: Value, update: Value, cuts: Sequence[Bounds]) -> Value:
    ends = [vector(b, [end]) for cut in cuts for end in (cut.start, cut.stop)]
    attrs = {"steps": [cut.step for cut in cuts]}
    return b.append(SLICE_UPDATE, [x, update, *ends], [(x.dtype, x.dims)], attrs)[0]


def _is_from_state(b: Builder, x: Value) -> bool:
    while node := x.made_by(*RESHAPES, "Cast", "Identity", "Slice", "Split"):
        x = node[0]
    return x.node.op == SLICE_UPDATE if x.node else x.label in b.main.states


def written_bounds(node: Node) -> list[Bounds]:
    """The slice that a SLICE_UPDATE node writes."""
    ends = [_entry(value) for value in node.operands[2:]]
    return list(map(Bounds, ends[::2], ends[1::2], node.attrs["steps"]))


@axis_rule(SLICE_UPDATE)
def _axes(node: Node) -> AxisMap:
    """Only an axis that is written to its end, whatever its size, can change."""
    cuts = enumerate(written_bounds(node))
    labels = [axis if cut == Bounds() else None for axis, cut in cuts]
    return AxisMap({0: labels, 1: labels}, [labels])


def _entry(value: Value) -> Entry:
    known = small_contents(value)
    return value if known is None else int(known.item())


def scatter_slice(b: Builder, x: Value, update: Value, cuts: Sequence[Bounds]) -> Value:
    """`x` with `update` written to the slice `cuts`, in ONNX operators."""
    partial = [axis for axis, cut in enumerate(cuts) if not cut.is_whole(x.dims[axis])]
    if not partial:
        return update
    axis = partial[0]
    start, stop, size = cuts[axis].start, cuts[axis].stop, x.dims[axis]
    is_block = cuts[axis].step == 1 and d.product(x.dims[:axis]) == 1
    if is_block and isinstance(start, int) and isinstance(stop, int) and isinstance(size, int):
        # One layer of a stacked cache. As a part of a join it can be read without the others.
        within = [*cuts[:axis], Bounds(), *cuts[axis + 1 :]]
        parts = [
            b.slice(x, axis, 0, start),
            scatter_slice(b, b.slice(x, axis, start, stop), update, within),
            b.slice(x, axis, stop, size),
        ]
        return b.concat([part for part in parts if part.dims[axis] != 0], axis)
    # The axes after the last partial one are written whole, as rows.
    count = partial[-1] + 1
    rows = b.reshape(x, [d.product(x.dims[:count]), *x.dims[count:]])
    numbers = b.unsqueeze(_row_numbers(b, x.dims[:count], cuts[:count]), [-1])
    return b.reshape(b.ScatterND(rows, numbers, update), x.dims)


def _row_numbers(b: Builder, sizes: Sequence[Dim], cuts: Sequence[Bounds]) -> Value:
    """The row-major position of each element of a slice."""
    numbers = b.constant(0, I64)
    for size, cut in zip(sizes, cuts, strict=True):
        starts = b.unsqueeze(b.Mul(numbers, size), [-1])
        numbers = b.Add(starts, slice_axes(b, b.arange(size), {0: cut}))
    return numbers
