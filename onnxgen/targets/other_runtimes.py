"""Avoids what OpenCV 5.1 and OpenVINO 2026.5 get wrong. These rules run for `portable` only."""

from __future__ import annotations

import numpy as np

from onnxgen.analysis.affine import unflipped
from onnxgen.analysis.ranges import fits_type
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I8, I32, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import pad_fill, pad_mode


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


RULES = [
    flip_sign_by_adding,
    wrap_before_narrowing,
    pad_signed_bytes_as_int32,
    compute_empty_initial_values,
]
