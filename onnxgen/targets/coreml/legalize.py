"""Lowers a graph to the operators that ONNX Runtime's Core ML provider takes."""

from __future__ import annotations

import math
from functools import reduce

from onnxgen.analysis.ranges import value_range
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32, I32, I64
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.passes.hard_activations import drop_threshold_under_gate
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.targets import decompositions, opset_downgrade
from onnxgen.targets.coreml.support import INTEGER_ARITHMETIC, MAX_RANK, refusal
from onnxgen.targets.decompositions import float_rule

_WINDOW_DEFAULTS = {"kernel_shape": 1, "strides": 1, "dilations": 1}


def fallbacks(graph: Graph) -> list[tuple[Node, str]]:
    """The nodes that would run on the CPU, and why. Bodies of If and Loop are not listed."""
    live = (node for node in graph.nodes if node.alive and not node.output.is_constant)
    return [(node, reason) for node in live if (reason := refusal(node))]


def warn_of_int64(b: Builder) -> None:
    """Warn once of int64 arithmetic that the provider takes, since it computes that in int32."""
    nodes = [
        node
        for node in b.main.nodes
        if node.alive and node.op in INTEGER_ARITHMETIC and node.output.dtype == I64
    ]
    if taken := [node for node in nodes if _is_computed_from_data(node) and not refusal(node)]:
        b.diagnostics.warn(
            f"the coreml provider computes int64 {', '.join(sorted({n.op for n in taken}))} "
            "in int32, so a value of 2**31 or more gives a wrong result or an error",
            taken[0].site.span if taken[0].site else None,
            hint="if the values can be that large, run the model on the CPU provider",
        )


def _is_computed_from_data(node: Node) -> bool:
    """Whether a result is neither a constant nor shape arithmetic."""
    return not node.output.is_constant and node.output.items is None


@float_rule("Neg")
def negation(b: Builder, node: Node) -> Value:
    return b.Mul(node[0], -1)


@float_rule("Abs")
def magnitude(b: Builder, node: Node) -> Value:
    return b.Max(node[0], b.Neg(node[0]))


@float_rule("Min")
def minimum(b: Builder, node: Node) -> Value:
    return reduce(lambda x, y: b.Neg(b.Max(b.Neg(x), b.Neg(y))), node.operands)


@float_rule("Floor")
def floor(b: Builder, node: Node) -> Value:
    return b.Neg(b.Ceil(b.Neg(node[0])))


@float_rule("ArgMin")
def least_index(b: Builder, node: Node) -> Value:
    return b.ArgMax(b.Neg(node[0]), **node.attrs)


@float_rule("Reciprocal")
def reciprocal(b: Builder, node: Node) -> Value:
    # The provider's Reciprocal adds an epsilon.
    return b.Div(1, node[0])


@float_rule("Pow")
def power_in_fp32(b: Builder, node: Node) -> Outcome:
    exponent = small_contents(node[1], 1)
    if exponent is not None and exponent.size and exponent.item() == 2 and not node[1].rank:
        return b.Mul(node[0], node[0])
    if node[0].dtype not in (F16, F32) or node[0].dtype == node[1].dtype == F32:
        return None
    return b.cast(b.Pow(b.cast(node[0], F32), b.cast(node[1], F32)), node.output.dtype)


@float_rule("Clip")
def variable_bounds(b: Builder, node: Node) -> Outcome:
    if all(bound.is_constant for bound in node.operands[1:]):
        return None
    x, low, high = node[0], node.optional(1), node.optional(2)
    x = x if low is None else b.Max(x, low)
    return x if high is None else b.Min(x, high)


@float_rule("PRelu")
def free_slope(b: Builder, node: Node) -> Outcome:
    x = node[0]
    return b.Sub(b.Relu(x), b.Mul(b.Relu(b.Neg(x)), node[1])) if refusal(node) else None


