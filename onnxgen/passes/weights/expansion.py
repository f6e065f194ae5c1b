"""Expands the compressed weights that no kernel takes packed.

They are lowered to standard operators, which the runtime folds as it loads. With --expand-weights
they are instead stored as the plain tensors that their layers read.

ONNX Runtime keeps every intermediate result until it has folded them all, so the peak memory of
loading is the sum of their sizes. Each full-size node saved here counts.

Arithmetic is in fp32 with explicit roundings: ONNX Runtime folds no node that lacks a CPU kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows
from onnxgen.building.emitter import EAGER_ELEMENTS
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32, I32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.constant_folding import LARGEST_BYTES
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.recipes import compression
from onnxgen.rewriting.driver import Rewriter, replace
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.compression import (
    COMPRESSED,
    PACKED_BITS,
    PALETTE,
    SCALED,
    SPARSE,
    rounds_difference,
)
from onnxgen.semantics.operators import REPEATS, RESHAPES


def expand_at_load(rewriter: Rewriter, planes: BitPlanes) -> None:
    """Replace every pseudo-op for a compressed weight."""

    @rule(PACKED_BITS)
    def expand_packed_bits(b: Builder, node: Node) -> Value:
        return planes.unpack(b, node)

    rewriter.run([widen_palette, scale_palette, reshape_palette], required=True)
    rewriter.run([expand_scaled, expand_palette, expand_sparse], required=True)
    rewriter.run([reshape_packed_bits], required=True)
    rewriter.run([expand_packed_bits], required=True)


def _sole_producer(value: Value, op: str) -> Node | None:
    return value.node if value.node and value.node.op == op and len(value.uses) == 1 else None


@rule("Cast")
def widen_palette(b: Builder, node: Node) -> Value | None:
    """Cast a palette's table, which is far smaller than what is looked up in it."""
    if (found := _sole_producer(node[0], PALETTE)) is None:
        return None
    with b.exact_types():
        table = b.cast(found[1], node.output.dtype)
        return compression.palette(b, found[0], table, found.attrs["axis"])


@rule("Mul")
def scale_palette(b: Builder, node: Node) -> Value | None:
    """Fold a factor for each row into a palette for each row, if that is much shorter."""
    found, factors = _sole_producer(node[0], PALETTE), node[1]
    if found is None or not node.output.is_constant or node.output.dims != found[0].dims:
        return None
    (_, *rest), (*counts, entries, _) = found[0].shape, found[1].shape
    is_by_row = factors.rank == found[0].rank and factors.size == factors.dims[0]
    if math.prod(counts) != 1 or not (factors.size == 1 or is_by_row):
        return None
    if factors.size != 1 and (4 * entries > math.prod(rest) or math.prod(rest) != rest[0]):
        return None
    with b.exact_types():
        table = b.Mul(found[1], b.reshape(factors, [-1, *[1] * (found[1].rank - 1)]))
        return compression.palette(b, found[0], table)


@rule(*RESHAPES)
def reshape_palette(b: Builder, node: Node) -> Value | None:
    """Reshape a palette's indices rather than its result, which has four times the bytes."""
    found, dims = _sole_producer(node[0], PALETTE), node.output.dims
    if found is None or found[1].dims[-1] != 1 or not node.output.is_constant or not dims:
        return None
    groups = d.product(found[1].dims[:-2])
    if groups != 1 and (groups != found[1].dims[0] or dims[0] != found[0].dims[0]):
        return None
    with b.exact_types():
        table = _reshaped(b, found[1], [groups, *[1] * (len(dims) - 1), *found[1].dims[-2:]])
        return compression.palette(b, _reshaped(b, found[0], dims), table)


@rule(*RESHAPES)
def reshape_packed_bits(b: Builder, node: Node) -> Value | None:
    if (found := _sole_producer(node[0], PACKED_BITS)) is None or not node.output.is_static:
        return None
    bits, signed = found.attrs["bits"], found.attrs["signed"]
    return compression.unpack(b, found[0], bits, node.output.shape, signed)


def _reshaped(b: Builder, x: Value, dims: Sequence[d.Dim]) -> Value:
    """Reshape, merged with a Reshape before it."""
    return b.reshape(x.node[0] if x.node and x.node.op == "Reshape" else x, dims)


