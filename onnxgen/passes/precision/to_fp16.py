"""Computes an fp32 graph in fp16, except where that would overflow, underflow or not be faster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from irsource.arrays import DType
from onnxgen.analysis.fp16_ranges import Range, Ranges
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_weight
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.rewriting.driver import replace
from onnxgen.semantics.operators import NORMS, PRODUCTS, Trait, having, without_domain

HALF_OPERATORS = having(Trait.FP16)
# Low enough to mask any score, yet three such masks and a score do not overflow fp16.
MASK_FLOOR = -(2.0**14)


@dataclass(frozen=True)
class _Input:
    """The form in which a node needs one of its inputs."""

    dtype: DType
    is_mask: bool = False
    # Whether it is rounded to fp16 and then widened again.
    is_emulated: bool = False


def narrow(b: Builder, emulated: bool = False) -> None:
    """Compute in fp16. Inputs, outputs and `exact_types` nodes keep their types.

    If `emulated`, the nodes stay fp32 and the values around them are rounded to fp16. That is for
    measuring on a CPU, whose runtime would otherwise skip the rounding between two nodes.
    """
    ranges = Ranges(b.main)
    live = [node for node in b.main.walk() if not node.output.is_constant]
    halves = _paying_regions({node for node in live if _can_be_half(node, ranges)})
    if not halves and any(node.output.dtype == F32 for node in live):
        b.diagnostics.warn(
            "--precision fp16 changed nothing: the model has no convolution or matrix product "
            "that is safe in fp16"
        )
    sinks = [b.main.sink, *(graph.sink for node in live for graph in node.subgraphs)]
    wanted = {node: _wanted_inputs(node, node in halves, ranges) for node in [*live, *sinks]}
    if emulated:
        wanted = {node: _emulated(node, forms, halves) for node, forms in wanted.items()}
    _narrow_graph(b, b.main, set() if emulated else halves, wanted, {})
    b.main.remove_dead_nodes()


def _can_be_half(node: Node, ranges: Ranges) -> bool:
    if (
        node.exact_types
        or node.stays_float
        or without_domain(node.op) not in HALF_OPERATORS
        or ranges.is_sensitive(node)
    ):
        return False
    if all(value.dtype != F32 for value in [*node.operands, *node.outputs]):
        return False
    inputs = ranges.inputs(node)[: 1 if node.op == "Resize" else None]
    if node.was_half and without_domain(node.op) in PRODUCTS:
        # Its activations were fp16 in the source, but rewrites may have scaled its weights.
        inputs = [
            found for found, x in zip(inputs, node.inputs, strict=True) if x and x.is_constant
        ]
    return all(found == Range.FITS for found in [*inputs, *map(ranges.of, node.outputs)])


def _paying_regions(candidates: set[Node]) -> set[Node]:
    """The candidates connected to a matrix product, or to a node that was fp16 in the source."""
    pending = [node for node in candidates if without_domain(node.op) in PRODUCTS or node.was_half]
    chosen = set(pending)
    while pending:
        node = pending.pop()
        producers = [value.node for value in node.operands if value.dtype == F32]
        users = [user for value in node.outputs if value.dtype == F32 for user in value.users]
        for other in *producers, *users:
            if other and other in candidates and other not in chosen:
                chosen.add(other)
                pending.append(other)
    return chosen


def _wanted_inputs(node: Node, is_half: bool, ranges: Ranges) -> dict[int, _Input]:
    if node.op in ("Cast", "Shape") and not node.exact_types:
        return {}
    return {
        index: _Input(F16, ranges.is_mask(node, index))
        if is_half and not (node.op == "Resize" and index)
        else _Input(F32)
        for index, value in enumerate(node.inputs)
        if value and value.dtype == F32
    }


def _emulated(node: Node, forms: Mapping[int, _Input], halves: set[Node]) -> dict[int, _Input]:
    return {
        index: _Input(F16, form.is_mask, is_emulated=True)
        for index, form in forms.items()
        if form.dtype == F16 or node[index].node in halves
    }


def _narrow_graph(
    b: Builder,
    graph: Graph,
    halves: set[Node],
    wanted: Mapping[Node, Mapping[int, _Input]],
    outer_forms: Mapping[tuple[Value, _Input], Value],
) -> None:
    forms = dict(outer_forms)
    nodes, graph.nodes = graph.nodes, []
    with b.inside(graph):
        for node in [*nodes, graph.sink]:
            for index, form in wanted.get(node, {}).items():
                if (key := (node[index], form)) not in forms:
                    with b.at(node.site):
                        forms[key] = _converted(b, *key)
                node.set_input(index, forms[key])
            for subgraph in node.subgraphs:
                _narrow_graph(b, subgraph, halves, wanted, forms)
            if node in halves:
                _narrow_results(node)
            if node.op == "Cast" and node[0].dtype == node.output.dtype:
                replace(b, node.output, node[0])
            if node is not graph.sink:
                graph.nodes.append(node)


def _narrow_results(node: Node) -> None:
    for index, value in enumerate(node.outputs):
        is_statistic = without_domain(node.op) in NORMS and index in (1, 2)
        if value.dtype == F32 and not is_statistic:
            value.dtype = F16
    if node.op == "Cast":
        node.attrs["to"] = node.output.dtype


def _converted(b: Builder, value: Value, form: _Input) -> Value:
    if form.is_emulated:
        return b.cast(_converted(b, value, _Input(F16, form.is_mask)), F32)
    if value.dtype == form.dtype:
        return value
    if form.dtype == F32:
        return b.cast(value, F32)
    if form.is_mask and value.weight is not None:
        return _stored_half(b, value, MASK_FLOOR)
    return _half(b, b.Max(value, MASK_FLOOR) if form.is_mask else value)


def _half(b: Builder, value: Value) -> Value:
    """`value` in fp16. Undoes a widening Cast, and keeps a compressed weight compressed."""
    if value.weight is not None:
        return _stored_half(b, value)
    if (cast := value.made_by("Cast")) and cast[0].dtype == F16:
        return cast[0]
    move = value.made_by("Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
    if move and value.is_constant and move[0].has_one_user:
        return b.op(move.op, _half(b, move[0]), *move.inputs[1:], **move.attrs)
    return b.cast(value, F16)


def _stored_half(b: Builder, value: Value, floor: float | None = None) -> Value:
    weight = derived_weight(
        value, F16, value.shape, lambda array: array if floor is None else np.maximum(array, floor)
    )
    half = b.constant(weight.load()) if d.at_most(value.size, 64) else b.weight(weight)
    if value.label:
        b.label(half, value.label)
    return half
