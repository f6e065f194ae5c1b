"""Fuses a quantizer into the operator before it, as that operator's integer kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.affine import Affine
from onnxgen.analysis.ranges import Traced, is_shared, trace, value_range
from onnxgen.analysis.views import unreshaped
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I8, U8, type_range
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.integer.activations import Codes, codes_of, is_byte, to_signed, unsigned
from onnxgen.passes.integer.products import PRODUCTS, kernel_operands, per_channel
from onnxgen.passes.integer.weights import Kernel
from onnxgen.recipes.quantization import Quantization
from onnxgen.rewriting.rules import Declined
from onnxgen.semantics.operators import RESHAPES

# How many joins, views and pools may lie between a product and its quantizer.
DEEPEST = 12
_SATURATE = Affine.of(low=0, high=255)


@dataclass(frozen=True)
class Quantizer:
    """Rewrites the nodes that round and saturate to bytes.

    `product` gives the uint8 result of a product, or None if no kernel takes it.
    """

    b: Builder
    product: Callable[[Node, Affine], Value | None]

    def faster(self, node: Node) -> Value | None:
        """A faster form of a node that rounds and saturates to bytes, or only converts them."""
        result = node.output
        if node.op != "Clip":
            return self._as_bytes(result) if is_byte(result) else None
        is_used_wide = result.dtype.kind != "u" and result.dtype != I8 and is_shared(result)
        return self._from_codes(result) if is_used_wide else None

    def _as_bytes(self, result: Value) -> Value | None:
        exact = trace(result)
        is_shift = (exact.map.scale == 1).all() and not exact.clips
        if exact.leaf is not result and is_byte(exact.leaf) and is_shift:
            # Only the type changes. The users that matter look through that.
            is_same = exact.leaf.dtype == result.dtype and not exact.map.offset.any()
            return exact.leaf if is_same else None
        found = self._traced(result, Affine())
        if found.leaf is result:
            return None
        # After a ReLU, int8 needs no offset. Its codes stay below 128, where sums cannot saturate.
        keeps_codes = is_byte(found.leaf) and (found.map.scale.round(6) == 1).all()
        is_negative = found.map.image(found.span)[0] < 0
        is_shifted = is_negative or (keeps_codes and (found.map.offset < -64).all())
        offset = 128 if result.dtype == I8 and is_shifted else 0
        to_codes = _SATURATE.after(Affine.of(offset=offset)).after(found.map)
        codes = self._codes(replace(found, map=to_codes), DEEPEST)
        if result.dtype == U8:
            return codes
        return to_signed(self.b, self._provably_within(codes, 127 + offset), -offset)

    def _from_codes(self, result: Value) -> Value | None:
        """A rounded and clipped result that fits a byte, but is used in a wider type."""
        found = self._traced(result, Affine())
        if not found.is_whole or found.leaf is trace(result).leaf:
            return None
        low, high = found.map.image(found.span)
        offset = 128 if low < 0 else 0
        if low + offset < 0 or high + offset > 255:
            return None
        to_codes = Affine.of(offset=offset).after(found.map)
        codes = self._codes(replace(found, map=to_codes), DEEPEST)
        x = self.b.cast(self._provably_within(codes, high + offset), result.dtype)
        return self.b.Sub(x, offset) if offset else x

    def _provably_within(self, codes: Value, largest: float) -> Value:
        """Add a redundant Clip where range analysis cannot otherwise prove the codes fit int8."""
        is_unclear = largest <= 127 < value_range(codes)[1]
        return self.b.Clip(codes, 0, 127) if is_unclear else codes

    def _traced(self, value: Value, to_codes: Affine) -> Traced:
        """Trace `value` back to a tensor of bytes, if it comes from one.

        Otherwise stop at the first value with other users, so that nothing is computed twice.
        """
        found = trace(value, to_codes)
        return found if is_byte(found.leaf) else trace(value, to_codes, unshared=True)

    def _codes(self, found: Traced, depth: int) -> Value:
        """`round(found.map(found.leaf))` as uint8."""
        node = found.leaf.node
        if is_byte(found.leaf):
            found = unsigned(self.b, found)
            return self._clipped(self._requantized(found), found)
        if node is None or found.is_shared or found.leaf.is_constant:
            return self._from_floats(found)
        if node.op in PRODUCTS and (codes := self.product(node, found.map)):
            return self._clipped(codes, found)
        if node.op in ("Add", "Sub", "Mul") and (codes := self._binary(node, found.map)):
            return self._clipped(codes, found)
        moved = self._before_move(node, found.map, depth - 1) if depth else None
        return moved or self._from_floats(found)

    def _clipped(self, codes: Value, found: Traced) -> Value:
        """Apply the limits that are tighter than those of uint8, such as an activation's."""
        b, unlimited = self.b, _SATURATE.after(found.map.unclipped())
        ends = [np.rint(unlimited(end)) for end in found.span]
        low, high = np.rint(found.map.low), np.rint(found.map.high)
        cuts_low, cuts_high = (low > np.minimum(*ends)).any(), (high < np.maximum(*ends)).any()
        if low.size == high.size == 1:
            return (
                b.Clip(codes, low.astype(U8), high.astype(U8)) if cuts_low or cuts_high else codes
            )
        codes = b.Max(codes, low.astype(U8)) if cuts_low else codes
        return b.Min(codes, high.astype(U8)) if cuts_high else codes

    def _from_floats(self, found: Traced) -> Value:
        return self._clipped(self._quantized(found.leaf, found.map), found)

    def _quantized(self, x: Value, to_codes: Affine) -> Value:
        b, scale, offset = self.b, to_codes.scale, to_codes.offset
        if scale.size == offset.size == 1 and 1e-30 < scale < 1e30:
            zero = np.clip(np.rint(offset), 0, 255)
            x = b.cast(x, F32)
            if abs(offset - zero) > 1e-3:
                x = b.Add(x, b.constant((offset - zero) / scale, F32))
            return b.QuantizeLinear(x, b.constant(1 / scale, F32), zero.astype(U8))
        return b.QuantizeLinear(self._in_floats(x, to_codes), 1.0, b.constant(0, U8))

    def _in_floats(self, x: Value, mapping: Affine) -> Value:
        """`mapping(x)`, without its limits."""
        b, x = self.b, self.b.cast(x, F32)
        x = b.Mul(x, b.constant(mapping.scale, F32)) if (mapping.scale != 1).any() else x
        return b.Add(x, b.constant(mapping.offset, F32)) if mapping.offset.any() else x

    def _requantized(self, found: Traced) -> Value:
        """Requantize codes. With a scale for each channel, that is a depthwise convolution."""
        b, x, scale, offset = self.b, found.leaf, found.map.scale, found.map.offset
        if (np.abs(scale - 1) * 255 + np.abs(offset) < 0.49).all():
            return x
        for axis in (1, x.rank - 1) if x.rank == 4 and max(scale.size, offset.size) > 1 else ():
            scales, offsets = per_channel(scale, x, axis), per_channel(offset, x, axis)
            if scales is None or offsets is None:
                continue
            # Weights of 127 rather than 1 make the int32 bias that much finer.
            weight = np.where(scales == 0, 0, 127).reshape(-1, 1, 1, 1)
            kernel = Kernel(b.constant(weight, I8), 0, np.ones(len(weight)), weight.ravel())
            scales = np.where(scales == 0, 1, scales) / 127
            operands = kernel_operands(b, b.move_axis(x, axis, 1), 0, kernel, scales, offsets)
            if not isinstance(operands, Declined):
                return b.move_axis(b.QLinearConv(*operands, group=len(weight)), 1, axis)
        return self._quantized(x, found.map)

    def _binary(self, node: Node, to_codes: Affine) -> Value | None:
        """Two dequantized operands and a QuantizeLinear, which runtimes fuse into one kernel."""
        result = node.output
        if not result.is_float and value_range(result) == type_range(result.dtype):
            return None  # It may wrap around.
        if node.op == "Mul":
            return self._multiplied(node, to_codes)
        scales = to_codes.scale, -to_codes.scale if node.op == "Sub" else to_codes.scale
        if scales[0].size > 1:
            return None
        sides = [trace(x, Affine(scale)) for x, scale in zip(node.operands, scales, strict=True)]
        first, second = (codes_of(self.b, side) for side in sides)
        if first and second and to_codes.offset.size == 1:
            return self._added(first, second, to_codes.offset.item())
        if node.output.is_float or any(side.clips for side in sides):
            return None
        x, y = (self._in_floats(side.leaf, side.map) for side in sides)
        return self._quantized(self.b.Add(x, y), Affine(offset=to_codes.offset))

    def _added(self, first: Codes, second: Codes, offset: float) -> Value:
        """A sum in the form of QLinearAdd, with the three zero points that best give `offset`."""
        zeros = np.arange(256)
        total = offset + first.offset + second.offset
        wanted: Array = total + first.scale * zeros[:, None] + second.scale * zeros
        errors = np.abs(wanted - np.clip(np.rint(wanted), 0, 255))
        # Among those that do equally well, the operands' own zero points are taken.
        are_others = (zeros != first.code_of(0))[:, None] | (zeros != second.code_of(0))
        best = np.unravel_index(np.argmin(errors + 1e-4 * are_others), errors.shape)
        x, y = (
            self._dequantized(part, int(zero))
            for part, zero in zip((first, second), best, strict=True)
        )
        rest = np.rint(wanted[best]) if errors[best] < 0.02 else wanted[best]
        return self._quantized(self.b.Add(x, y), Affine.of(offset=rest))

    def _multiplied(self, node: Node, to_codes: Affine) -> Value | None:
        factors = []
        for x in node.operands:
            codes = codes_of(self.b, trace(x))
            if codes is None or (zero := codes.code_of(0)) is None:
                return None
            factors.append(self._dequantized(codes, zero))
        return self._quantized(self.b.Mul(*factors), to_codes)

    def _dequantized(self, x: Codes, zero: float) -> Value:
        b = self.b
        return Quantization(b.constant(x.scale, F32), b.constant(zero, F32)).dequantize(b, x.codes)

    def _before_move(self, node: Node, to_codes: Affine, depth: int) -> Value | None:
        """Quantize the operands of a node that only selects and copies."""
        b, earlier = self.b, _before(node, to_codes)
        if earlier is None:
            return None
        data = node.operands if node.op == "Concat" else [node[0]]
        parts = []
        for x in data:
            found = self._traced(x, earlier)
            if is_shared(x) and not is_byte(found.leaf):
                found = Traced(x, earlier, type_range(x.dtype), is_shared=True)
            parts.append(self._codes(found, depth))
        moved = b.op(node.op, *parts, *node.inputs[len(data) :], **node.attrs)
        return b.refine(moved, node.output.dims)


def _before(node: Node, mapping: Affine) -> Affine | None:
    """The map that does to the node's operands what `mapping` does to its result."""
    if len(node.outputs) > 1:
        return None
    if mapping.is_per_tensor:
        keeps_order = node.op == "MaxPool" and mapping.scale > 0
        return mapping if keeps_order or node.op in (*RESHAPES, "Concat", "Transpose") else None
    parts, rank = {}, node.output.rank
    for name, part in mapping.parts.items():
        full = part.reshape((1,) * (rank - part.ndim) + part.shape)
        if node.op == "Transpose":
            parts[name] = full.transpose(np.argsort(node.attrs["perm"]))
        elif node.op in RESHAPES and (
            shape := unreshaped(full.shape, node[0].dims, node.output.dims)
        ):
            parts[name] = full.reshape([size for size in shape if isinstance(size, int)])
        else:
            return None
    return Affine.of(**parts)