@rule(SCALED)
def expand_scaled(b: Builder, node: Node) -> Value:
    codes, scale, offset = node[0], node[1], node.optional(2)
    split: list[d.Dim] = []
    spread: list[d.Dim] = []
    for size, count in zip(codes.dims, scale.dims, strict=True):
        is_blocked = count not in (1, size)
        split += [count, size // count] if is_blocked else [size]
        spread += [count, 1] if is_blocked else [count]
    x = b.cast(_reshaped(b, b.cast(codes, scale.dtype) if codes.is_float else codes, split), F32)
    if offset is not None:
        x = b.Sub(x, b.cast(b.reshape(offset, spread), F32))
        if rounds_difference(codes.dtype, scale.dtype, offset.dtype):
            x = b.cast(b.cast(x, F16), F32)
    x = b.Mul(x, b.cast(b.reshape(scale, spread), F32))
    return b.reshape(b.cast(x, scale.dtype), codes.dims)


@rule(PALETTE)
def expand_palette(b: Builder, node: Node) -> Value:
    indices, table = node.operands
    *counts, entries, length = table.dims
    groups = d.product(counts)
    if length == 1 and groups == 1:
        return b.Gather(b.reshape(table, [entries]), b.cast(indices, I32), axis=0)
    if length != 1 or groups != counts[0] or indices.rank < 2 or d.product(indices.dims[2:]) != 1:
        return _expand_any_palette(b, node)
    # With a palette for each row, the result needs no Reshape.
    rows = indices.dims[0]
    if groups != rows:
        table = b.expand(b.reshape(table, [groups, 1, entries]), [groups, rows // groups, entries])
    tables = _reshaped(b, table, [rows, entries, *indices.dims[2:]])
    return b.GatherElements(tables, b.cast(indices, I32), axis=1)


def _expand_any_palette(b: Builder, node: Node) -> Value:
    indices, table = node.operands
    *counts, entries, length = table.shape
    rank, groups = indices.rank, math.prod(counts)
    sizes = [size // count for size, count in zip(indices.shape, counts, strict=True)]
    split = [n for pair in zip(counts, sizes, strict=True) for n in pair]
    groups_first = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]
    places = math.prod(sizes)
    codes = _rearranged(b, indices, split, groups_first, [groups, 1, places])
    codes = b.cast(b.expand(codes, [groups, length, places]), I32)
    tables = _rearranged(b, table, [groups, entries, length], [0, 2, 1], [groups, length, entries])
    # The looked-up values have the axes (groups..., vector, places in a group...).
    order = [position for i in range(rank) for position in (i, rank + 1 + i)]
    order.insert(2 * node.attrs["axis"] + 2, rank)
    found = b.GatherElements(tables, codes, axis=2)
    return _rearranged(b, found, [*counts, length, *sizes], order, node.output.shape)


def _rearranged(
    b: Builder, x: Value, split: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> Value:
    """View `x` as `split`, put those axes in `order`, and view that as `shape`."""
    moved = [axis for axis in order if split[axis] != 1]
    if moved != (kept := sorted(moved)):
        x = b.transpose(b.reshape(x, [split[axis] for axis in kept]), map(kept.index, moved))
    return _reshaped(b, x, shape)


@rule(SPARSE)
def expand_sparse(b: Builder, node: Node) -> Value:
    values, mask = node.operands
    bits = b.cast(_reshaped(b, mask, [mask.size]), I32)
    table = b.concat([b.constant([0], values.dtype), values], 0)
    return b.reshape(b.Gather(table, b.Mul(b.CumSum(bits, 0), bits)), mask.dims)


def store_expanded(b: Builder) -> None:
    """Apply --expand-weights. Masks, ranges and repeats are still left to the runtime."""
    derived: set[Value] = set()
    for node in list(b.main.walk()):
        if not node.output.is_constant or not _reads_a_weight(node, derived):
            continue
        derived.update(node.outputs)
        for value in node.outputs:
            if value.size:
                _store(b, value)
    b.main.remove_dead_nodes()


def store_every_constant(b: Builder) -> None:
    """Store masks, ranges and repeats too, for tools that fold nothing.

    Those of huge size are left, and so are the DequantizeLinear nodes that mark quantized weights.
    """
    left: set[Value] = set()
    for node in list(b.main.walk()):
        if not node.output.is_constant:
            continue
        is_huge = not all(x.is_static and x.nbytes <= LARGEST_BYTES for x in node.outputs)
        if is_huge or node.op == "DequantizeLinear" or not left.isdisjoint(node.operands):
            left.update(node.outputs)
    for value in left:
        value.is_constant = False
    for node in list(b.main.walk()):
        for value in node.outputs if node.output.is_constant else ():
            _store(b, value)
    b.main.remove_dead_nodes()


def _store(b: Builder, value: Value) -> None:
    """Replace a constant by an initializer, if anything but other constants reads it."""
    if not value.is_static or not any(map(needs_a_tensor, value.users)):
        return
    if value.size:
        rows = value.shape[0] if value.rank else 1
        weight = derived_by_rows(value, rows, value.dtype, value.shape, lambda x, _: x)
        replace(b, value, b.weight(weight))
    else:
        replace(b, value, b.constant(np.zeros(value.shape, value.dtype)))


def _reads_a_weight(node: Node, derived: set[Value]) -> bool:
    if node.op in (*REPEATS, "DequantizeLinear") or node.output.dtype.kind not in "fiu":
        return False
    return node.op in COMPRESSED or any(
        value in derived or (value.weight and value.weight.size > EAGER_ELEMENTS)
        for value in node.operands
    )


def needs_a_tensor(user: Node) -> bool:
    """Whether a node reads its constant operands at run time."""
    return not user.outputs or not user.output.is_constant or user.op == "DequantizeLinear"
