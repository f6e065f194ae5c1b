"""What a graph allows on a device."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx

from ir2onnx.graphs import load_graph, nodes_in, shape_of

# A replayed CUDA graph cannot branch, change a size or draw new random numbers.
_NOT_REPLAYABLE = {
    *("If", "Loop", "Scan", "NonZero", "NonMaxSuppression", "Unique", "Compress"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}
_ATTENTION = {"Attention", "MultiHeadAttention"}


@dataclass(frozen=True)
class Placement:
    """`shape_nodes` only work on sizes, which ONNX Runtime keeps on the CPU by choice."""

    bindable: bool
    replayable: bool
    only_contrib_attention: bool
    shape_nodes: frozenset[str]


def placement_of(path: Path) -> Placement:
    graph = load_graph(path)
    nodes, ports = list(nodes_in(graph)), [*graph.input, *graph.output]
    bindable = all(port.type.tensor_type.elem_type != onnx.TensorProto.STRING for port in ports)
    fixed = all(all(shape_of(port)) for port in ports)
    attention = {node.domain for node in nodes if node.op_type in _ATTENTION}
    return Placement(
        bindable,
        bindable and fixed and not any(node.op_type in _NOT_REPLAYABLE for node in nodes),
        attention == {"com.microsoft"},
        _shape_nodes(graph, nodes),
    )


def _shape_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> frozenset[str]:
    without_data = {"", *(tensor.name for tensor in graph.initializer)}
    names = set()
    for node in nodes:
        if node.op_type in ("Shape", "Size") or without_data.issuperset(node.input):
            without_data.update(node.output)
            names.add(node.name)
    return frozenset(names)
