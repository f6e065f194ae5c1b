"""Infers the type of an untyped operand from the operator that uses it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from irsource.arrays import DType
from irsource.errors import Diagnostics, SourceError
from relay2onnx.dtypes import DTYPES
from relay2onnx.layouts import layout_parts
from relay2onnx.program import Call, TensorType, Untyped

Shape = tuple[int | None, ...]

BROADCASTING = {
    *("add", "subtract", "multiply", "power", "maximum", "minimum", "left_shift", "right_shift"),
    *("divide", "floor_divide", "trunc_divide", "mod", "floor_mod", "trunc_mod"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
}
_CONVOLUTION = re.compile(r"q?nn\.(?:contrib_(?:depthwise_)?)?conv([123])d(_transpose|_NCHWc)?")
_CHANNEL_AXES = {
    **dict.fromkeys(["nn.bias_add", "nn.prelu", "nn.batch_norm", "nn.instance_norm"], 1),
    "nn.group_norm": 1,
    "nn.layer_norm": -1,
}
_INDEXED = {"take", "gather", "gather_nd", "scatter_elements", "scatter_nd"}


def infer(
    call: Call,
    untyped: Untyped,
    position: int,
    types: Sequence[TensorType | None],
    diagnostics: Diagnostics,
) -> TensorType:
    """Infer the type of the operand at `position` from the call that uses it.

    `types` has one entry per operand of `call`, which is None where the type is unknown.
    """
    shape: Shape | None = untyped.shape
    if shape is None and position > 0 and types[0]:
        shape = _parameter_shape(call, position, types[0].shape)
    if shape is None and untyped.any_shape_fits and call.op in BROADCASTING:
        shape = _broadcast_shape(call, types)
    if shape is None and call.op.startswith("qnn.") and position > 1 and untyped.any_shape_fits:
        shape = ()
    if shape is None or not all(size is not None and 0 <= size < 2**62 for size in shape):
        raise SourceError(
            f"`{untyped.name}` has no type, and its use in `{call.op}` does not fix its shape",
            call.span,
            hint=f"supply `{untyped.name}` with --weights"
            + ("" if untyped.name.startswith("arr_") else f" or --input-shape {untyped.name}=..."),
        )
    dtype = _dtype(call, position, types)
    if dtype is None:
        dtype = DTYPES["int32" if call.op in _INDEXED and position == 1 else "float32"]
        diagnostics.warn(f"`{untyped.name}` has no type; taking it as {dtype}", untyped.span)
    return TensorType(dtype, shape)


def _dtype(call: Call, position: int, types: Sequence[TensorType | None]) -> DType | None:
    if call.op.startswith("qnn.") and position > 0:
        is_product = bool(_CONVOLUTION.fullmatch(call.op)) or "dense" in call.op
        if is_product and position > 1:
            return DTYPES["int32" if position < 4 else "float32"]
        if call.op.endswith("quantize"):
            return DTYPES["float32" if position % 2 else "int32"]
    if call.op == "where":
        types = types[1:] if position else [TensorType(DTYPES["bool"], ())]
    elif not (call.op in BROADCASTING or call.op.startswith(("nn.", "qnn."))):
        return None
    return next((found.dtype for found in types[:2] if found), None)


def _broadcast_shape(call: Call, types: Sequence[TensorType | None]) -> Shape:
    """A shape for a random operand: the result's, or a scalar if the other operand has that."""
    result, other = call.types[0], next(filter(None, types), None)
    return result.shape if result and not (other and other.shape == result.shape) else ()


def _integer(call: Call, name: str, default: int | None = None) -> int | None:
    value = call.attributes.get(name, default)
    return value if isinstance(value, int) else None


def _parameter_shape(call: Call, position: int, data: Shape) -> Shape | None:
    if call.op in _CHANNEL_AXES:
        axis = _integer(call, "axis", _CHANNEL_AXES[call.op])
        return (data[axis],) if axis is not None and -len(data) <= axis < len(data) else None
    if position != 1 or not data:
        return None
    if convolution := _CONVOLUTION.fullmatch(call.op):
        return _kernel_shape(call, data, int(convolution[1]), convolution[2] == "_transpose")
    if call.op in ("nn.dense", "qnn.dense", "nn.matmul"):
        result = call.types[0].shape if call.types[0] else ()
        units = _integer(call, "units") or (result[-1] if result else None)
        depth = data[-2] if call.attributes.get("transpose_a") and len(data) > 1 else data[-1]
        is_flipped = call.op != "nn.matmul" or call.attributes.get("transpose_b")
        return (units, depth) if is_flipped else (depth, units)
    return None


def _extents(layout: str, shape: Shape) -> dict[str, int]:
    """The size of each axis with its blocks joined: NCHW4c [1, 2, 5, 5, 4] has C = 8."""
    sizes: dict[str, int] = {}
    for (letter, _), size in zip(layout_parts(layout), shape, strict=False):
        sizes[letter] = sizes.get(letter, 1) * (size or 0)
    return sizes


def _kernel_shape(call: Call, data: Shape, rank: int, transposed: bool) -> Shape | None:
    spatial = "DHW"[-rank:]
    data_layout = str(call.attributes.get("data_layout", f"NC{spatial}"))
    layout = str(call.attributes.get("kernel_layout", ("IO" if transposed else "OI") + spatial))
    window, groups = call.attributes.get("kernel_size"), _integer(call, "groups", 1)
    inputs, outputs = _extents(data_layout, data).get("C"), _integer(call, "channels")
    if not outputs and call.types[0]:
        out_layout = str(call.attributes.get("out_layout") or data_layout)
        outputs = _extents(out_layout, call.types[0].shape).get("C")
    if not (isinstance(window, list) and inputs and outputs and groups):
        return None
    sizes = {a: size for a, size in zip(spatial, window, strict=False) if isinstance(size, int)}
    sizes["I"] = inputs if transposed else inputs // groups
    sizes["O"] = outputs // groups if transposed else outputs
    parts = layout_parts(layout)
    shape = tuple(
        block or sizes.get(axis, 0) // math.prod(b for a, b in parts if a == axis and b)
        for axis, block in parts
    )
    return shape if all(size > 0 for size in shape) else None
