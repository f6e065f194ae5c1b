"""What ONNX Runtime's Core ML provider takes into an ML Program, and why it refuses the rest."""

from __future__ import annotations

from collections.abc import Callable

from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import BOOL, F16, F32, I32, I64
from onnxgen.ir.graph import Node
from onnxgen.semantics.accessors import integers, pad_amounts, pad_mode

MAX_RANK = 5
MAX_CONV_SIZE = 16384
_OPERATORS = """Add And ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos DepthToSpace Div Elu Erf Exp Gather GatherND Gelu Gemm GlobalAveragePool
    GlobalMaxPool GridSample GroupNormalization HardSigmoid Identity InstanceNormalization
    LayerNormalization LeakyRelu MatMul Max MaxPool Mul PRelu Pad Pow Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Shape Sigmoid Sin Slice
    Softmax Softplus Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where"""
OPERATORS = frozenset(_OPERATORS.split())
# The inputs from this index on must be constant.
_CONSTANT_FROM = {
    "Conv": 2,
    **{op: 1 for op in OPERATORS if op.startswith("Reduce") or op.endswith("Normalization")},
    **dict.fromkeys(("Clip", "ConvTranspose", "GatherND", "Gemm", "PRelu", "Pad", "Reshape"), 1),
    **dict.fromkeys(("Resize", "Slice", "Split", "Squeeze", "Unsqueeze"), 1),
}
_TAKE_INTEGERS = ("Cast", "Gather", "GatherND", "Shape", "Tile")
# The provider takes these in int32 and int64, and computes both in int32.
INTEGER_ARITHMETIC = {
    *("Add", "Clip", "Div", "Max", "Mul", "Pow", "Sub"),
    *(op for op in OPERATORS if op.startswith("Reduce")),
}
POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")

# Each condition holds for a node that is refused, and comes with what the provider needs instead.
_LIMITS: dict[str, list[tuple[Callable[[Node], object], str]]] = {}


def _limit(ops: str, refused: Callable[[Node], object], needed: str) -> None:
    for op in ops.split():
        _LIMITS.setdefault(op, []).append((refused, needed))


