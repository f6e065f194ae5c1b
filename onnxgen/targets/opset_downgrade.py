"""Decomposes the operators that older opsets lack. Every result is still valid at opset 21."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import BOOL, F16, F32, U8, U32, U64
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.accessors import listed_axes
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import REDUCTIONS


def variant(b: Builder, node: Node, inputs: Sequence[Value | None], *dropped: str) -> list[Value]:
    """The same operator with the same result types, on other inputs and without some attributes."""
    attrs = {name: value for name, value in node.attrs.items() if name not in dropped}
    return b.append(node.op, inputs, [(v.dtype, v.dims) for v in node.outputs], attrs)


@rule("Gelu")
def expand_gelu(b: Builder, node: Node) -> Value:
    x = node[0]
    if node.attrs.get("approximate") == "tanh":
        cubic = b.Add(x, b.Mul(b.Mul(b.Mul(x, x), x), 0.044715))
        gate = b.Tanh(b.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = b.Erf(b.Div(x, math.sqrt(2)))
    return b.Mul(b.Mul(x, 0.5), b.Add(gate, 1))


@rule("Mish")
def expand_mish(b: Builder, node: Node) -> Value:
    return b.Mul(node[0], b.Tanh(b.Softplus(node[0])))


@rule("BitwiseNot")
def subtract_from_all_ones(b: Builder, node: Node) -> Value:
    return b.Sub(b.constant(~np.zeros((), node[0].dtype)), node[0])


def low_bits_by_remainder(b: Builder, node: Node) -> Value | None:
    """A BitwiseAnd as a Mod, if its mask is one less than a power of two."""
    mask = small_contents(node[1], 1)
    if mask is None or node[0].dims != node.output.dims:
        return None
    modulus = mask.item() + 1
    fits = 0 < modulus < np.iinfo(mask.dtype).max
    return b.Mod(node[0], modulus) if fits and modulus.bit_count() == 1 else None


@rule("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def combine_bit_by_bit(b: Builder, node: Node) -> Value:
    dtype = node.output.dtype
    if node.op == "BitwiseAnd" and (low_bits := low_bits_by_remainder(b, node)):
        return low_bits
    unsigned = U64 if dtype.itemsize == 8 else U32
    shifted = U8 if dtype.itemsize == 1 else unsigned
    places = np.arange(8 * dtype.itemsize, dtype=unsigned)

    def bits(x: Value) -> Value:
        lanes = b.BitShift(b.unsqueeze(b.cast(x, shifted), [-1]), places, direction="RIGHT")
        return b.cast(b.Mod(lanes, 2), BOOL)

    combined = b.op(node.op.removeprefix("Bitwise"), bits(node[0]), bits(node[1]))
    return b.cast(b.MatMul(b.cast(combined, unsigned), 1 << places), dtype)


@rule("IsInf")
def widen_infinity_test(b: Builder, node: Node) -> Outcome:
    return b.IsInf(b.cast(node[0], F32), **node.attrs) if node[0].dtype == F16 else None


@rule("AveragePool")
def count_only_real_elements(b: Builder, node: Node) -> Outcome:
    """Rewrite an AveragePool so that its divisor does not depend on the release.

    Some releases' older kernel also counts what `ceil_mode` adds beyond the padding.
    """
    if not counts_overhang(node) or any(node.attrs.get("pads", ())) or "auto_pad" in node.attrs:
        return None
    return variant(b, node, node.inputs, "count_include_pad")


def counts_overhang(node: Node) -> bool:
    return bool(node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad"))


@rule("Split")
def list_split_sizes(b: Builder, node: Node) -> Outcome:
    if "num_outputs" not in node.attrs:
        return None
    count, total = len(node.outputs), node[0].dims[node.attrs.get("axis", 0)]
    size = d.ceil_div(total, count)
    sizes = b.sizes([*[size] * (count - 1), total - size * (count - 1)])
    return variant(b, node, [node[0], sizes], "num_outputs")


@rule(*REDUCTIONS - {"ReduceSum"})
def reduce_each_alone(b: Builder, node: Node) -> Outcome:
    has_axes = node.optional(1) is not None and node[1].size != 0
    if has_axes or not node.attrs.get("noop_with_empty_axes"):
        return None
    return b.reduce(node.op, node[0], [])


def _spread(b: Builder, given: Value, axes: Sequence[int], others: Value) -> Value:
    """`others`, with the elements of `given` at the positions `axes`."""
    picks = [axes.index(i) if i in axes else len(axes) + i for i in range(others.shape[0])]
    return b.Gather(b.concat([given, others], 0), picks)


def _both_ends(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(rank + axis for axis in axes)]


@rule("Pad")
def pad_every_axis(b: Builder, node: Node) -> Outcome:
    if not node.optional(3) or (axes := listed_axes(node, 3)) is None:
        return None
    rank = node[0].rank
    pads = _spread(b, node[1], _both_ends(axes, rank), b.sizes([0] * 2 * rank))
    return variant(b, node, [node[0], pads, node.optional(2)])


@rule("Pad")
def wrap_by_gathering(b: Builder, node: Node) -> Outcome:
    x, axes = node[0], listed_axes(node, 3)
    if node.attrs.get("mode") != "wrap" or axes is None:
        return None
    for i, axis in enumerate(axes):
        before, after = b.Gather(node[1], i), b.Gather(node[1], len(axes) + i)
        if b.items(before) != [0] or b.items(after) != [0]:
            size = b.size(x.dims[axis])
            x = b.Gather(x, b.Mod(b.Range(b.Neg(before), b.Add(size, after), 1), size), axis=axis)
    return b.refine(x, node.output.dims)


@rule("Resize")
def resize_every_axis(b: Builder, node: Node) -> Outcome:
    if "axes" not in node.attrs:
        return None
    x, (roi, scales, sizes) = node[0], (node.optional(index) for index in (1, 2, 3))
    axes = [x.axis(axis) for axis in node.attrs["axes"]]
    if roi and roi.size:
        whole = b.constant([0] * x.rank + [1] * x.rank, roi.dtype)
        roi = _spread(b, roi, _both_ends(axes, x.rank), whole)
    if scales and scales.size:
        scales = _spread(b, scales, axes, b.constant([1] * x.rank, F32))
    if sizes and sizes.size:
        sizes = _spread(b, sizes, axes, b.sizes(x.dims))
    return variant(b, node, [x, roi, scales, sizes], "axes")


@rule("AffineGrid")
def transform_regular_grid(b: Builder, node: Node) -> Outcome:
    theta, sizes = node[0], b.items(node[1])
    if sizes is None:
        return None
    space = sizes[2:]
    corners = node.attrs.get("align_corners", 0)
    columns = []
    for axis, size in reversed(list(enumerate(space))):
        steps = b.Add(b.Mul(b.arange(size, F32), 2), 1 - corners)
        line = b.Sub(b.Div(steps, b.size(d.maximum(size - corners, 1), F32)), 1)
        columns.append(b.expand(b.reshape(line, [size] + [1] * (len(space) - axis)), [*space, 1]))
    points = b.concat([*columns, b.full([*space, 1], 1, F32)], -1)
    flat = b.reshape(b.cast(points, theta.dtype), [d.product(space), len(space) + 1])
    grid = b.MatMul(flat, b.swap_last_axes(theta))
    return b.refine(b.reshape(grid, [theta.dims[0], *space, len(space)]), node.output.dims)


# Each list serves the opsets below its key.
RULES_BEFORE: dict[int, list[Rule]] = {
    18: [
        expand_mish,
        subtract_from_all_ones,
        combine_bit_by_bit,
        list_split_sizes,
        reduce_each_alone,
        pad_every_axis,
        resize_every_axis,
    ],
    19: [count_only_real_elements, wrap_by_gathering],
    20: [expand_gelu, widen_infinity_test, transform_regular_grid],
}
