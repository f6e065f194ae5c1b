"""What ONNX Runtime's CUDA provider has kernels for, and spellings for what it has not."""

from __future__ import annotations

import numpy as np

from irsource.arrays import DType
from onnxgen.builder import Builder
from onnxgen.dtypes import F32, F64, I32, I64, is_lossless
from onnxgen.graph import Graph, Node, Value
from onnxgen.rewriting import Outcome, Rule, rule
from onnxgen.schemas import running_type, signature
from onnxgen.targets import older, spellings

# The provider's published kernels, by the type of an operator's data in NumPy's one-letter codes.
_KERNEL_TYPES = {
    "?bhiqBHIQefd": """And Cast Compress Concat ConstantOfShape Expand Flatten Gather GatherElements
        Identity If Loop NonMaxSuppression Not Or Reshape ReverseSequence ScatterElements ScatterND
        Shape Size Slice Split Squeeze Transpose Trilu Unsqueeze Xor""",
    "bhiqBHIQefd": "Abs Shrink Sign",
    "efd": """ArgMax ArgMin Attention AveragePool BatchNormalization Ceil Conv ConvTranspose Cos
        DepthToSpace Dropout Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalMaxPool
        HardSigmoid HardSwish InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
        LeakyRelu Log LogSoftmax MatMul PRelu QuantizeLinear RMSNormalization RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceLogSum ReduceLogSumExp
        ReduceSumSquare Relu RotaryEmbedding Round Selu Sigmoid Sin Softmax Softplus Softsign
        SpaceToDepth Sqrt Sum Tanh ThresholdedRelu""",
    "iqIQefd": "Add CumSum Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Sub",
    "?iqIQefd": "Equal",
    "iqefd": "Pow ReduceMax ReduceSum Tile TopK",
    "iefd": "ReduceL1 ReduceL2 ReduceMean ReduceProd",
    "biqBefd": "ReduceMin",
    "bqBQefd": "Clip",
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
    "fd": "RoiAlign",
    "f": "GridSample",
}
KERNEL_TYPES = {
    op: frozenset(np.dtype(code) for code in codes)
    for codes, ops in _KERNEL_TYPES.items()
    for op in ops.split()
}
# These pick among their elements, so integers may pass through them as floats.
_SELECTING = ("ArgMax", "ArgMin", "DepthToSpace", "Pad", "SpaceToDepth")


def fallbacks(graph: Graph) -> list[tuple[Node, str]]:
    """The nodes that would run on the CPU, and why. Arithmetic on sizes belongs there anyway."""
    return [(node, reason) for node in graph.walk() if (reason := _lack(node))]


def _data(node: Node) -> Value:
    return node.optional(node.op == "Where") or node.output


def _lack(node: Node) -> str | None:
    if "." in node.op or node.output.is_constant or node.output.items is not None:
        return None
    if node.op not in KERNEL_TYPES:
        return f"there is no {node.op} kernel"
    if (dtype := _data(node).dtype) not in KERNEL_TYPES[node.op]:
        return f"there is no {node.op} kernel for {dtype}"
    return None


def _wider_type(op: str, dtype: DType) -> DType | None:
    for wide in I32, I64, F32, F64:
        keeps_meaning = wide.kind != "f" or dtype.kind == "f" or op in _SELECTING
        runs = wide in KERNEL_TYPES[op] and running_type(op, wide) == wide
        if runs and keeps_meaning and is_lossless(dtype, wide):
            return wide
    return None


_FUSED = {"Attention", "RMSNormalization", "RotaryEmbedding"}


@rule(*KERNEL_TYPES.keys() - _FUSED - {"DequantizeLinear", "MatMulInteger", "QuantizeLinear"})
def compute_in_wider_type(b: Builder, node: Node) -> Outcome:
    dtype = _data(node).dtype
    if _lack(node) is None or (wide := _wider_type(node.op, dtype)) is None:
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


RULES: list[Rule] = [
    compute_in_wider_type,
    integer_relu,
    older.expand_mish,
    older.subtract_from_all_ones,
    older.transform_regular_grid,
    older.wrap_by_gathering,
    spellings.celu,
    spellings.hyperbolic,
    spellings.tangent,
]
