"""Computes in fp32 what the source computes in fp16. Stored weights stay fp16, behind a Cast."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from irsource.arrays import DType
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Graph, Node, Value


def widen(b: Builder) -> None:
    """Compute in fp32. Inputs and outputs keep their types."""
    kept_types = {
        node: [value.dtype if value else None for value in node.inputs]
        for node in [*b.main.walk(), b.main.sink]
        if node.exact_types or node is b.main.sink
    }
    _widen_graph(b, b.main, kept_types, {})
    b.main.remove_dead_nodes()


def _widen_graph(
    b: Builder,
    graph: Graph,
    kept_types: Mapping[Node, list[DType | None]],
    outer_casts: Mapping[Value, Value],
) -> None:
    casts = dict(outer_casts)
    nodes, graph.nodes = graph.nodes, []
    with b.inside(graph):
        for node in [*nodes, graph.sink]:
            with b.at(node.site):
                _widen_inputs(b, node, kept_types.get(node), casts)
            for subgraph in node.subgraphs:
                for value in subgraph.inputs:
                    value.dtype = _wide(value.dtype)
                _widen_graph(b, subgraph, kept_types, casts)
            if node is graph.sink:
                break
            if not node.exact_types:
                _widen_results(node)
            graph.nodes.append(node)


def _wide(dtype: DType) -> DType:
    return F32 if dtype == F16 else dtype


def _widen_inputs(
    b: Builder, node: Node, kept: list[DType | None] | None, casts: dict[Value, Value]
) -> None:
    for index, value in enumerate(node.inputs):
        if value is None:
            continue
        if kept is not None:
            with b.exact_types(node.exact_types):
                node.set_input(index, b.cast(value, kept[index] or value.dtype))
        elif value.dtype == F16:
            if value not in casts:
                meant = value.unrounded
                casts[value] = b.cast(value, F32) if meant is None else b.constant(meant, F32)
            node.set_input(index, casts[value])


def _widen_results(node: Node) -> None:
    for value in node.outputs:
        value.dtype = _wide(value.dtype)
    for name in "to", "dtype":
        if name in node.attrs:
            node.attrs[name] = _wide(node.attrs[name])
    if node.op == "ConstantOfShape" and "value" in node.attrs:
        node.attrs["value"] = node.attrs["value"].astype(node.output.dtype)


def widen_interface(b: Builder) -> None:
    """Give fp16 inputs and outputs the type fp32."""
    retype_interface(b, _wide)


def retype_interface(b: Builder, retyped: Callable[[DType], DType]) -> None:
    """Give the inputs and outputs other types, with casts to and from those that they had."""
    graph = b.main
    nodes, graph.nodes = graph.nodes, []
    changed = {}
    for position, old in enumerate(graph.inputs):
        if (dtype := retyped(old.dtype)) != old.dtype:
            new = graph.inputs[position] = changed[old] = Value(dtype, old.dims)
            new.label, old.label = old.label, None
            # The old input becomes the result of a Cast, so its users need not change.
            graph.nodes.append(Node("Cast", [new], [old], {"to": old.dtype}))
            b.symbols.replaced(old, new)
    graph.nodes += nodes
    graph.set_outputs([changed.get(v) or b.cast(v, retyped(v.dtype)) for v in graph.outputs])
