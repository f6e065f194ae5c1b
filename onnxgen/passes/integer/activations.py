"""Keeps quantized activations as uint8 tensors, the type that every integer kernel takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irsource.arrays import DType
from onnxgen.analysis.affine import Affine
from onnxgen.analysis.ranges import Traced, trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I8, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.quantization import Quantization
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import pad_fill, pad_mode
from onnxgen.semantics.operators import VIEWS
from onnxgen.semantics.quantization import DEQUANTIZE
from onnxgen.semantics.schemas import running_type

# A zero point or a limit that is this near to a whole code counts as that code.
SLACK = 0.05


@dataclass(frozen=True)
class Codes:
    """An activation that equals `scale * codes + offset`. No code is above `largest`."""

    codes: Value
    scale: float
    offset: float
    largest: int

    def code_of(self, number: float) -> int | None:
        code = (number - self.offset) / self.scale
        return round(code) if -SLACK < code < 255 + SLACK and _is_whole(code) else None

    def restored(self, b: Builder, codes: Value, dtype: DType) -> Value | None:
        """Dequantize other `codes` with this scale and offset, to `dtype`."""
        if dtype.kind == "f":
            zero = -self.offset / self.scale
            zero = round(zero) if abs(zero - round(zero)) < 1e-4 else zero
            how = Quantization(b.constant(self.scale, dtype), b.constant(zero, dtype))
            return how.dequantize(b, codes)
        if self.scale != 1:
            return None
        if dtype == I8:
            return to_signed(b, codes, self.offset) if self.offset in (0, -128) else None
        x = b.cast(codes, dtype)
        if dtype.kind == "u" and self.offset < 0:
            return None
        return b.Add(x, int(self.offset)) if self.offset else x


def _is_whole(number: float) -> bool:
    return bool(abs(number - np.rint(number)) < SLACK)


def to_signed(b: Builder, codes: Value, offset: float) -> Value:
    """`codes + offset` as int8, for an offset of 0 or -128."""
    return b.cast(b.BitwiseXor(codes, 128) if offset else codes, I8)


def is_byte(value: Value) -> bool:
    return value.dtype in (I8, U8) and not value.is_constant


def unsigned(b: Builder, found: Traced) -> Traced:
    """The traced value with an int8 leaf converted to uint8."""
    if found.leaf.dtype != I8:
        return found
    leaf = b.BitwiseXor(b.cast(found.leaf, U8), 128)
    span = found.span[0] + 128, found.span[1] + 128
    return Traced(leaf, found.map.after(Affine.of(offset=-128)), span, found.is_shared)


def codes_of(b: Builder, found: Traced) -> Codes | None:
    """The traced value as uint8 codes, if it has one scale for the whole tensor."""
    if not is_byte(found.leaf) or not found.map.is_per_tensor or found.map.scale == 0:
        return None
    found = unsigned(b, found)
    scale, offset = found.map.scale.item(), found.map.offset.item()
    low, high = sorted((end - offset) / scale for end in found.map.image(found.span))
    if not (_is_whole(low) and _is_whole(high) and low > -SLACK and high < 255 + SLACK):
        return None
    codes = found.leaf
    if (round(low), round(high)) != found.span:
        codes = b.Clip(codes, round(low), round(high))
    return Codes(codes, scale, offset, round(high))


@rule(*VIEWS, "Concat", "DepthToSpace", "MaxPool", "Pad", "Resize", "Slice", "SpaceToDepth")
def move_codes(b: Builder, node: Node) -> Value | None:
    """Select and copy the codes, not the numbers that they stand for."""
    result = node.output
    if result.dtype == U8 or len(node.outputs) > 1:
        return None
    if running_type(node.op, U8) != U8:
        return None
    data = node.operands if node.op == "Concat" else [node[0]]
    traced = [trace(x) for x in data]
    # A convolution can take over a Pad of codes, so that is worth converting int8 for.
    if node.op != "Pad" and all(f.leaf is x for f, x in zip(traced, data, strict=True)):
        return None
    parts = [part for found in traced if (part := codes_of(b, found))]
    if len(parts) < len(data) or len({(part.scale, part.offset) for part in parts}) > 1:
        return None
    first, others = parts[0], node.inputs[len(data) :]
    if node.op == "MaxPool" and first.scale < 0:
        return None
    if node.op == "Resize" and not only_copies(node):
        return None
    if node.op == "Pad" and pad_mode(node) == "constant":
        fill = pad_fill(node)
        if fill is None or (code := first.code_of(fill.item())) is None:
            return None
        others = [node[1], b.constant(code, U8), node.optional(3)]
    elif node.op == "Pad":
        others = [node[1], None, node.optional(3)]  # The other modes have no use for a fill.
    moved = b.op(node.op, *(part.codes for part in parts), *others, **node.attrs)
    return first.restored(b, b.refine(moved, result.dims), result.dtype)


@rule(DEQUANTIZE)
def dequantize_codes(b: Builder, node: Node) -> Value | None:
    """Read the uint8 codes, so that nothing has to convert them to the source's int8."""
    found = trace(node.output)
    if node[0].dtype == U8 or found.leaf.dtype != U8 or (codes := codes_of(b, found)) is None:
        return None
    return codes.restored(b, codes.codes, node.output.dtype)


def only_copies(resize: Node) -> bool:
    """Whether each element of the result is one of the input."""
    extrapolates = resize.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return resize.attrs.get("mode", "nearest") == "nearest" and not extrapolates
