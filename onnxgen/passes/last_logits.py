"""--last-logits: a decoder computes its output layer for the last position only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from irsource.errors import SourceError
from irsource.frontend import state_output
from onnxgen.analysis.views import reshape_groups
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, exact_quotient, product, show
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.passes.convolution import is_pointwise
from onnxgen.passes.weights.embeddings import is_embedding
from onnxgen.semantics.axes import axis_map
from onnxgen.semantics.operators import ELEMENTWISE, RESHAPES

_LAYERS = ("Conv", "Gemm", "MatMul")
# What may stand between an output layer and the logits.
_AFTER_LAYER = ELEMENTWISE | {"Concat", "LogSoftmax", "Slice", "Softmax", "Transpose"}
DEEPEST = 16


class _Positions(NamedTuple):
    """An axis that holds `sequences` runs of positions, one after another."""

    axis: int
    sequences: Dim = 1


def position_axes(graph: Graph, outputs: Mapping[str, Value]) -> dict[str, int]:
    """For each output that holds the logits of several positions, the axis of those."""
    # The first axis is the batch, unless the logits [S, V] are those of tokens [1, S].
    token_shapes = {x.dims for x in graph.inputs if not x.is_float}
    found = {}
    for name, logits in _logits(graph, outputs).items():
        has_batch = logits.rank != 2 or (1, logits.dims[0]) not in token_shapes
        longer = [axis for axis in range(has_batch, logits.rank) if logits.dims[axis] != 1]
        axes = [axis for axis in longer if _comes_from_layer(logits, _Positions(axis), DEEPEST)]
        if _is_sequence_first(graph, logits):
            longer, axes = [0, *longer], [0] * _comes_from_layer(logits, _Positions(0), DEEPEST)
        if len(longer) > 1 and len(axes) != 1:
            raise SourceError(
                f"--last-logits finds no output layer that computes `{name}` {show(logits.dims)} "
                "for each position of a sequence",
                hint="leave the flag out, or choose the logits with --outputs",
            )
        if len(longer) > 1:
            found[name] = axes[0]
    return found


def _is_sequence_first(graph: Graph, logits: Value) -> bool:
    """Whether attention shows the logits to be [positions, batch, vocabulary]."""
    scores = (node[0] for node in graph.walk() if node.op == "Softmax" and node[0].rank > 2)
    queries = {x.dims[-2] for x in scores if x.dims != logits.dims}
    return logits.rank == 3 and logits.dims[0] in queries - {1} and logits.dims[1] not in queries


def keep_last_logits(b: Builder, outputs: Mapping[str, Value]) -> dict[str, Value]:
    """The outputs, with each axis of `position_axes` cut to its last entry."""
    last = {}
    for name, axis in position_axes(b.main, outputs).items():
        last[name] = _last(b, outputs[name], _Positions(axis))
    is_one_token = any(x.size == 1 and not x.is_float for x in b.main.inputs)
    if not last and not is_one_token and all(y.rank < 3 for y in _logits(b.main, outputs).values()):
        b.diagnostics.warn(
            "--last-logits changed nothing: the logits have no axis of positions, "
            "since their first axis is taken to be the batch"
        )
    return {**outputs, **last}


def _logits(graph: Graph, outputs: Mapping[str, Value]) -> dict[str, Value]:
    """The outputs named so, else those as wide as an embedding is long, else the only one."""
    states = set(map(state_output, graph.states))
    floats = {name: y for name, y in outputs.items() if y.is_float and name not in states}
    tables = {
        node[0].shape[0] for node in graph.walk() if node.op == "Gather" and is_embedding(node)
    }
    vocabulary = max(tables, default=0)
    named = {name: y for name, y in floats.items() if "logit" in name.lower()}
    found = named or {name: y for name, y in floats.items() if vocabulary in y.dims} or floats
    if len(found) != 1 and found is floats:
        raise SourceError(
            "--last-logits cannot tell which output holds the logits",
            hint="leave the flag out, or choose the logits with --outputs",
        )
    return found


def _operand_positions(node: Node, positions: _Positions) -> dict[int, _Positions] | None:
    """Where each operand has the positions, if the node computes each position alone."""
    axis, sequences = positions
    if node.op in RESHAPES:
        source, target = node[0].dims, node.output.dims
        groups = reshape_groups(source, target) or []
        for before, after in (group for group in groups if group[1][-1] == axis):
            outer = sequences * product(target[i] for i in after[:-1])
            count = exact_quotient(outer, product(source[i] for i in before[:-1]))
            return None if count is None else {0: _Positions(before[-1], count)}
        return None
    if node.op == "Conv":
        return {0: positions} if is_pointwise(node) and axis != 1 else None
    if node.op == "Gemm":
        is_plain = not node.attrs.get("transA") and all(x.rank < 2 for x in node.operands[2:])
        return {0: positions} if is_plain and axis == 0 else None
    labels = axis_map(node) if node.op in _AFTER_LAYER or node.op == "MatMul" else None
    if labels is None or not labels.is_parallel(label := labels.outputs[0][axis]):
        return None
    axes = {index: list(own).index(label) for index, own in labels.inputs.items() if label in own}
    return {
        index: _Positions(own, sequences)
        for index, own in axes.items()
        if node[index].dims[own] != 1
    }


def _comes_from_layer(x: Value, positions: _Positions, depth: int) -> bool:
    """Whether `x` is computed from a layer's input that has these positions, each one alone."""
    node = x.node
    operands = _operand_positions(node, positions) if node and depth else None
    if node is None or not operands:
        return False
    varying = {index: own for index, own in operands.items() if not node[index].is_constant}
    if node.op in _LAYERS:
        return bool(varying) and any(operand.is_constant for operand in node.operands[:2])
    return any(_comes_from_layer(node[index], own, depth - 1) for index, own in varying.items())


def _last(b: Builder, x: Value, positions: _Positions) -> Value:
    """`x` at the last position of each sequence, with the output layer computed for no other."""
    axis, node = positions.axis, x.node
    dims = [*x.dims[:axis], positions.sequences, *x.dims[axis + 1 :]]
    if node is None or not _comes_from_layer(x, positions, DEEPEST):
        return _sliced(b, x, positions)
    inputs = list(node.inputs)
    for index, own in (_operand_positions(node, positions) or {}).items():
        inputs[index] = (_sliced if node.op in _LAYERS else _last)(b, node[index], own)
    with b.at(node.site):
        if node.op in RESHAPES:
            assert inputs[0] is not None
            return b.reshape(inputs[0], dims)
        (result,) = b.append(node.op, inputs, [(x.dtype, dims)], dict(node.attrs))
    assert result.node is not None
    result.node.exact_types = node.exact_types
    return result


def _sliced(b: Builder, x: Value, positions: _Positions) -> Value:
    axis, sequences = positions
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    if sequences == 1:
        return b.refine(b.slice(x, axis, -1), [*before, 1, *after])
    apart = b.reshape(x, [*before, sequences, -1, *after])
    return b.reshape(_sliced(b, apart, _Positions(axis + 1)), [*before, sequences, *after])
