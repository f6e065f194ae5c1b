"""What ONNX Runtime's CUDA provider has kernels for, and replacements for the rest."""

from __future__ import annotations

import numpy as np

from irsource.arrays import DType
from onnxgen.analysis.cells import Cell
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, F64, I32, I64, is_lossless
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import FUSED_OPSET_OPS, VIEWS
from onnxgen.semantics.schemas import running_type, signature
from onnxgen.targets import decompositions, opset_downgrade

# The kernels of onnxruntime-gpu 1.32, by the type of an operator's data in NumPy's letter codes.
_KERNEL_TYPES = {
    "?bhiqBHIQefd": """And Cast Compress Concat ConstantOfShape Expand Flatten Gather GatherElements
        Identity If Loop NonMaxSuppression Not Or Reshape ReverseSequence ScatterElements ScatterND
        Shape Size Slice Split Squeeze Transpose Trilu Unsqueeze Xor""",
    "bhiqBHIQefd": "Abs Add Div Mul Shrink Sign Sub",
    "bhiqBHIQ": "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor",
    "BHIQ": "BitShift",
    "efd": """ArgMax ArgMin AveragePool BatchNormalization Ceil Conv ConvTranspose Cos
        DepthToSpace Dropout Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalMaxPool
        HardSigmoid HardSwish InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
        LeakyRelu Log LogSoftmax MatMul PRelu QuantizeLinear RMSNormalization RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceLogSum ReduceLogSumExp
        ReduceSumSquare Relu RoiAlign RotaryEmbedding Round Selu Sigmoid Sin Softmax Softplus
        Softsign SpaceToDepth Sqrt Sum Tanh ThresholdedRelu""",
    "iqIQefd": "CumSum Greater GreaterOrEqual Less LessOrEqual Max Min Mod",
    "?iqIQefd": "Equal",
    "iqefd": "Pow ReduceSum Tile",
    "bhiqBefd": "TopK",
    "iefd": "ReduceL1 ReduceL2 ReduceMean ReduceProd",
    "biqBefd": "ReduceMax ReduceMin",
    "bhqBHQefd": "Clip",
    "bhiqefd": "Neg",
    "bBefd": "MaxPool",
    "iBefd": "Resize",
    "iqBefd": "Where",
    "?iqBef": "NonZero",
    "?qefd": "GatherND",
    "?efd": "Pad",
    "hiqfd": "Range",
    "iqQfd": "EyeLike",
    "iq": "OneHot",
    "bB": "DequantizeLinear",
    "b": "MatMulInteger",
    "ef": "Attention LpNormalization",
    "f": "GridSample",
}
KERNEL_TYPES = {
    op: frozenset(np.dtype(code) for code in codes)
    for codes, ops in _KERNEL_TYPES.items()
    for op in ops.split()
}
# These only select or move elements, so integers can be cast to floats around them.
_SELECTING = ("ArgMax", "ArgMin", "DepthToSpace", "Pad", "SpaceToDepth")
# cuDNN has only the usual cells.
_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}
_PEEPHOLES = 7


def fallbacks(graph: Graph) -> list[tuple[Node, str]]:
    """The nodes that would run on the CPU, and why. Shape arithmetic belongs there anyway."""
    return [(node, reason) for node in graph.walk() if (reason := _lack(node))]


def runs_cell(cell: Cell) -> bool:
    is_usual = [node.op for node in cell.activations] == _ACTIVATIONS[cell.op]
    return is_usual and (cell.op != "GRU" or cell.reset_bias is not None)


def _data(node: Node) -> Value:
    return node.optional(node.op == "Where") or node.output


def _lack(node: Node) -> str | None:
    if "." in node.op or node.output.is_constant or node.output.items is not None:
        return None
    if node.op not in KERNEL_TYPES:
        return f"there is no {node.op} kernel"
    if (dtype := _data(node).dtype) not in KERNEL_TYPES[node.op]:
        return f"there is no {node.op} kernel for {dtype}"
    return _unsupported_form(node)


def _unsupported_form(node: Node) -> str | None:
    attrs = node.attrs
    if attrs.get("select_last_index"):
        return "its kernel finds only the first of equal elements"
    if node.op == "ConvTranspose" and any(_surplus_padding(node)):
        return "its kernel pads both ends alike"
    if usual := _ACTIVATIONS.get(node.op):
        if list(attrs.get("activations", usual)) not in (usual, 2 * usual):
            return f"its kernel has only the activations {', '.join(usual)}"
        if node.optional(_PEEPHOLES):
            return "its kernel has no peepholes"
        if node.op == "GRU" and not attrs.get("linear_before_reset"):
            return "its kernel applies the reset gate only after the product"
    return None