def refusal(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return f"the provider has no {node.op}"
    need = _general_need(node) or next(
        (needed for refused, needed in _LIMITS.get(node.op, ()) if refused(node)), None
    )
    return need and f"{node.op} needs {need}"


def _general_need(node: Node) -> str | None:
    tensors = [node[0], *node.outputs, *(x for x in node.operands if not x.is_constant)]
    if any(value.rank > MAX_RANK for value in tensors):
        return f"at most {MAX_RANK} axes"
    if any(0 in value.dims for value in tensors):
        return "tensors that are not empty"
    types = [F16, F32]
    if node.op in (*_TAKE_INTEGERS, "And"):
        types += [I32, I64, BOOL]
    elif node.op in INTEGER_ARITHMETIC:
        types += [I32, I64]
    data = [node[node.op == "Where"], *[node.output] * (node.op == "Cast")]
    if unfit := [value.dtype for value in data if value.dtype not in types]:
        return f"another type than {unfit[0]}"
    parameters = node.inputs[_CONSTANT_FROM.get(node.op, len(node.inputs)) :]
    if any(value and not value.is_constant for value in parameters):
        return "constant parameters"
    return None


def _is_plain_gemm(node: Node) -> bool:
    attrs, bias = node.attrs, node.optional(2)
    is_scaled = attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1
    has_row_bias = bias is not None and bias.rank == 2 and bias.dims[0] != 1
    return not (is_scaled or has_row_bias or attrs.get("transA"))


def _is_plain_pad(node: Node) -> bool:
    amounts, mode = pad_amounts(node), pad_mode(node)
    if amounts is None or not node[1].is_constant or min(integers(node[1]) or [0]) < 0:
        return False
    return mode == "constant" or (mode == "reflect" and not any(map(any, amounts[:-2])))


def _is_plain_resize(node: Node) -> bool:
    x, y, attrs = node[0], node.output, node.attrs
    if x.rank < 3 or x.dims[:-2] != y.dims[:-2] or not x.is_static:
        return False
    pairs = list(zip(x.shape[-2:], y.shape[-2:], strict=True))
    by_whole_factors = all(new % old == 0 for old, new in pairs) or all(
        old % new == 0 for old, new in pairs
    )
    has_sizes = node.optional(3) is not None
    if (
        attrs.get("antialias")
        or attrs.get("exclude_outside")
        or not (by_whole_factors or has_sizes)
    ):
        return False
    coordinates = attrs.get("coordinate_transformation_mode", "half_pixel")
    if attrs.get("mode", "nearest") == "nearest":
        return bool(coordinates == "asymmetric" and attrs.get("nearest_mode") == "floor")
    known = ("half_pixel", "align_corners", *["asymmetric"] * has_sizes)
    return attrs["mode"] == "linear" and coordinates in known


def _is_plain_sampling(node: Node) -> bool:
    reflects = node.attrs.get("padding_mode") == "reflection" and not node.attrs.get(
        "align_corners"
    )
    return node[0].rank == 4 and node.attrs.get("mode", "linear") == "linear" and not reflects


def _is_plain_transposed_convolution(node: Node) -> bool:
    attrs = node.attrs
    is_sized = "output_shape" in attrs or attrs.get("auto_pad", "").startswith("SAME")
    is_even = len(set(attrs.get("pads", [0]))) == 1 and not any(attrs.get("output_padding", ()))
    return is_even and not is_sized


def _is_long(node: Node) -> bool:
    sizes = (*node[0].dims, *node[1].dims, *node.output.dims)
    return any(d.at_least(size, MAX_CONV_SIZE + 1) for size in sizes)


def _has_channel_slope(node: Node) -> bool:
    return node[0].rank in (3, 4) and node[1].dims == (node[0].dims[-3], 1, 1)


_limit("ArgMax", lambda node: node.attrs.get("select_last_index"), "the first of equal elements")
_limit(" ".join([*POOLS, "BatchNormalization"]), lambda node: node[0].rank != 4, "rank 4")
_limit("AveragePool MaxPool", lambda node: node.attrs.get("ceil_mode"), "no ceil_mode")
_limit("AveragePool MaxPool", lambda node: max(node.attrs.get("dilations", [1])) > 1, "no dilation")
_limit("MaxPool LayerNormalization", lambda node: len(node.outputs) > 1, "a single result")
_limit("Conv", lambda node: node[0].rank > 4, "one or two spatial axes")
_limit("Conv", _is_long, f"sizes up to {MAX_CONV_SIZE}")
_limit("ConvTranspose", lambda node: not _is_plain_transposed_convolution(node), "even padding")
_limit("Cast", lambda node: node[0].node is None, "the result of a node, not a graph input")
_limit("Concat Max", lambda node: len(node.inputs) < 2, "two or more inputs")
_limit(
    "DepthToSpace",
    lambda node: node.attrs.get("mode") == "CRD" and not node[0].is_static,
    "fixed sizes",
)
_limit("GatherND", lambda node: node.attrs.get("batch_dims"), "no batch axes")
_limit(
    "Gather",
    lambda node: node[1].rank == 0 and (node[0].rank > 4 or not node[0].is_static),
    "fixed sizes and at most 4 axes for a scalar index",
)
_limit("Gemm", lambda node: not _is_plain_gemm(node), "a plain product with one row of bias")
_limit("GridSample", lambda node: not _is_plain_sampling(node), "linear sampling of 2-D images")
_limit("MatMul", lambda node: min(node[0].rank, node[1].rank) < 2, "matrices")
_limit("PRelu", lambda node: not _has_channel_slope(node), "one slope for each channel")
_limit("Pad", lambda node: not _is_plain_pad(node), "a constant, or to reflect the last two axes")
_limit("Pow", lambda node: F16 in (node[0].dtype, node[1].dtype), "fp32")
_limit("Reshape", lambda node: node.output.rank == 0, "at least one axis")
_limit("Reshape Slice", lambda node: not node[0].is_static, "an input of fixed sizes")
_limit("Resize", lambda node: not _is_plain_resize(node), "plain sampling of the last two axes")
_limit(
    "Split",
    lambda node: (
        len(node.outputs) < 2 or not isinstance(node[0].dims[node.attrs.get("axis", 0)], int)
    ),
    "two or more parts of a fixed size",
)
