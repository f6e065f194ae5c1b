"""Matrix products and embeddings."""

from __future__ import annotations

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.records import Record


def _linear(g: Graph, p: Record, x: Tensor, inputs: int, outputs: int) -> Tensor:
    if p.int8DynamicQuantize:
        g.warn(
            "Core ML rounds its input to 8 bits in a way that Apple does not specify; it stays fp32"
        )
    bias = weight(g, p, "bias", [outputs]) if p.hasBias else None
    return g.op("linear", x=x, weight=weight(g, p, "weights", [outputs, inputs]), bias=bias)


@layer("innerProduct")
def inner_product(g: Graph, p: Record, x: Tensor) -> Tensor:
    if x.rank < 4:
        return _linear(g, p, x, p.inputChannels, p.outputChannels)
    rows = g.squeeze(g.reshape(x, [*[0] * (x.rank - 3), p.inputChannels, 1, 1]), [-2, -1])
    return g.expand(_linear(g, p, rows, p.inputChannels, p.outputChannels), [-2, -1])


@layer("batchedMatmul")
def batched_matmul(g: Graph, p: Record, x: Tensor, y: Tensor | None = None) -> Tensor:
    if y is None:
        return _linear(g, p, x, p.weightMatrixFirstDimension, p.weightMatrixSecondDimension)
    if p.hasBias:
        raise SourceError("it cannot have both two inputs and a bias", hint=DAMAGED)
    y = g.expand(y, [1]) if y.rank == 1 else y
    return g.op("matmul", x=g.ranked(x, 2), y=y, transpose_x=p.transposeA, transpose_y=p.transposeB)


def _looked_up(g: Graph, p: Record, indices: Tensor, vocabulary: int, size: int) -> Tensor:
    table = g.transpose(weight(g, p, "weights", [size, vocabulary]), [1, 0])
    rows = g.op("gather", x=table, indices=g.integers(indices), axis=0)
    return g.op("add", x=rows, y=weight(g, p, "bias", [size])) if p.hasBias else rows


@layer("embedding", any_type=True)
def embedding(g: Graph, p: Record, x: Tensor) -> Tensor:
    rows = _looked_up(g, p, g.squeeze(x, [-3, -2, -1]), p.inputDim, p.outputChannels)
    return g.expand(rows, [-2, -1])


@layer("embeddingND", any_type=True)
def embedding_nd(g: Graph, p: Record, x: Tensor) -> Tensor:
    return _looked_up(g, p, g.squeeze(x, [-1]), p.vocabSize, p.embeddingSize)


@layer("dot")
def dot(g: Graph, p: Record, x: Tensor, y: Tensor) -> Tensor:
    total = g.op("reduce_sum", x=g.binary("mul", x, y), axes=[-3], keep_dims=True)
    if not p.cosineSimilarity:
        return total
    first, second = (g.op("reduce_l2_norm", x=z, axes=[-3], keep_dims=True) for z in (x, y))
    return g.op("real_div", x=total, y=g.binary("mul", first, second))
