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
from onnxgen.semantics.schemas import kernel_table, running_type
from onnxgen.targets import decompositions, opset_downgrade
from onnxgen.targets.unrolling import USUAL_ACTIVATIONS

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
KERNEL_TYPES = kernel_table(_KERNEL_TYPES)
# These only select or move elements, so integers can be cast to floats around them.
_SELECTING = ("ArgMax", "ArgMin", "DepthToSpace", "Pad", "SpaceToDepth")
_PEEPHOLES = 7


def fallbacks(graph: Graph) -> list[tuple[Node, str]]:
    """The nodes that would run on the CPU, and why. Shape arithmetic belongs there anyway."""
    return [(node, reason) for node in graph.walk() if (reason := _lack(node))]


def runs_cell(cell: Cell) -> bool:
    """cuDNN has only the usual cells."""
    is_usual = [node.op for node in cell.activations] == USUAL_ACTIVATIONS[cell.op]
    return is_usual and (cell.op != "GRU" or cell.reset_bias is not None)


def _lack(node: Node) -> str | None:
    if "." in node.op or node.output.is_constant or node.output.items is not None:
        return None
    if node.op not in KERNEL_TYPES:
        return f"there is no {node.op} kernel"
    if (dtype := node.data.dtype) not in KERNEL_TYPES[node.op]:
        return f"there is no {node.op} kernel for {dtype}"
    return _unsupported_form(node)


def _unsupported_form(node: Node) -> str | None:
    attrs = node.attrs
    if attrs.get("select_last_index"):
        return "its kernel finds only the first of equal elements"
    if node.op == "ConvTranspose" and any(decompositions.surplus_padding(node)):
        return "its kernel pads both ends alike"
    if usual := USUAL_ACTIVATIONS.get(node.op):
        if list(attrs.get("activations", usual)) not in (usual, 2 * usual):
            return f"its kernel has only the activations {', '.join(usual)}"
        if node.optional(_PEEPHOLES):
            return "its kernel has no peepholes"
        if node.op == "GRU" and not attrs.get("linear_before_reset"):
            return "its kernel applies the reset gate only after the product"
    return None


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
    dtype = node.data.dtype
    if dtype in KERNEL_TYPES[node.op] or _lack(node) is None:
        return None
    if (wide := _wider_type(node.op, dtype)) is None:
        return None
    return decompositions.computed_in(b, node, dtype, wide)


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
    decompositions.crop_surplus_padding,
    expose_bad_indices,
    decompositions.integer_relu,
    decompositions.search_backwards,
    opset_downgrade.expand_mish,
    opset_downgrade.transform_regular_grid,
    opset_downgrade.wrap_by_gathering,
    decompositions.celu,
    decompositions.hyperbolic,
    decompositions.tangent,
]
