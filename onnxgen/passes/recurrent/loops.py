"""Replaces a Loop around an LSTM, GRU or RNN cell by the operator.

coremltools writes PyTorch's GRU so: `states[i + 1] += cell(x[i], states[i])`, on a buffer of zeros.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from onnxgen.analysis.algebra import is_filled_with, uncast
from onnxgen.analysis.cells import Cell, match_cell
from onnxgen.analysis.linear_forms import unreshaped
from onnxgen.analysis.loops import Carried, Loop
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least, at_most
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.ir.symbols import Unreadable
from onnxgen.passes.recurrent.layer import recurrent_layer
from onnxgen.passes.recurrent.vectorize import Vectorizer
from onnxgen.rewriting.driver import Rewriter, replace
from onnxgen.semantics.evaluation import small_contents

LARGEST_BUFFER_READ = 1 << 24


@dataclass(frozen=True)
class Write:
    """A store of `row` at index i + `offset` of a carried buffer, in each iteration i."""

    row: Value
    offset: int


def fuse_loops(rewriter: Rewriter, graph: Graph, has_kernel: Callable[[Cell], bool]) -> None:
    b = rewriter.b
    nodes = [
        node for node in graph.nodes if node.alive and node.op == "Loop" and not node.exact_types
    ]
    for node in nodes:
        loop = Loop(node)
        cells = [cell for inner in loop.body.nodes if inner.alive and (cell := match_cell(inner))]
        if cells and len(node.outputs) == len(loop.carried):
            with b.inside(graph), b.at(node.site), suppress(Unreadable):
                results = _Fusion(b, loop).results([cell for cell in cells if has_kernel(cell)])
                if results and rewriter.admits("fuse_loops", node.site):
                    for old, new in results.items():
                        replace(b, old, new)
    if nodes:
        graph.sort_nodes()


class _Fusion:
    def __init__(self, b: Builder, loop: Loop) -> None:
        self.b, self.loop, self.vectorizer = b, loop, Vectorizer(b, loop)
        # The body's values in the last iteration.
        self.last: dict[Value, Value] = {}

    def results(self, cells: list[Cell]) -> dict[Value, Value] | None:
        """A replacement for each of the loop's results that is used; None if one has none."""
        trips = self.vectorizer.trips
        # With no steps, the operators do not return their initial states.
        if trips is None or not at_least(trips, 1):
            return None
        for cell in cells:
            self._fuse(cell)
        results = {}
        for carried in self.loop.carried:
            if carried.final.uses:
                result = self._final(carried) if self.last else None
                if result is None or result.size != carried.final.size:
                    return None
                results[carried.final] = self.b.reshape(result, carried.final.dims)
        return results

    def _fuse(self, cell: Cell) -> None:
        b, vectorizer = self.b, self.vectorizer
        starts = [self._initial(source, cell.hidden) for source in cell.sources]
        state = next((index for index, start in enumerate(starts) if start), None)
        if state is None or cell.previous not in (None, cell.sources[state]):
            return
        if any(cell.sequences) or not self.loop.varying.isdisjoint(cell.parameters):
            return
        initial = [starts[state], *([self._initial(*cell.memory)] if cell.memory else [])]
        inputs = [vectorizer.vectorized(x) for x in cell.sources if x is not cell.sources[state]]
        if None in initial or None in inputs:
            return
        sequence, *last = recurrent_layer(
            b, cell, state, [*filter(None, inputs)], [*filter(None, initial)], vectorizer.hoisted
        )
        vectorizer.known[cell.hidden] = b.reshape(sequence, [sequence.dims[0], *cell.hidden.dims])
        self.last |= zip([cell.hidden, *(cell.memory or ())[1:]], last, strict=True)

    def _initial(self, old: Value, new: Value) -> Value | None:
        """The first value of `old`, if in later iterations it is the `new` of the one before."""
        read = old.made_by("Gather")
        for carried in self.loop.carried:
            if carried.current is old and unreshaped(carried.following) is new:
                return carried.initial if carried.initial.size == new.size else None
            if read and uncast(read[0]) is carried.current and read[1].size == 1:
                write = self._write(carried)
                is_previous = (read.attrs.get("axis", 0), self.loop.offset(read[1])) == (0, 0)
                if is_previous and write == Write(new, 1):
                    return self.b.slice(carried.initial, 0, 0, 1)
        return None

    def _write(self, buffer: Carried) -> Write | None:
        # In an fp16 program, the buffer is cast to and from fp32 around each use.
        node = uncast(buffer.following).node
        if node is None or node.op != "ScatterElements" or uncast(node[0]) is not buffer.current:
            return None
        offset, reduction = self.loop.offset(node[1]), node.attrs.get("reduction", "none")
        if offset is None or offset < 0 or node.attrs.get("axis", 0) != 0:
            return None
        if node[2].dims != (1, *buffer.initial.dims[1:]):
            return None
        overwrites = reduction == "none" or (
            reduction == "add" and _is_zero(buffer.initial, offset)
        )
        return Write(unreshaped(uncast(node[2])), offset) if overwrites else None

    def _final(self, carried: Carried) -> Value | None:
        b, following = self.b, unreshaped(carried.following)
        if following in self.last:
            return self.last[following]
        write = self._write(carried)
        rows = self.vectorizer.vectorized(write.row if write else following)
        if rows is None or write is None:
            return rows and b.slice(rows, 0, -1)
        length, *others = carried.initial.dims
        end = write.offset + rows.dims[0]
        # If the rows may not fit, the result's size differs from the buffer's, and is refused.
        parts = [b.slice(carried.initial, 0, 0, write.offset)] if write.offset else []
        parts.append(b.reshape(b.cast(rows, carried.initial.dtype), [rows.dims[0], *others]))
        return b.concat(parts if end == length else [*parts, b.slice(carried.initial, 0, end)], 0)


def _is_zero(buffer: Value, start: int) -> bool:
    """Whether `buffer[start:]` holds only zeros."""
    if (array := small_contents(buffer, LARGEST_BUFFER_READ)) is not None:
        return not array[start:].any()
    node: Node | None = buffer.made_by("Concat")
    if node and node.attrs["axis"] == 0 and at_most(node[0].dims[0], start):
        return all(_is_zero(part, 0) for part in node.operands[1:])
    if node := buffer.made_by("Cast", "Expand"):
        return _is_zero(node[0], start if node.op == "Cast" else 0)
    return is_filled_with(buffer, 0)
