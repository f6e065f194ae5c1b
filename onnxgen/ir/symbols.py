"""The symbol table: for each symbolic size, a tensor axis from which `Shape` can read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxgen.ir import dims as d
from onnxgen.ir.dims import Atom, Dim, Symbolic, symbols_in
from onnxgen.ir.graph import Value

# A longer expression is replaced by a new symbol, so that it cannot grow with every layer.
LONGEST_EXPRESSION = 300


class Unreadable(Exception):
    """Raised where a size cannot be read at run time, as its symbol's witness is gone."""


def find_axis(size: Dim, values: Sequence[Value]) -> tuple[Value, int] | None:
    """The first of `values` that has an axis of this size, and that axis."""
    return next(((value, value.dims.index(size)) for value in values if size in value.dims), None)


def _earliest(value: Value, axis: int) -> tuple[Value, int]:
    """Follow a size back through the operands that already have it.

    A later witness could be rewritten into a node that reads the size, which would be a cycle.
    """
    while value.node and (place := find_axis(value.dims[axis], value.node.operands)):
        value, axis = place
    return value, axis


def _without_clamp(size: Symbolic) -> Symbolic:
    """Drop a clamp that a broadcast makes redundant.

    `x + table[:n]` has the size broadcast(n, min(512, n)), which is n wherever it can run.
    """
    atom = size.atom
    if atom and atom.operation == "broadcast" and len(atom.operands) == 2:
        for whole, cut in atom.operands, atom.operands[::-1]:
            clamp = cut.atom if isinstance(cut, Symbolic) else None
            if isinstance(whole, Symbolic) and clamp and clamp.operation == "min":
                limits = [operand for operand in clamp.operands if operand != whole]
                if len(limits) == 1 and d.at_least(limits[0], 2):
                    return whole
    return size


class Symbols:
    """The symbols of a graph and their witnesses: the first value that has each as an axis.

    For an input `x` of shape `[s1, 80]`, the witness of `s1` is `(x, 0)`.
    """

    def __init__(self) -> None:
        self._witnesses: dict[str, tuple[Value, int]] = {}
        self._witnessed: dict[Value, list[str]] = {}
        # Values in scope, to read a size from when its witness has been removed.
        self.nearby: Sequence[Value] = ()
        self._count = 0

    def new(self, least: int = 0) -> Symbolic:
        """A fresh symbol whose value is at least `least`. It has no witness yet."""
        self._count += 1
        return d.symbol(f"s{self._count}", least)

    def adopt(self, size: Dim | None, value: Value, axis: int) -> Dim:
        """The size to record for a new value's axis, which becomes the witness of a new symbol."""
        if size is not None and not isinstance(size, Symbolic):
            return int(size)
        if size is None or len(str(size)) > LONGEST_EXPRESSION:
            size = self.new()
        size = _without_clamp(size)
        if d.is_symbol(size) and str(size) not in self._witnesses:
            self._set_witness(str(size), value, axis)
        return size

    def replaced(self, old: Value, new: Value) -> None:
        """Move the symbols that `old` witnesses to the value that replaces it."""
        for name in self._witnessed.pop(old, ()):
            self._set_witness(name, *_earliest(new, self._witnesses[name][1]))

    def witness(self, symbol: Atom) -> tuple[Value, int]:
        return self._witnesses[symbol.text]

    def can_read(self, size: Dim) -> bool:
        return all(symbol.text in self._witnesses for symbol in symbols_in(size))

    def restart(self, inputs: Sequence[Value]) -> None:
        """Forget all witnesses for a new graph, but move those of inputs to their namesakes."""
        namesakes = {value.label: value for value in inputs}
        old, self._witnesses, self._witnessed = self._witnesses, {}, {}
        for name, (value, axis) in old.items():
            if value.node is None and value.label in namesakes:
                self._set_witness(name, namesakes[value.label], axis)

    def copy(self, counterpart: Callable[[Value], Value] = lambda value: value) -> Symbols:
        """`counterpart` moves the witnesses to a clone of the graph."""
        other = Symbols()
        other._count = self._count
        for name, (value, axis) in self._witnesses.items():
            other._set_witness(name, counterpart(value), axis)
        return other

    def _set_witness(self, name: str, value: Value, axis: int) -> None:
        self._witnesses[name] = value, axis
        self._witnessed.setdefault(value, []).append(name)