def _surplus_padding(node: Node) -> list[int]:
    """By how much each of `pads` exceeds that at the other end of its axis."""
    pads = list(node.attrs.get("pads", ()))
    opposite = pads[len(pads) // 2 :] + pads[: len(pads) // 2]
    return [max(mine - other, 0) for mine, other in zip(pads, opposite, strict=True)]


def _wider_type(op: str, dtype: DType) -> DType | None:
    for wide in I32, I64, F32, F64:
        keeps_meaning = wide.kind != "f" or dtype.kind == "f" or op in _SELECTING
        runs = wide in KERNEL_TYPES[op] and running_type(op, wide) == wide
        if runs and keeps_meaning and is_lossless(dtype, wide):
            return wide
    return None


_QUANTIZED = {"DequantizeLinear", "MatMulInteger", "QuantizeLinear"}


@rule(*KERNEL_TYPES.keys() - FUSED_OPSET_OPS - _QUANTIZED)
def compute_in_wider_type(b: Builder, node: Node) -> Outcome:
    dtype = _data(node).dtype
    if dtype in KERNEL_TYPES[node.op] or _lack(node) is None:
        return None
    if (wide := _wider_type(node.op, dtype)) is None:
        return None
    found = signature(node.op)
    inputs = [
        b.cast(value, wide)
        if value
        and (value.is_float or found.input_variable(index) == found.data_variable)
        and value.dtype == dtype
        else value
        for index, value in enumerate(node.inputs)
    ]
    results = b.multi(node.op, *inputs, outputs=len(node.outputs), **node.attrs)
    return [
        b.refine(b.cast(new, old.dtype), old.dims)
        for new, old in zip(results, node.outputs, strict=True)
    ]


@rule("Relu")
def integer_relu(b: Builder, node: Node) -> Outcome:
    return None if node[0].is_float else b.Max(node[0], 0)


@rule("ArgMax", "ArgMin")
def search_backwards(b: Builder, node: Node) -> Outcome:
    if not node.attrs.get("select_last_index") or node.output.is_constant:
        return None
    x, axis = node[0], node.attrs.get("axis", 0)
    backwards = b.refine(b.slice(x, axis, step=-1), x.dims)
    found = b.op(node.op, backwards, **node.attrs | {"select_last_index": 0})
    return b.Sub(b.size(x.dims[axis] - 1), found)


@decompositions.float_rule("ConvTranspose")
def crop_surplus_padding(b: Builder, node: Node) -> Outcome:
    surplus = _surplus_padding(node)
    if not any(surplus):
        return None
    pads = [pad - more for pad, more in zip(node.attrs["pads"], surplus, strict=True)]
    y, count = b.ConvTranspose(*node.inputs, **node.attrs | {"pads": pads}), len(pads) // 2
    for axis in range(count):
        y = b.slice(y, 2 + axis, surplus[axis], -surplus[count + axis] or None)
    return b.refine(y, node.output.dims)


@decompositions.float_rule("Gather")
def expose_bad_indices(b: Builder, node: Node) -> Outcome:
    """Return NaN where an input, such as a token id, points outside a table.

    The kernel returns zeros there. An error would make the host wait for the GPU on every run.
    """
    table, indices = node.operands
    is_done = any(user.op == "Where" and _is_nan(user[2]) for user in node.output.users)
    if is_done or not _comes_from_input(indices):
        return None
    axis = table.axis(node.attrs.get("axis", 0))
    size = b.cast(b.size(table.dims[axis]), indices.dtype)
    is_valid = b.And(b.Less(indices, size), b.GreaterOrEqual(indices, b.Neg(size)))
    is_valid = b.unsqueeze(is_valid, range(indices.rank, node.output.rank - axis))
    return b.Where(is_valid, b.Gather(table, indices, **node.attrs), np.nan)


def _is_nan(x: Value) -> bool:
    number = small_contents(x, 1)
    return number is not None and bool(np.isnan(number).all())


def _comes_from_input(x: Value, depth: int = 8) -> bool:
    """Whether integers are an input's, at most rearranged, cast or offset."""
    if x.is_constant or x.is_float or x.items is not None:
        return False
    if x.node is None:
        return True
    passes_on = x.node.op in VIEWS | {"Add", "Cast", "Concat", "Slice", "Sub", "Where"}
    return passes_on and depth > 0 and any(_comes_from_input(y, depth - 1) for y in x.node.operands)


RULES: list[Rule] = [
    compute_in_wider_type,
    crop_surplus_padding,
    expose_bad_indices,
    integer_relu,
    search_backwards,
    opset_downgrade.expand_mish,
    opset_downgrade.transform_regular_grid,
    opset_downgrade.wrap_by_gathering,
    decompositions.celu,
    decompositions.hyperbolic,
    decompositions.tangent,
]
