"""What the WebGPU provider of onnxruntime-web has kernels for."""

from __future__ import annotations

from onnxgen.ir.graph import CONTRIB, Graph, Node, Value
from onnxgen.semantics.schemas import kernel_table

# Where onnxruntime-web 1.31 placed a lone node at opset 21, by the type of its data in NumPy's
# letter codes. Bytes are left out, since few kernels take them and a Cast does not always.
KERNEL_TYPES = kernel_table(
    {
        "ef": """Abs Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Conv
            ConvTranspose Cos Cosh DFT DepthToSpace Einsum Elu Erf Exp Floor GRU GatherElements Gelu
            Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization LSTM
            LayerNormalization LeakyRelu Log LpNormalization MatMul MaxPool Neg PRelu Reciprocal
            Relu Sigmoid Sin Sinh Slice Softmax Softplus Sqrt Tan Tanh ThresholdedRelu TopK""",
        "ief": """ArgMax ArgMin CumSum Pow Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
            ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Resize Trilu""",
        "iIef": """Add Clip Concat Div Equal GatherND Greater GreaterOrEqual Identity Less
            LessOrEqual Max Min Mul Pad ScatterElements ScatterND Split Squeeze Sub Tile Transpose
            Where""",
        "?iIef": "Cast Expand Flatten Gather Reshape Unsqueeze",
        "?": "And If Not",
    }
)


def fallbacks(graph: Graph) -> list[tuple[Node, str]]:
    """The nodes that would run on the CPU, and why. What only sizes decide belongs there anyway."""
    data: set[Value] = set(graph.inputs)
    data.update(x for node in graph.walk() for body in node.subgraphs for x in body.inputs)
    found = []
    for node in graph.walk():
        if node.op not in ("Shape", "Size") and not data.isdisjoint(node.reads()):
            data.update(node.outputs)
            found += [(node, reason)] if (reason := lack(node)) else []
    return found


def lack(node: Node) -> str | None:
    """Why the provider cannot take a node, if it cannot."""
    if node.op.startswith(CONTRIB):
        return None
    if node.op not in KERNEL_TYPES:
        return f"there is no {node.op} kernel"
    if (dtype := node.data.dtype) not in KERNEL_TYPES[node.op]:
        return f"there is no {node.op} kernel for {dtype}"
    if node.op == "Cast" and node.output.dtype.char not in "?iIlqef":
        return f"there is no Cast kernel to {node.output.dtype}"
    return None
