"""Avoids what OpenCV 5.1 and OpenVINO 2026.5 get wrong, for `portable` and `compat`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from onnxgen.analysis.affine import unflipped
from onnxgen.analysis.ranges import fits_type
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.dtypes import I8, I32, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import pad_fill, pad_mode
from onnxgen.semantics.operators import ELEMENTWISE

# The sizes of the matrix products that OpenVINO joins into one kernel.
_ROWS_OF_SMALL_LAYERS = range(2, 9)
_WIDEST_SMALL_LAYER = 256
_LONGEST_BRANCH = 32


def _widened(b: Builder, byte: Value) -> Value:
    """Cast bytes to int32, skipping the cast that has just narrowed them from int32."""
    cast = byte.made_by("Cast")
    return (
        cast[0]
        if cast and cast[0].dtype == I32 and fits_type(cast[0], byte.dtype)
        else b.cast(byte, I32)
    )


@rule("BitwiseXor", "Cast")
def flip_sign_by_adding(b: Builder, node: Node) -> Value | None:
    """Convert between int8 and uint8 by adding an offset.

    OpenCV saturates the Cast between int8 and uint8 that goes with a flip of the top bit.
    """
    byte = unflipped(node)
    if byte is None or byte.is_constant:
        return None
    return b.cast(b.Add(_widened(b, byte), 128 if byte.dtype == I8 else -128), node.output.dtype)


@rule("Cast")
def wrap_before_narrowing(b: Builder, node: Node) -> Value | None:
    """Wrap an integer into a byte's range before casting it.

    OpenCV saturates any other Cast of an integer to a byte too, where ONNX wraps around.
    """
    x, dtype = node[0], node.output.dtype
    if dtype not in (I8, U8) or x.dtype.kind not in "iu" or x.is_constant or fits_type(x, dtype):
        return None
    if all(user.op == "BitwiseXor" and unflipped(user) is x for user in node.output.users):
        return None
    wide = b.cast(x, I32) if x.dtype.itemsize < 4 else x
    if dtype == U8:
        return b.cast(b.BitwiseAnd(wide, 255), U8)
    return b.cast(b.Sub(b.cast(b.BitwiseAnd(b.Add(wide, 128), 255), I32), 128), I8)


@rule("Pad")
def pad_signed_bytes_as_int32(b: Builder, node: Node) -> Value | None:
    """Pad int8 as int32, because OpenCV pads it with 127 in place of any negative fill."""
    if node.output.dtype != I8 or pad_mode(node) != "constant":
        return None
    known = pad_fill(node)
    if known is not None and known >= 0:
        return None
    fill = b.cast(node[2], I32) if known is None else b.constant(known, I32)
    padded = b.Pad(_widened(b, node[0]), node[1], fill, node.optional(3))
    return b.cast(b.refine(padded, node.output.dims), I8)


@rule("Loop")
def compute_empty_initial_values(b: Builder, node: Node) -> None:
    """Compute a loop's empty initial values rather than store them.

    OpenVINO misreads an empty initializer. The loop is changed in place, to keep its body.
    """
    for index, value in enumerate(node.inputs):
        if value and value.weight and 0 in value.dims and value.dtype.kind in "biuf":
            # Appended as it is, since `b.full` would fold it into an initializer again.
            types, attrs = [(value.dtype, value.dims)], {"value": np.zeros(1, value.dtype)}
            (empty,) = b.append("ConstantOfShape", [b.sizes(value.dims)], types, attrs)
            node.set_input(index, empty)


@rule("Add", "Sub", "Mul", "Div")
def join_residual_at_rank_3(b: Builder, node: Node) -> Value | None:
    """Give a leading axis to the node that closes a residual around two small layers.

    OpenVINO compiles a run of small matrix products into one kernel. It crashes if the elementwise
    node at the end of that run also reads the elementwise result that the run starts from.
    """
    x, y = node.operands
    rows = node.output.dims[0] if node.output.rank == 2 else None
    if rows not in _ROWS_OF_SMALL_LAYERS:
        return None
    if not (_closes_residual(x, y) or _closes_residual(y, x)):
        return None
    return b.squeeze(b.op(node.op, b.unsqueeze(x, [0]), b.unsqueeze(y, [0])), [0])


def _closes_residual(branch: Value, shortcut: Value) -> bool:
    """Whether `branch` comes by small layers from an elementwise result that `shortcut` reads."""
    starts = set(takewhile(lambda node: node.op in ELEMENTWISE, _producers(shortcut)))
    layers = 0
    for node in _producers(branch):
        if node in starts:
            return layers >= 2
        layers += node.op in ("Gemm", "MatMul") and at_most(
            node.output.dims[1], _WIDEST_SMALL_LAYER
        )
    return False


def _producers(x: Value) -> Iterator[Node]:
    """The nodes that lead to a matrix, nearest first, each by its first computed operand."""
    for _ in range(_LONGEST_BRANCH):
        if x.node is None or x.rank != 2 or x.is_constant:
            return
        yield x.node
        x = next((operand for operand in x.node.operands if not operand.is_constant), x)


RULES = [
    join_residual_at_rank_3,
    flip_sign_by_adding,
    wrap_before_narrowing,
    pad_signed_bytes_as_int32,
    compute_empty_initial_values,
]
