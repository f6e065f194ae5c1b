"""Decomposes what the opsets before 17 lack. Every result is still valid at opset 21."""

from __future__ import annotations

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, F64, I32, I64, is_lossless
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.quantization import Quantization
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.targets import decompositions
from onnxgen.targets.decompositions import computed_in, widened
from onnxgen.targets.opset_downgrade import variant


@rule("LayerNormalization")
def expand_layer_norm(b: Builder, node: Node) -> Outcome:
    """Decompose a layer norm as PyTorch's exporter does, which is the form that tools match."""
    if len(node.outputs) > 1:
        return None
    x = widened(b, node[0])
    axes = list(range(x.axis(node.attrs.get("axis", -1)) - x.rank, 0))
    centered = b.Sub(x, b.ReduceMean(x, axes))
    variance = b.ReduceMean(b.Pow(centered, b.scalar(2, like=x)), axes)
    normalized = b.Div(centered, b.Sqrt(b.Add(variance, node.attrs.get("epsilon", 1e-5))))
    y = b.Mul(b.cast(normalized, node[0].dtype), node[1])
    return b.refine(b.Add(y, node[2]) if node.optional(2) else y, node.output.dims)


@rule("Shape")
def slice_whole_shape(b: Builder, node: Node) -> Outcome:
    if not node.attrs:
        return None
    (shape,) = b.append("Shape", [node[0]], [(I64, [node[0].rank])], {})
    part = b.slice(shape, 0, node.attrs.get("start"), node.attrs.get("end"))
    part.items = node.output.items
    return part


@rule("Reshape")
def reshape_without_allowzero(b: Builder, node: Node) -> Outcome:
    """Reshape where a 0 in the shape copies a size of the input.

    An empty tensor first gets the size 0 on every axis, so that copying one gives 0. That step is
    left out where only an empty input of the model could make the tensor empty.
    """
    if not node.attrs.get("allowzero"):
        return None
    x, result = node[0], node.output
    if not _is_empty_only_with_input(b, result):
        column = b.Reshape(x, [-1, *[1] * (result.rank - 1)])
        (count,) = b.append("Size", [x], [(I64, [])], {})
        has_any = b.cast(b.Greater(count, 0), I64)
        x = b.Expand(column, b.Expand(has_any, [result.rank]))
    return variant(b, node, [x, node[1]], "allowzero")


def _is_empty_only_with_input(b: Builder, x: Value) -> bool:
    given = {atom for value in b.main.inputs for size in value.dims for atom in d.symbols_in(size)}
    return 0 not in x.dims and all(
        d.at_least(size, 1) or given.issuperset(d.symbols_in(size)) for size in x.dims
    )


@rule("Trilu")
def mask_triangle(b: Builder, node: Node) -> Value:
    x = node[0]
    rows, columns = (b.arange(size) for size in x.dims[-2:])
    diagonal = b.Sub(columns, b.unsqueeze(rows, [1]))
    is_outside = "Less" if node.attrs.get("upper", 1) else "Greater"
    outside = b.op(is_outside, diagonal, b.reshape(node[1], []) if node.optional(1) else 0)
    return b.refine(b.Where(outside, b.constant(0, x.dtype), x), node.output.dims)