@float_rule("Expand")
def tile_instead(b: Builder, node: Node) -> Outcome:
    if not (node[0].is_static and node.output.is_static) or node.output.size == 0:
        return None
    x = b.unsqueeze(node[0], range(node.output.rank - node[0].rank))
    repeats = [new // old for old, new in zip(x.shape, node.output.shape, strict=True)]
    return b.Tile(x, repeats) if max(repeats, default=1) > 1 else x


@float_rule("Flatten")
def reshape_instead(b: Builder, node: Node) -> Value:
    return b.reshape(node[0], node.output.dims)


@float_rule("Transpose")
def transpose_in_steps(b: Builder, node: Node) -> Outcome:
    """Split a transpose above rank 5 into rank-4 ones, each moving one run of axes forward."""
    x, perm = node[0], node.attrs["perm"]
    if x.rank <= MAX_RANK or not x.is_static or x.size == 0:
        return None
    sizes = x.shape
    wanted = [axis for axis in perm if sizes[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        done = next(i for i, axis in enumerate(order) if axis != wanted[i])
        start = stop = order.index(wanted[done])
        while stop < len(order) and order[stop] == wanted[done + stop - start]:
            stop += 1
        kept, passed, moved, rest = order[:done], order[done:start], order[start:stop], order[stop:]
        merged = [math.prod(sizes[axis] for axis in run) for run in (kept, passed, moved, rest)]
        x = b.transpose(b.reshape(x, merged), [0, 2, 1, 3])
        order = kept + moved + passed + rest
    return b.reshape(x, node.output.dims)


@float_rule("Reshape", "Squeeze", "Unsqueeze")
def skip_high_rank(b: Builder, node: Node) -> Outcome:
    inner = node[0].made_by("Reshape", "Squeeze", "Unsqueeze")
    if inner is None or node[0].rank <= MAX_RANK or not node.output.is_static:
        return None
    return b.reshape(inner[0], node.output.dims)


@float_rule("AveragePool", "MaxPool")
def pool_in_two_axes(b: Builder, node: Node) -> Outcome:
    if node[0].rank != 3 or len(node.outputs) > 1:
        return None
    attrs = dict(node.attrs)
    for name in attrs.keys() & _WINDOW_DEFAULTS.keys():
        attrs[name] = [_WINDOW_DEFAULTS[name], *attrs[name]]
    if "pads" in attrs:
        attrs["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
    return b.squeeze(b.op(node.op, b.unsqueeze(node[0], [2]), **attrs), [2])


@float_rule("GlobalAveragePool", "GlobalMaxPool")
def reduce_instead(b: Builder, node: Node) -> Outcome:
    op = "ReduceMax" if node.op == "GlobalMaxPool" else "ReduceMean"
    return b.reduce(op, node[0], range(2, node[0].rank)) if node[0].rank != 4 else None


@float_rule("Gemm")
def decompose_product(b: Builder, node: Node) -> Outcome:
    if refusal(node) is None:
        return None

    def scaled(x: Value, name: str) -> Value:
        return b.Mul(x, node.attrs[name]) if node.attrs.get(name, 1) != 1 else x

    x = b.swap_last_axes(node[0]) if node.attrs.get("transA") else node[0]
    if node[1].is_constant:
        y = b.Gemm(x, node[1], transB=node.attrs.get("transB"))
    else:
        y = b.MatMul(x, b.swap_last_axes(node[1]) if node.attrs.get("transB") else node[1])
    y = scaled(y, "alpha")
    return b.Add(y, scaled(node[2], "beta")) if node.optional(2) else y


@float_rule("Gemm", "MatMul")
def transpose_weight(b: Builder, node: Node) -> Outcome:
    """Store a weight as `[outputs, inputs]`, which the provider can put in its weight file.

    It transposes any other into an immediate value, which Core ML compiles to text of many times
    the size. A MatMul is included because the runtime fuses it with an Add into such a Gemm.
    """
    x, weight = node[0], node[1]
    if node.attrs.get("transB") or not weight.is_constant or (x.rank, weight.rank) != (2, 2):
        return None
    return b.Gemm(x, b.swap_last_axes(weight), node.optional(2), **node.attrs | {"transB": 1})


@float_rule("MatMul")
def vectors_as_matrices(b: Builder, node: Node) -> Outcome:
    x, y = node.operands
    if y.rank == 1:
        return b.squeeze(b.MatMul(x, b.unsqueeze(y, [1])), [-1])
    return b.squeeze(b.MatMul(b.unsqueeze(x, [0]), y), [-2]) if x.rank == 1 else None


@float_rule("Conv")
def add_variable_bias(b: Builder, node: Node) -> Outcome:
    if (bias := node.optional(2)) is None or bias.is_constant:
        return None
    return b.Add(b.Conv(node[0], node[1], **node.attrs), _per_channel(b, bias, node[0]))


@float_rule("ConvTranspose")
def crop_afterwards(b: Builder, node: Node) -> Outcome:
    attrs, count = dict(node.attrs), node[0].rank - 2
    pads, extra = attrs.pop("pads", [0] * 2 * count), attrs.pop("output_padding", [0] * count)
    crops = [after - more for after, more in zip(pads[count:], extra, strict=True)]
    is_even = len(set(pads)) == 1 and not any(extra)
    if is_even or min(crops) < 0 or attrs.keys() & {"auto_pad", "output_shape"}:
        return None
    y = b.ConvTranspose(*node.inputs, **attrs, pads=[0] * 2 * count)
    for axis, crop in enumerate(crops):
        y = b.slice(y, 2 + axis, pads[axis], -crop or None)
    return b.refine(y, node.output.dims)


@float_rule("AveragePool", "Conv", "ConvTranspose", "MaxPool")
def explicit_pads(b: Builder, node: Node) -> Outcome:
    """Write `pads` of zeros, without which the provider omits an input that Core ML requires."""
    attrs = dict(node.attrs)
    if attrs.pop("auto_pad", "NOTSET").startswith("SAME") or "pads" in attrs:
        return None
    pads = [0] * 2 * (node[0].rank - 2)
    results = b.multi(node.op, *node.inputs, outputs=len(node.outputs), **attrs, pads=pads)
    return [b.refine(new, old.dims) for new, old in zip(results, node.outputs, strict=True)]


@rule("Div")
def divide_integers_exactly(b: Builder, node: Node) -> Outcome:
    """Divide without a remainder, since the provider rounds a quotient down and ONNX towards 0."""
    x, y = node.operands
    if x.dtype not in (I32, I64) or not _is_computed_from_data(node):
        return None
    is_exact = (difference := x.made_by("Sub")) and difference[1].made_by("Mod")
    if is_exact or min(value_range(x)[0], value_range(y)[0]) >= 0:
        return None
    remainder = b.Mod(x, y)
    floored = b.Div(b.Sub(x, remainder), y)
    rounds_up = b.And(b.Less(floored, 0), b.Not(b.Equal(remainder, 0)))
    return b.Add(floored, b.cast(rounds_up, x.dtype))


def _per_channel(b: Builder, parameter: Value, x: Value) -> Value:
    return b.unsqueeze(parameter, range(1, x.rank - 1))


@float_rule("BatchNormalization")
def scale_and_shift(b: Builder, node: Node) -> Outcome:
    if len(node.outputs) > 1 or node[0].rank < 2 or refusal(node) is None:
        return None
    x = node[0]
    gamma, beta, mean, variance = (b.cast(value, F32) for value in node.operands[1:])
    factor = b.Div(gamma, b.Sqrt(b.Add(variance, node.attrs.get("epsilon", 1e-5))))
    mean, factor, beta = (_per_channel(b, b.cast(v, x.dtype), x) for v in (mean, factor, beta))
    return b.Add(b.Mul(b.Sub(x, mean), factor), beta) if x.dtype in (F16, F32) else None


@float_rule("LayerNormalization")
def apply_variable_scale(b: Builder, node: Node) -> Outcome:
    x, *parameters = node.operands
    if len(node.outputs) > 1 or not node[1].is_static or all(v.is_constant for v in parameters):
        return None
    y = b.Mul(b.LayerNormalization(x, b.full(node[1].dims, 1, x.dtype), **node.attrs), node[1])
    return b.Add(y, node[2]) if node.optional(2) else y


RULES: list[Rule] = [
    add_variable_bias,
    apply_variable_scale,
    crop_afterwards,
    divide_integers_exactly,
    explicit_pads,
    floor,
    free_slope,
    least_index,
    magnitude,
    minimum,
    negation,
    opset_downgrade.expand_mish,
    pool_in_two_axes,
    power_in_fp32,
    reciprocal,
    reduce_instead,
    reshape_instead,
    scale_and_shift,
    skip_high_rank,
    decompose_product,
    decompositions.celu,
    decompositions.chain_of_additions,
    drop_threshold_under_gate,
    decompositions.hard_swish,
    decompositions.hyperbolic,
    decompositions.norm_by_sum,
    decompositions.selu,
    decompositions.softsign,
    decompositions.tangent,
    tile_instead,
    decompositions.transpose_blocks,
    transpose_in_steps,
    transpose_weight,
    variable_bounds,
    vectors_as_matrices,
]
