"""Convolutions and matrix products of quantized operands, as integer kernels."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.affine import Affine
from onnxgen.analysis.ranges import trace
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, I32, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.convolution import is_pointwise, merged_pads
from onnxgen.passes.integer.activations import Codes, codes_of, is_byte
from onnxgen.passes.integer.weights import Kernel, as_kernel
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.quantization import as_qdq
from onnxgen.rewriting.rules import Declined
from onnxgen.semantics.accessors import ConvAttributes, pad_fill
from onnxgen.semantics.evaluation import items_of, small_contents
from onnxgen.semantics.operators import VIEWS, without_domain

CONVOLUTIONS = ("Conv", "ConvInteger")
PRODUCTS = (*CONVOLUTIONS, "MatMul", "MatMulInteger")
# An int32 bias must leave room for the sum that it is added to.
LARGEST_BIAS = 2.0**30


@dataclass(frozen=True)
class Layer:
    """A product that equals `scale * sum((x - zero) * (kernel.codes - kernel.zero)) + offset`."""

    x: Value
    zero: int
    kernel: Kernel
    scale: Array
    offset: Array
    attrs: dict[str, Any]


def channel_axis(node: Node) -> int:
    return 1 if node.op in CONVOLUTIONS else node.output.rank - 1


def has_quantized_input(node: Node) -> bool:
    return not node.output.is_constant and is_byte(trace(node[0]).leaf)


def _operand(b: Builder, node: Node, side: int) -> Codes | Declined:
    """One factor as codes, with an integer product's own zero point taken off."""
    found = trace(node[side])
    if not is_byte(found.leaf):
        return Declined("an operand that it multiplies is not quantized")
    codes = codes_of(b, found)
    if codes is None:
        return Declined("its input has no single scale and zero point")
    if node[side].is_float:
        return codes
    zero = small_contents(node[side + 2], 1) if node.optional(side + 2) else np.zeros(())
    if zero is None:
        return Declined("its zero point is not one constant")
    return Codes(codes.codes, codes.scale, codes.offset - zero.item(), codes.largest)


def _without_pad(
    b: Builder, x: Codes, attrs: dict[str, Any]
) -> tuple[Value, int, dict[str, Any]] | Declined:
    """Fold a Pad into the convolution: its input, zero point (the fill) and attributes."""
    conv, zero = ConvAttributes.of(attrs, x.codes.rank), x.code_of(0)
    if conv.is_padded and zero is None:
        return Declined("it pads with a number that has no code")
    transpose = x.codes.made_by("Transpose")
    order = transpose.attrs["perm"] if transpose else range(x.codes.rank)
    pad = (transpose[0] if transpose else x.codes).made_by("Pad")
    if pad and (pads := merged_pads(conv, pad, order)):
        fill = pad_fill(pad)
        if fill is not None and (fill == zero or not conv.is_padded):
            return b.transpose(pad[0], order), int(fill.item()), {**attrs, "pads": pads}
    return x.codes, zero or 0, attrs


def per_channel(array: Array, x: Value, axis: int) -> Array | None:
    """`array`, which broadcasts against `x`, as one number for each position on `axis`."""
    shape, count = (1,) * (x.rank - array.ndim) + array.shape, x.dims[axis]
    if array.size != shape[axis] or not isinstance(count, int):
        return None
    return np.broadcast_to(array.ravel(), count)


