"""Lowers the pseudo-ops for quantized arithmetic that no integer kernel has taken."""

from __future__ import annotations

import numpy as np

from onnxgen.analysis.ranges import value_range
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, F64, I32, I64, U8, type_range
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes import fixed_point
from onnxgen.recipes.arithmetic import EXACT_IN_FP32
from onnxgen.recipes.quantization import Quantization, as_qdq, decompose, is_fused_wrongly
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import conv_attributes
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import VIEWS
from onnxgen.semantics.quantization import DEQUANTIZE, QUANTIZATION_OPS, RESCALE

_SAFE_USERS = {
    *("Add", "AveragePool", "BatchNormalization", "Clip", "Div", "Erf", "Exp", "Gelu"),
    *("GlobalAveragePool", "HardSigmoid", "HardSwish", "InstanceNormalization"),
    *("LayerNormalization", "LeakyRelu", "Mul", "Neg", "Output", "PRelu", "ReduceMean"),
    *("ReduceSum", "Relu", "Shape", "Sigmoid", "Sub", "Tanh"),
}


@rule(*QUANTIZATION_OPS)
def lower_exactly(b: Builder, node: Node) -> Value:
    return decompose(b, node.op, node.operands, **node.attrs)


@rule(RESCALE)
def rescale_without_int64(b: Builder, node: Node) -> Value | None:
    """Rescale in int32 and floats, since OpenVINO and Core ML compute int64 in 32 bits."""
    multiplier, shift = b.known(node[1]), b.known(node[2])
    if multiplier is None or shift is None or not multiplier.size:
        return None
    if multiplier.min() < 0 or multiplier.max() > 2**31 or shift.max() > 16:
        return None
    ratio, (low, high) = fixed_point.ratio_of(multiplier, shift), value_range(node[0])
    least, most = type_range(I32)
    if low < least or high > most:
        return None
    # Only the results that a later Clip leaves alone have to be exact.
    reach = np.minimum(max(-low, high) * ratio, _clipped_beyond(node.output))
    fits_fp32 = (reach + 1 <= 2.0 ** (21 + np.minimum(shift, -1))).all()
    # Near the ends of int32, fp32 could round a result out of range.
    dtype = F32 if fits_fp32 and max(-low, high) * ratio.max() <= 2**30 else F64
    # ONNX Runtime drops a Mul by an fp64 number that is 1 in fp32.
    if dtype == F64 and ((ratio != 1) & (ratio.astype(F32) == 1)).all():
        return None
    x, rounding = b.cast(node[0], I32), node.attrs["rounding"]
    y = fixed_point.in_floats(b, x, multiplier, shift, rounding, dtype)
    if low * ratio.max() < least or high * ratio.max() > most:
        # Only an integer wraps around. Neg keeps ONNX Runtime from merging the two casts.
        y = b.Neg(b.cast(b.Neg(y), I64))
    return b.cast(y, I32)


def _clipped_beyond(value: Value) -> float:
    """The magnitude from which the value makes no difference to its users."""
    shift = 0.0
    while value.has_one_user and (user := value.users[0]).op in ("Add", "Cast", "Clip"):
        if user.op == "Cast":
            if user.output.dtype.kind != "i" or user.output.dtype.itemsize < 4:
                break
        else:
            numbers = [small_contents(other, 1) for other in user.operands if other is not value]
            sizes = [abs(float(number.item())) for number in numbers if number is not None]
            if user.op == "Clip":
                return max(sizes) + shift + 1 if len(sizes) == 2 else np.inf
            if len(sizes) != 1:
                break
            shift += sizes[0]
        value = user.output
    return np.inf


@rule("ConvInteger")
def convolve_groups_in_floats(b: Builder, node: Node) -> Value | None:
    """Compute a grouped ConvInteger in fp32.

    ConvInteger has no depthwise kernel, and fp32 holds every one of these short sums.
    """
    is_exact = d.at_most(product_terms(node) * 255**2, EXACT_IN_FP32)
    if conv_attributes(node).group == 1 or not is_exact:
        return None
    return product_of_floats(b, node, *centered_factors(b, node))


def product_terms(node: Node) -> d.Dim:
    """The length of each sum of a ConvInteger or a MatMulInteger."""
    return d.product(node[1].dims[1:]) if node.op == "ConvInteger" else node[0].dims[-1]


def centered_factors(b: Builder, node: Node) -> list[Value]:
    """The two factors of an integer product, in fp32 and less their zero points."""
    zeros = [b.cast(node.optional(index) or b.constant(0), F32) for index in (2, 3)]
    return [Quantization(b.constant(1.0), zeros[i]).centered(b, node[i]) for i in (0, 1)]


def product_of_floats(b: Builder, node: Node, x: Value, weight: Value) -> Value:
    """What an integer product gives for factors that are whole numbers in fp32."""
    sums = b.op(node.op.removesuffix("Integer"), x, weight, **node.attrs)
    return b.cast(b.refine(sums, node.output.dims), I32)


@rule(DEQUANTIZE)
def dequantize_by_kernel(b: Builder, node: Node) -> Value | None:
    """Emit DequantizeLinear, which ONNX Runtime fuses with a user and the next QuantizeLinear.

    Other users get plain arithmetic. Before a Conv or Gemm, even with reshapes between, the
    runtime would quantize the float weight to int8 by itself, and the sums could saturate.
    """
    return as_dequantize_linear(b, node) if has_safe_users(node.output) else None


def as_dequantize_linear(b: Builder, node: Node) -> Value | None:
    """The pseudo-op as a DequantizeLinear, if it has uint8 codes, one scale and one zero point."""
    scale, zero = small_contents(node[1], 1), small_contents(node[2], 1)
    if scale is None or zero is None or node[0].dtype != U8 or node.output.dtype != F32:
        return None
    if node[0].dims != node.output.dims or zero.item() not in range(256) or not scale.item() > 0:
        return None
    return b.DequantizeLinear(node[0], scale.item(), int(zero.item()))


def has_safe_users(value: Value, depth: int = 3) -> bool:
    return all(
        (user.op in _SAFE_USERS and not is_fused_wrongly(user))
        or (user.op in VIEWS and depth > 0 and has_safe_users(user.output, depth - 1))
        for user in value.users
    )


@rule("QLinearConv")
def per_channel_convolution_as_qdq(b: Builder, node: Node) -> Value | None:
    """Write a QLinearConv with a scale per channel in the QDQ form.

    OpenVINO refuses a QLinearConv with a scale per channel. ONNX Runtime fuses this back.
    """
    if node[4].size == 1:
        return None
    return as_qdq(b, "Conv", node.operands, node.attrs)


# The pipeline lowers with these whatever a target's own rules have left.
EXACT = [convolve_groups_in_floats, lower_exactly]
FOR_EVERY_RUNTIME = [per_channel_convolution_as_qdq, rescale_without_int64]
