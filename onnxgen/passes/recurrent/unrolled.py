"""Rolls the steps of an unrolled LSTM, GRU or RNN back into one operator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from onnxgen.analysis.cells import Cell, match_cell
from onnxgen.analysis.linear_forms import Projection, column_axis, pick_of
from onnxgen.analysis.loops import independent_prefix
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Graph, Value
from onnxgen.ir.symbols import Unreadable
from onnxgen.passes.recurrent.layer import Lookup, recurrent_layer
from onnxgen.passes.recurrent.shared_weights import fingerprint
from onnxgen.passes.recurrent.stacking import FEWEST_STEPS, runs_backward, stacked
from onnxgen.rewriting.driver import Rewriter, replace
from onnxgen.semantics.operators import RESHAPES


@dataclass
class Chain:
    """Steps with the same parameters. Each reads the one before through `sources[state]`."""

    steps: list[Cell]
    state: int | None = None


def roll_cells(rewriter: Rewriter, graph: Graph, has_kernel: Callable[[Cell], bool]) -> None:
    b = rewriter.b
    replaced: dict[Value, Value] = {}
    count = len(graph.nodes)
    for chain in list(_chains(graph)):
        site = chain.steps[0].activations[0].site
        if chain.state is None or not has_kernel(chain.steps[0]):
            continue
        steps = _rollable(chain.steps, chain.state, replaced)
        if len(steps) >= FEWEST_STEPS and rewriter.admits("roll_cells", site):
            with b.inside(graph), b.at(site), suppress(Unreadable):
                _roll(b, steps, chain.state, replaced)
    if len(graph.nodes) > count:
        graph.sort_nodes()


def _chains(graph: Graph) -> Iterator[Chain]:
    ends: dict[Value, Chain] = {}
    identity = cache(fingerprint)
    for cell in filter(None, (match_cell(node) for node in graph.nodes if node.alive)):
        for state, source in enumerate(cell.sources):
            chain = ends.get(source)
            if chain and chain.state in (None, state) and _follows(chain, cell, state, identity):
                chain.steps.append(cell)
                chain.state = state
                del ends[source]
                break
        else:
            yield (chain := Chain([cell]))
        ends[cell.hidden] = chain


def _follows(chain: Chain, cell: Cell, state: int, identity: Callable[[Value], Hashable]) -> bool:
    last = chain.steps[-1]
    if _structure(last) != _structure(cell):
        return False
    if last.sequences[state] or cell.sequences[state]:
        return False
    if any(step.previous not in (None, step.sources[state]) for step in (last, cell)):
        return False
    if cell.memory and last.memory and cell.memory[0] is not last.memory[1]:
        return False
    # The operator gives only its last cell state, so one with a third user ends the chain.
    if last.memory and _count_uses(last.memory[1]) > 2:
        return False
    pairs = zip(last.parameters, cell.parameters, strict=True)
    return all(a is z or identity(a) == identity(z) for a, z in pairs)


def _structure(cell: Cell) -> object:
    """Everything that two steps must share, but for the contents of their parameters."""
    return (
        (cell.op, cell.width, cell.hidden.size, cell.reset_bias is None, cell.inverts_update),
        [(node.op, node.attrs) for node in cell.activations],
        [[(p.transposed, p.inputs, p.outputs) for p in gate.projections] for gate in cell.gates],
        [len(gate.addends) for gate in cell.gates],
        [(addend.width, addend.columns) for addend in cell.addends],
    )


def _rollable(steps: list[Cell], state: int, replaced: dict[Value, Value]) -> list[Cell]:
    """The leading steps whose inputs are known beforehand, as a decoder's fed-back ones are not."""
    needs = [[x for i, x in enumerate(step.sources) if i != state] for step in steps]
    needs[0] += [*_initial_states(steps[0], state), *steps[0].parameters]
    results = [x for step in steps for x in (step.hidden, *(step.memory or ())[1:])]
    count = independent_prefix([[replaced.get(x, x) for x in step] for step in needs], results)
    return steps[:count]


def _initial_states(step: Cell, state: int) -> list[Value]:
    return [step.sources[state], *(step.memory or ())[:1]]


def _count_uses(value: Value) -> int:
    return sum(_count_uses(user.output) if user.op in RESHAPES else 1 for user, _ in value.uses)


def _input(b: Builder, projection: Projection, current: Lookup) -> Value:
    if projection.sequence is None:
        return current(projection.source)
    pick = pick_of(projection.source)
    assert pick is not None
    rows = pick.base.dims[: column_axis(pick.base)]
    sequence = b.reshape(current(projection.sequence), [*rows, len(projection.inputs)])
    return b.slice(sequence, pick.axis, pick.index, pick.index + 1)


def _roll(b: Builder, steps: list[Cell], state: int, replaced: dict[Value, Value]) -> None:
    def current(value: Value) -> Value:
        return replaced.get(value, value)

    first, last = steps[0], steps[-1]
    inputs = [
        [_input(b, step.gates[0].projections[index], current) for step in steps]
        for index in range(len(first.sources))
        if index != state
    ]
    order = -1 if runs_backward(*inputs[0][1:3]) else 1
    sequence, _, *memory = recurrent_layer(
        b,
        first,
        state,
        [stacked(b, values[::order]) for values in inputs],
        [current(value) for value in _initial_states(first, state)],
        current,
        reverse=order < 0,
    )
    results = {step.hidden: b.slice(sequence, 0, t, t + 1) for t, step in enumerate(steps[::order])}
    if last.memory:
        results[last.memory[1]] = memory[0]
    for old, new in results.items():
        replaced[old] = b.reshape(new, old.dims)
        replace(b, old, replaced[old])
