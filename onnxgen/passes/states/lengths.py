"""What writing to a cache proves about dynamic dimensions.

Shape inference cannot tell that the tokens, the rotary tables and the mask are equally long, so
keys get a length such as `broadcast(s1,s3,s4)`. But all updates of one window of a cache must be
as long as that window. Once that is checked at run time, these lengths are one size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Atom, Dim
from onnxgen.ir.graph import Graph, Value
from onnxgen.recipes.slicing import Bounds, Entry
from onnxgen.semantics.evaluation import items_of


def members(size: Dim) -> set[Dim]:
    """The sizes of which this one is the broadcast."""
    atom = None if isinstance(size, int) else size.atom
    return set(atom.operands) if atom and atom.operation == "broadcast" else {size} - {1}


def _as_size(entry: Entry) -> Dim | None:
    return next(iter(items_of(entry) or ()), None) if isinstance(entry, Value) else entry


def slice_length(cut: Bounds) -> Dim | None:
    """`stop - start`, if both follow from shapes."""
    start, stop = _as_size(cut.start), _as_size(cut.stop)
    return None if start is None or stop is None else stop - start


@dataclass(frozen=True)
class Lengths:
    """The sizes that follow from the length of one window of a cache.

    `count` is the window's length. Each of `candidates` is that or 1.
    `stop` is the window's end, where that is a size known to be at most `capacity`.
    `input_sizes` are the dynamic dimensions of the model's inputs.
    """

    count: Dim
    candidates: frozenset[Dim]
    capacity: int
    stop: Dim | None
    input_sizes: frozenset[Dim]

    @classmethod
    def of(cls, b: Builder, capacity: int, cut: Bounds, updates: Sequence[Dim]) -> Lengths:
        candidates = frozenset(member for size in updates for member in members(size))
        length, stop = slice_length(cut), _as_size(cut.stop)
        input_sizes = frozenset(size for value in b.main.inputs for size in value.dims)
        count = min(updates, key=lambda size: len(members(size)))
        if length is not None and length in (count, *candidates):
            count = length
        # A slice that loses nothing to clamping ends inside the axis.
        if count != length or stop is None or not (d.at_least(count, 1) and d.at_least(stop, 1)):
            stop = None
        # A mask could also turn one token into several queries. No model means that, so refuse it.
        scores = (node.output for node in b.main.nodes if node.op == "Softmax")
        for size in (size for x in scores for size in x.dims):
            if members(count) and members(count) < members(size):
                candidates |= members(size)
        return cls(count, candidates, capacity, stop, input_sizes)

    @property
    def is_readable(self) -> bool:
        """Whether `count` follows from the inputs' shapes, and so is known before any write."""
        return all(d.from_atom(atom) in self.input_sizes for atom in d.symbols_in(self.count))

    @property
    def broadcast_inputs(self) -> list[Dim]:
        """The sizes that a caller could get wrong, which must be checked to be `count` or 1."""
        return sorted(self.candidates & self.input_sizes - {self.count}, key=str)

    def simplify(self, graph: Graph) -> None:
        """Rewrite the shapes of all values. The `exact_types` nodes that check keep theirs."""
        simpler: dict[Dim, Dim] = {}

        def lookup(size: Dim) -> Dim:
            if size not in simpler:
                simpler[size] = d.substitute(size, self._equal)
            return simpler[size]

        for node in graph.walk():
            for value in node.outputs:
                value.dims = tuple(map(lookup, value.dims))
                if value.items is not None and not node.exact_types:
                    items = [lookup(item) for item in value.items.flat]
                    value.items = np.array(items, object).reshape(value.items.shape)

    def _equal(self, atom: Atom) -> Dim | None:
        size = d.from_atom(atom)
        if size not in self.input_sizes and members(self.count) <= members(size) <= self.candidates:
            return self.count
        if atom.operation == "min" and self.stop in atom.operands:
            others = (operand for operand in atom.operands if operand != self.stop)
            return self.stop if all(d.at_least(other, self.capacity) for other in others) else None
        return None