@rule("Add", "Sub", "Mul", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def widen_small_integers(b: Builder, node: Node) -> Outcome:
    """Compute in int32 or int64. Narrowing the result wraps it around as the small type would."""
    dtype = node[0].dtype
    if dtype.kind not in "iu" or dtype in (I32, I64) or not is_lossless(dtype, I64):
        return None
    return computed_in(b, node, dtype, I32 if is_lossless(dtype, I32) else I64)


@rule("CumSum")
def accumulate_in_fp32(b: Builder, node: Node) -> Outcome:
    dtype = node[0].dtype
    return computed_in(b, node, dtype, F32) if dtype == np.float16 else None


@rule("Softmax", "LogSoftmax", "Hardmax")
def normalize_last_axis(b: Builder, node: Node) -> Outcome:
    """Move the axis to the end. Before opset 13, all the axes from it on are taken as one."""
    x, last = node[0], node[0].rank - 1
    if node.attrs.get("axis") == last:
        return None
    axis = node.attrs.get("axis", -1)
    return b.move_axis(b.op(node.op, b.move_axis(x, axis, last), axis=last), last, axis)


@rule("Resize")
def give_every_resize_input(b: Builder, node: Node) -> Outcome:
    if node.optional(1) and node.optional(2):
        return None
    roi, scales = (node.optional(index) or b.constant([], F32) for index in (1, 2))
    return variant(b, node, [node[0], roi, scales, node.optional(3)])


@rule("Split")
def slice_computed_parts(b: Builder, node: Node) -> Outcome:
    if not node.optional(1) or node[1].is_constant:
        return None
    ends = b.concat([b.constant([0]), b.CumSum(node[1], 0)], 0)
    bounds = [b.slice(ends, 0, index, index + 1) for index in range(len(node.outputs) + 1)]
    return [
        b.refine(b.Slice(node[0], start, stop, [node.attrs.get("axis", 0)]), part.dims)
        for start, stop, part in zip(bounds, bounds[1:], node.outputs, strict=False)
    ]


@rule("DequantizeLinear")
def scale_each_channel(b: Builder, node: Node) -> Outcome:
    """Decompose a DequantizeLinear with an axis, and that of the input of its layer.

    ONNX Runtime would quantize a float weight beside a dequantized input, and sums could saturate.
    """
    codes, scale, zero = node[0], node[1], node.optional(2)
    zero = b.cast(zero, F32) if zero else b.full(scale.dims, 0, F32)
    weights = [user[1].node for user in node.output.users if user.op in ("Conv", "Gemm")]
    if scale.rank:
        scale, zero = (along(b, x, codes, node.attrs.get("axis", 1)) for x in (scale, zero))
    elif all(made and made.op == node.op and not made[1].rank for made in weights):
        return None
    return b.Mul(Quantization(scale, zero).centered(b, codes), scale)


@rule("GreaterOrEqual", "LessOrEqual")
def compare_strictly(b: Builder, node: Node) -> Value:
    x, y = node.operands
    if x.is_float:  # With NaN, the opposite comparison is false too.
        return b.Or(b.op(node.op.removesuffix("OrEqual"), x, y), b.Equal(x, y))
    return b.Not(b.Less(x, y) if node.op == "GreaterOrEqual" else b.Greater(x, y))


@rule("Clip")
def clip_doubles_by_comparing(b: Builder, node: Node) -> Outcome:
    """ONNX Runtime has no kernel for doubles at opset 11."""
    return decompositions.by_comparisons(b, node) if node[0].dtype == F64 else None


@rule("Pow")
def raise_in_floats(b: Builder, node: Node) -> Outcome:
    x, exponent = node.operands
    if x.is_float and exponent.dtype == x.dtype:
        return None
    dtype = x.dtype if x.is_float else F64
    return b.cast(b.Pow(b.cast(x, dtype), b.cast(exponent, dtype)), x.dtype)


@rule("GatherND")
def index_batch_too(b: Builder, node: Node) -> Outcome:
    """Put each element's position in the batch before its indices."""
    x, indices = node.operands
    if not (count := node.attrs.get("batch_dims")):
        return None
    positions = [
        b.expand(along(b, b.arange(indices.dims[axis]), indices, axis), [*indices.dims[:-1], 1])
        for axis in range(count)
    ]
    return b.refine(b.GatherND(x, b.concat([*positions, indices], -1)), node.output.dims)


@rule("ArgMax", "ArgMin", "MaxPool", "Pad", "ReduceMax", "ReduceMin")
def select_bytes_as_floats(b: Builder, node: Node) -> Outcome:
    dtype = node[0].dtype
    return computed_in(b, node, dtype, F32) if dtype.itemsize == 1 else None


# Each list serves the opsets below its key.
RULES_BEFORE: dict[int, list[Rule]] = {
    12: [
        clip_doubles_by_comparing,
        compare_strictly,
        index_batch_too,
        raise_in_floats,
        decompositions.celu,
        decompositions.compare_integers,
        decompositions.search_backwards,
    ],
    13: [
        give_every_resize_input,
        normalize_last_axis,
        scale_each_channel,
        select_bytes_as_floats,
        slice_computed_parts,
    ],
    14: [
        accumulate_in_fp32,
        mask_triangle,
        reshape_without_allowzero,
        widen_small_integers,
        decompositions.hard_swish,
        decompositions.integer_relu,
    ],
    15: [slice_whole_shape],
    17: [expand_layer_norm],
}
