"""Moves integer arithmetic into int32, and into floats where WebGPU has only those.

Each rule is exact. What might not fit stays as it is, and so runs on the CPU.
"""

from __future__ import annotations

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.ranges import fits_type, value_range
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, I32, I64, is_lossless, type_range
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.arithmetic import EXACT_IN_FP32
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.accessors import slices_of
from onnxgen.semantics.operators import LAYOUT
from onnxgen.semantics.schemas import signature
from onnxgen.targets.decompositions import computed_in
from onnxgen.targets.opset_downgrade import low_bits_by_remainder
from onnxgen.targets.quantization import centered_factors, product_of_floats, product_terms
from onnxgen.targets.web.kernels import KERNEL_TYPES, lack

# These only select or compare their operands, so a result fits wherever they do.
_SELECTING = LAYOUT | {
    *("Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "TopK"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}


def _is_on_the_host(node: Node) -> bool:
    """Whether a node is folded at load, or is shape arithmetic."""
    return node.output.is_constant or node.output.items is not None


def _data_operands(node: Node) -> list[Value]:
    found = signature(node.op)
    return [
        x
        for index, x in enumerate(node.inputs)
        if x and found.input_variable(index) == found.data_variable
    ]


@rule(*KERNEL_TYPES.keys() - {"Cast", "If"})
def compute_in_32_bits(b: Builder, node: Node) -> Outcome:
    dtype = node.data.dtype
    if dtype.kind not in "biu" or _is_on_the_host(node) or not lack(node):
        return None
    values = _data_operands(node)
    # A result of a narrow type wraps around when it is cast back, as it did before.
    if node.op not in _SELECTING and not is_lossless(dtype, I32):
        values.append(node.output)
    if I32 in KERNEL_TYPES[node.op] and all(fits_type(x, I32) for x in values):
        return computed_in(b, node, dtype, I32)
    if node.op in _SELECTING and all(
        max(map(abs, value_range(x))) <= EXACT_IN_FP32 for x in values
    ):
        return computed_in(b, node, dtype, F32)
    return None


@rule("Slice")
def slice_integers_by_gathering(b: Builder, node: Node) -> Outcome:
    """Use Gather, which takes int32 and runs on the GPU."""
    x, slices = node[0], slices_of(node)
    if x.dtype != I32 or _is_on_the_host(node) or slices is None:
        return None
    for axis, (start, stop, step) in slices.items():
        if start is None or stop is None:
            return None
        x = b.Gather(x, b.slice(b.arange(x.dims[axis]), 0, start, stop, step), axis=axis)
    return b.refine(x, node.output.dims)


@rule("Where")
def wrap_negative_indices(b: Builder, node: Node) -> Outcome:
    """Compute `x + n if x < 0 else x` in int32. The sum can overflow only where it is not taken."""
    test, total, x = node[0].made_by("Less"), node[1].made_by("Add"), node[2]
    if x.dtype != I64 or _is_on_the_host(node) or test is None or total is None:
        return None
    if total[0] is not x or _before_casts(test[0]) is not _before_casts(x):
        return None
    is_a_size = total[1].items is not None or value_range(total[1])[0] >= 0
    if scalar_of(test[1]) != 0 or not (
        is_a_size and fits_type(total[1], I32) and fits_type(x, I32)
    ):
        return None
    narrow = b.cast(x, I32)
    return b.cast(b.Where(node[0], b.Add(narrow, b.cast(total[1], I32)), narrow), I64)


def _before_casts(x: Value) -> Value:
    """The integers that `x` equals, before any casts."""
    while (cast := x.made_by("Cast")) and not cast[0].is_float and fits_type(cast[0], x.dtype):
        x = cast[0]
    return x


@rule("Cast")
def skip_missing_type(b: Builder, node: Node) -> Outcome:
    """Join two casts through an integer type that WebGPU lacks."""
    inner, middle = node[0].node, node[0].dtype
    if inner is None or inner.op != "Cast" or _is_on_the_host(node):
        return None
    if middle.kind not in "iu" or middle in KERNEL_TYPES["Cast"]:
        return None
    x, dtype = inner[0], node.output.dtype
    if not x.is_float and (fits_type(x, middle) or (middle, dtype) == (I64, I32)):
        return b.cast(x, dtype)
    if middle.itemsize > 2:
        return b.cast(b.cast(x, I32), dtype) if fits_type(x, I32) else None
    whole = b.cast(x, I32)
    if not fits_type(x, middle):
        low, high = map(int, type_range(middle))
        whole = b.Add(b.Mod(b.Sub(whole, low), high - low + 1), low)
    return b.cast(whole, dtype)


@rule("Mod")
def remainder_by_division(b: Builder, node: Node) -> Outcome:
    x, y = node.operands
    if x.dtype != I32 or _is_on_the_host(node):
        return None
    remainder = b.Sub(x, b.Mul(b.Div(x, y), y))
    if node.attrs.get("fmod"):
        return remainder
    # The result has the sign of the divisor.
    differs = b.Where(b.Less(y, 0), b.Sub(0, remainder), remainder)
    return b.Where(b.Less(differs, 0), b.Add(remainder, y), remainder)


@rule("BitwiseAnd")
def mask_by_remainder(b: Builder, node: Node) -> Outcome:
    is_possible = node[0].dtype == I32 and not _is_on_the_host(node)
    return low_bits_by_remainder(b, node) if is_possible else None


@rule("Abs", "Neg")
def negate_by_subtracting(b: Builder, node: Node) -> Outcome:
    x = node[0]
    if x.dtype.kind != "i" or _is_on_the_host(node):
        return None
    return b.Sub(0, x) if node.op == "Neg" else b.Max(x, b.Sub(0, x))


@rule("ConvInteger", "MatMulInteger")
def multiply_bytes_in_floats(b: Builder, node: Node) -> Outcome:
    """Compute in fp32, if that holds every sum. For long sums, do so for each half of a byte."""
    terms = product_terms(node)
    has_one_zero = all(zero.size == 1 for zero in node.operands[2:])
    if _is_on_the_host(node) or not has_one_zero or not d.at_most(terms * 16 * 255, EXACT_IN_FP32):
        return None
    x, weight = centered_factors(b, node)
    if d.at_most(terms * 255**2, EXACT_IN_FP32):
        return product_of_floats(b, node, x, weight)
    high = b.Floor(b.Mul(x, 1 / 16))
    low = b.Sub(x, b.Mul(high, 16))
    sums = [product_of_floats(b, node, half, weight) for half in (high, low)]
    return b.Add(b.Mul(sums[0], 16), sums[1])


RULES: list[Rule] = [
    wrap_negative_indices,
    compute_in_32_bits,
    mask_by_remainder,
    multiply_bytes_in_floats,
    negate_by_subtracting,
    remainder_by_division,
    skip_missing_type,
    slice_integers_by_gathering,
]
