"""Removes no-ops, and puts equivalent computations in one canonical form."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

from onnxgen.analysis.algebra import affine_step, is_filled_with, scalar_of
from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import symbols_in
from onnxgen.ir.dtypes import is_lossless
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import has_unit_steps
from onnxgen.semantics.evaluation import items_of
from onnxgen.semantics.operators import BROADCASTING, VIEWS
from onnxgen.semantics.shape_rules import broadcast_dims


@rule("Cast", "Identity")
def drop_noop_cast(b: Builder, node: Node) -> Value | None:
    return node[0] if node[0].dtype == node.output.dtype else None


@rule("Cast")
def skip_lossless_cast(b: Builder, node: Node) -> Value | None:
    """Cast straight from the source of an earlier Cast that changed no value."""
    inner = node[0].made_by("Cast")
    if inner is None or not is_lossless(inner[0].dtype, inner.output.dtype):
        return None
    # From a float, a cast to a narrow integer need not wrap as it does from an integer.
    if inner.output.is_float != inner[0].is_float and not is_lossless(
        inner[0].dtype, node.output.dtype
    ):
        return None
    return b.cast(inner[0], node.output.dtype)


@rule("Add", "Sub", "Mul", "Div", "Pow")
def drop_identity_operand(b: Builder, node: Node) -> Value | None:
    """Drop x + 0, x - 0, x * 1, x / 1 and x ** 1, unless they broadcast x."""
    identity = 0 if node.op in ("Add", "Sub") else 1
    for side in (0, 1) if node.op in ("Add", "Mul") else (0,):
        if node[side].dims == node.output.dims and is_filled_with(node[1 - side], identity):
            return node[side]
    return None


@rule("Pow")
def square_by_multiplying(b: Builder, node: Node) -> Value | None:
    is_square = scalar_of(node[1]) == 2 and node[0].dims == node.output.dims
    return b.Mul(node[0], node[0]) if is_square else None


@rule("Expand", "Tile")
def drop_single_repeat(b: Builder, node: Node) -> Value | None:
    is_single = node[0].size == node.output.size != 0
    return b.reshape(node[0], node.output.dims) if is_single else None


@rule("Concat")
def drop_empty_parts(b: Builder, node: Node) -> Value | None:
    parts = [part for part in node.operands if part.dims[node.attrs["axis"]] != 0]
    is_shorter = len(parts) == 1 or 0 < len(parts) < len(node.inputs)
    return b.concat(parts, node.attrs["axis"]) if is_shorter else None


@rule("Slice")
def drop_whole_slice(b: Builder, node: Node) -> Value | None:
    return node[0] if node[0].dims == node.output.dims and has_unit_steps(node) else None


@rule("Pad")
def drop_empty_padding(b: Builder, node: Node) -> Value | None:
    return node[0] if is_filled_with(node[1], 0) else None


@rule("Where")
def take_certain_branch(b: Builder, node: Node) -> Value | None:
    for flag, chosen in (True, node[1]), (False, node[2]):
        if chosen.dims == node.output.dims and is_filled_with(node[0], flag):
            return chosen
    return None


@rule(*BROADCASTING - {"PRelu"})
def broadcast_implicitly(b: Builder, node: Node) -> Value | None:
    """Drop an Expand before an operator that would broadcast its operand anyway."""
    operands = node.operands
    for index, operand in enumerate(operands):
        if expand := operand.made_by("Expand"):
            others = [*operands[:index], expand[0], *operands[index + 1 :]]
            if tuple(broadcast_dims(*(other.dims for other in others))) == node.output.dims:
                return b.op(node.op, *others, **node.attrs)
    return None


@rule("Mul", "Div")
def merge_scales(b: Builder, node: Node) -> Value | None:
    """(x * a) * b becomes x * (a * b) where a is a power of two, which is bit-exact."""
    outer = affine_step(node)
    before = outer.value.made_by("Mul", "Div") if outer and outer.value.has_one_user else None
    inner = affine_step(before) if before else None
    if (
        not outer
        or not inner
        or math.frexp(inner.scale)[0] != 0.5
        or not 2**-8 <= inner.scale <= 2**8
    ):
        return None
    if (node.op == "Div" and math.frexp(outer.scale)[0] != 0.5) or not 1e-2 < abs(
        outer.scale
    ) < 1e2:
        return None
    return b.reshape(b.Mul(inner.value, outer.scale * inner.scale), node.output.dims)


@rule("Split")
def split_into_slices(b: Builder, node: Node) -> list[Value] | None:
    axis = node[0].axis(node.attrs.get("axis", 0))
    sizes = [value.dims[axis] for value in node.outputs]
    if not all(isinstance(size, int) for size in (*sizes, node[0].dims[axis])):
        return None
    return [b.slice(node[0], axis, *ends) for ends in pairwise([0, *accumulate(sizes)])]


@rule("Gather")
def pick_by_slicing(b: Builder, node: Node) -> Value | None:
    """A Gather of one constant index becomes a Slice, which can move above a view."""
    x, indices = node[0], items_of(node[1])
    if x.is_constant or not x.made_by(*VIEWS) or indices is None or len(indices) != 1:
        return None
    axis = x.axis(node.attrs.get("axis", 0))
    index, size = indices[0], x.dims[axis]
    if not isinstance(index, int) or not isinstance(size, int) or not -size <= index < size:
        return None
    return b.reshape(b.slice(x, axis, index % size, index % size + 1), node.output.dims)


@rule("Slice")
def merge_slices(b: Builder, node: Node) -> Value | None:
    outer = plain_slice_of(node.output)
    inner = plain_slice_of(node[0]) if outer else None
    if outer is None or inner is None or inner.axis != outer.axis:
        return None
    return b.slice(inner.base, inner.axis, inner.start + outer.start, inner.start + outer.stop)


@rule("Shape")
def read_sizes_at_their_origin(b: Builder, node: Node) -> Value | None:
    """Read sizes from the tensors that define them: a Shape is a user, and blocks fusions."""
    sizes = items_of(node.output)
    if sizes is None:
        return None
    origins = {b.symbols.witness(atom)[0] for size in sizes for atom in symbols_in(size)}
    return None if node[0] in origins else b.sizes(sizes)


@rule("Reshape")
def fix_target_shape(b: Builder, node: Node) -> Value | None:
    """Replace a computed target shape by a constant with a -1 or a 0, where one exists."""
    if node[1].is_constant or items_of(node[1]) is None:
        return None
    result = b.reshape(node[0], node.output.dims)
    reshape = result.made_by("Reshape")
    return result if result is node[0] or (reshape and reshape[1].is_constant) else None


RULES = [
    drop_noop_cast,
    skip_lossless_cast,
    drop_identity_operand,
    square_by_multiplying,
    drop_single_repeat,
    drop_empty_parts,
    drop_whole_slice,
    drop_empty_padding,
    take_certain_branch,
    broadcast_implicitly,
    merge_scales,
    split_into_slices,
    pick_by_slicing,
    merge_slices,
    read_sizes_at_their_origin,
    fix_target_shape,
]