class Products:
    """Emits the kernels for products. Layers that share a weight share its stored codes."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._kernels: dict[Hashable, Kernel | Declined] = {}

    def quantized(self, node: Node, to_codes: Affine) -> Value | Declined:
        """One kernel for `round(to_codes(product))`, saturated to uint8."""
        b = self.b
        if node.op not in CONVOLUTIONS and not node[1].is_constant:
            return _product_of_activations(b, node, to_codes)
        axis = channel_axis(node)
        scale, offset = (
            per_channel(a, node.output, axis) for a in (to_codes.scale, to_codes.offset)
        )
        if scale is None or offset is None:
            return Declined("what scales or shifts its result differs within a channel")
        layer = self._layer(node)
        if isinstance(layer, Declined):
            return layer
        # A channel whose sum cannot move the result may have any scale, even 0.
        terms = layer.kernel.codes.shape[1:]
        silent = np.abs(scale * layer.scale) * 255**2 * np.prod(terms) < 0.01
        if silent.any() and isinstance(layer := self._layer(node, silent), Declined):
            return layer
        offset = scale * layer.offset + offset
        scale = np.where(silent, 2.0**-8, scale * layer.scale)
        operands = kernel_operands(b, layer.x, layer.zero, layer.kernel, scale, offset)
        if isinstance(operands, Declined):
            return operands
        if node.op in CONVOLUTIONS:
            return b.refine(b.QLinearConv(*operands, **layer.attrs), node.output.dims)
        rows = b.reshape(layer.x, [d.product(layer.x.dims[:-1]), layer.x.dims[-1]])
        return b.reshape(as_qdq(b, "Gemm", [rows, *operands[1:]], {"transB": 1}), node.output.dims)

    def with_float_result(self, node: Node) -> Value | Declined:
        """The product as int32 sums that are then scaled, for a result that stays float."""
        if node.op == "ConvTranspose":
            return Declined("the runtime has no integer kernel for a transposed convolution")
        # ConvInteger unfolds all windows at once, and then is slower than the float kernel.
        is_wide = node.op == "Conv" and not is_pointwise(node)
        if not node.output.is_float or is_wide or not node[1].is_constant:
            return Declined(
                f"its result goes to {_next_operator(node)} before it is quantized again"
            )
        # Before ONNX Runtime 1.24, ConvInteger takes uint8 weights only.
        if isinstance(layer := self._layer(node, unsigned=node.op == "Conv"), Declined):
            return layer
        b, kernel = self.b, layer.kernel
        zeros = b.constant(layer.zero, U8), b.constant(kernel.zero, kernel.codes.dtype)
        if node.op in CONVOLUTIONS:
            sums = b.ConvInteger(layer.x, kernel.codes, *zeros, **layer.attrs)
        else:
            sums = b.MatMulInteger(layer.x, b.swap_last_axes(kernel.codes), *zeros)
        sums = b.reshape(b.refine(sums, node.output.dims[-sums.rank :]), node.output.dims)
        axis = channel_axis(node)
        y = b.Mul(b.cast(sums, F32), along(b, b.constant(layer.scale, F32), sums, axis))
        if layer.offset.any():
            y = b.Add(y, along(b, b.constant(layer.offset, F32), sums, axis))
        return b.cast(y, node.output.dtype)

    def _layer(
        self, node: Node, silent: Array | None = None, unsigned: bool = False
    ) -> Layer | Declined:
        """A product with a constant weight. The channels that `silent` marks get no weights."""
        b = self.b
        x, weight, is_conv = _operand(b, node, 0), node[1], node.op in CONVOLUTIONS
        if isinstance(x, Declined):
            return x
        if not weight.is_constant or not weight.is_static or not weight.size:
            return Declined("its weight is not a constant")
        if not is_conv and (min(weight.rank, node[0].rank) < 2 or d.product(weight.dims[:-2]) != 1):
            return Declined("it is not a product of rows with one matrix")
        bias = b.known(node[2]) if node.op == "Conv" and node.optional(2) else np.zeros(())
        weight_zero = items_of(node[3]) if node.optional(3) else [0]
        if bias is None or not weight_zero or len(weight_zero) > 1:
            return Declined("its bias or zero point is not a constant")
        source = _without_pad(b, x, node.attrs) if is_conv else (x.codes, x.code_of(0) or 0, {})
        if isinstance(source, Declined):
            return source
        codes, zero, attrs = source
        # The kernels for one channel in each group multiply in 16 bits, where nothing saturates.
        is_depthwise = (
            is_conv and weight.dims[1] == 1 and attrs.get("group", 1) == weight.dims[0] != 1
        )
        largest = None if unsigned else 0 if is_depthwise else max(x.largest, zero)
        matrix = weight if is_conv else b.swap_last_axes(b.reshape(weight, weight.dims[-2:]))
        assert isinstance(weight_zero[0], int)
        key = weight, is_conv, weight_zero[0], largest, None if silent is None else silent.tobytes()
        if key not in self._kernels:
            self._kernels[key] = as_kernel(b, matrix, weight_zero[0], largest, silent)
        if isinstance(kernel := self._kernels[key], Declined):
            return kernel
        if not np.isfinite(bias).all():
            return Declined("its bias is not finite")
        offset = bias + (x.scale * zero + x.offset) * kernel.scale * kernel.sums
        return Layer(codes, zero, kernel, x.scale * kernel.scale, offset, attrs)


def _next_operator(node: Node) -> str:
    """The first user that is not a view, a scale, a shift or a limit."""
    value = node.output
    while value.has_one_user and (user := value.users[0]).outputs:
        if user.op not in VIEWS and trace(user.output, Affine()).leaf is user.output:
            return without_domain(user.op)
        value = user.output
    return "an output" if value.has_one_user else "several operators"


def kernel_operands(
    b: Builder, x: Value, zero: int, kernel: Kernel, scale: Array, offset: Array
) -> list[Value] | Declined:
    """The operands of a QLinearConv whose result is `scale * sum + offset` in each channel.

    The kernel adds an int32 bias to the sum and one zero point to the result. The zero point is
    chosen so that the biases come nearest to making up the rest of each offset.
    """
    units = offset / scale
    if (np.frexp(scale)[0] == 0.5).all() and scale.max() < 1 and (units % 1 == 0.5).all():
        # A shift takes ties up, and the kernel to even. With no zero point all results that count
        # are positive, so a slightly larger scale takes them up too.
        offset, zeros = (units - 0.5) * scale, np.zeros(1)
        nudge = 1 + 2.0**-21
    else:
        zeros, nudge = np.arange(256.0), 1
    wanted = offset - zeros[:, None]
    biases = np.clip(np.rint(wanted / scale), -LARGEST_BIAS, LARGEST_BIAS)
    errors = np.abs(biases * scale - wanted).max(1)
    # Among those that do equally well, small biases lose the least in fp32.
    y_zero = int(np.argmin(errors + 1e-9 * np.abs(wanted).mean(1)))
    if errors[y_zero] > 0.5:
        return Declined("its bias does not fit the kernel's int32 bias")
    scales = nudge * (scale[0] if (scale == scale[0]).all() else scale)
    one = b.constant(1, F32)
    return [
        *(x, one, b.constant(zero, U8)),
        kernel.codes,
        b.constant(scales, F32),
        b.constant(np.full(np.shape(scales), kernel.zero), kernel.codes.dtype),
        *(one, b.constant(y_zero, U8), b.constant(biases[y_zero], I32)),
    ]


def _product_of_activations(b: Builder, node: Node, to_codes: Affine) -> Value | Declined:
    operands: list[Value | float] = []
    for side in 0, 1:
        if isinstance(x := _operand(b, node, side), Declined):
            return x
        if (zero := x.code_of(0)) is None:
            return Declined("the zero of an operand has no code")
        operands += [x.codes, x.scale, zero]
    if not to_codes.is_per_tensor or to_codes.scale == 0:
        return Declined("its result has no single scale and zero point")
    y_zero = Codes(node.output, 1, -to_codes.offset.item(), 255).code_of(0)
    if y_zero is None:
        return Declined("the zero of its result has no code")
    result = b.QLinearMatMul(*operands, 1 / to_codes.scale.item(), b.constant(y_zero, U8))
    return b.refine(result, node.output.dims)
