"""Induction variables and invariants of a Loop, and dependencies between unrolled steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.linear_forms import unreshaped
from onnxgen.ir.dims import at_least
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.operators import RANDOM_OPS, RESHAPES

DEEPEST = 12


@dataclass(frozen=True)
class Carried:
    """A loop-carried value: before the loop, into and out of the body, and after the loop."""

    initial: Value
    current: Value
    following: Value
    final: Value


@dataclass(frozen=True)
class Counter:
    """An induction variable: `for variable in range(start, limit)`, with an invariant `limit`."""

    variable: Carried
    start: int
    limit: Value


class Loop:
    """A Loop node, with its invariants and induction variables.

    `varying` holds the values that can differ between iterations, `inner` all of the body's.
    """

    def __init__(self, node: Node) -> None:
        self.node, self.body = node, node.subgraphs[0]
        initial = [value for value in node.inputs[2:] if value]
        roles = initial, self.body.inputs[2:], self.body.outputs[1:], node.outputs
        self.carried = [Carried(*values) for values in zip(*roles, strict=False)]
        self.varying = set(self.body.inputs)
        self.inner = set(self.body.inputs)
        for inner in self.body.walk():
            self.inner.update(inner.outputs)
            is_opaque = inner.subgraphs or inner.op in RANDOM_OPS
            if is_opaque or not self.varying.isdisjoint(inner.operands):
                self.varying.update(inner.outputs)
        self.counter = next(filter(None, map(self._as_counter, self.carried)), None)

    def _as_counter(self, variable: Carried) -> Counter | None:
        start = scalar_of(variable.initial)
        if self.node.optional(0) or start is None or start < 0 or not start.is_integer():
            return None
        if _offset(variable.following, variable.current, 0) != 1:
            return None
        test = _condition(self.body.outputs[0])
        if test is None or test[1] in self.varying or test[1].size != 1:
            return None
        if _offset(test[0], variable.current, 0) != 1:
            return None
        counter = Counter(variable, int(start), test[1])
        return counter if self._is_first_test(counter) else None

    def _is_first_test(self, counter: Counter) -> bool:
        """Whether the loop is entered just if start < limit."""
        entered, limit = self.node.optional(1), scalar_of(counter.limit)
        if entered is None:
            return False
        if (flag := scalar_of(entered)) is not None:
            sizes = counter.limit.items
            if sizes is not None:  # Shape arithmetic has decided the test.
                return bool(flag) and at_least(sizes.item(), counter.start + 1)
            return limit is not None and bool(flag) == (counter.start < limit)
        test = _condition(entered)
        is_same = test is not None and unreshaped(test[1]) is unreshaped(counter.limit)
        return is_same and test is not None and scalar_of(test[0]) == counter.start

    def offset(self, index: Value) -> int | None:
        """k, if every element of `index` is k more than the number of finished iterations."""
        if self.counter is None:
            return None
        found = _offset(index, self.counter.variable.current, self.counter.start)
        return None if found is None else found + self.counter.start


def _condition(flag: Value) -> tuple[Value, Value] | None:
    """(a, b), if `flag` is a < b."""
    node = _unwrapped(flag).made_by("Less", "Greater")
    if node is None:
        return None
    low, high = node.operands if node.op == "Less" else node.operands[::-1]
    # A NeuralNetwork keeps its flags as floats, and tests them with |flag| > epsilon.
    if 0 < (scalar_of(low) or 0) < 1 and _unwrapped(high).dtype.kind == "b":
        return _condition(high)
    cast = high.made_by("Cast")
    is_converted_size = cast is not None and high.dtype == F32 and cast[0].dtype.kind == "i"
    return low, cast[0] if cast and is_converted_size else high


def _unwrapped(flag: Value) -> Value:
    while step := flag.made_by("Abs", "Cast", *RESHAPES):
        flag = step[0]
    return flag


def _offset(value: Value, counter: Value, least: int, depth: int = DEEPEST) -> int | None:
    """k, if `value` is `counter` + k, given that `counter` is a whole number from `least` up."""
    if value is counter:
        return 0
    node = value.made_by("Add", "Cast", "Expand", "Sub", "Where", *RESHAPES) if depth else None
    if node is None:
        return None
    if node.op in ("Add", "Sub"):
        side = int(node.op == "Add" and node[0].is_constant)
        inner, step = _offset(node[side], counter, least, depth - 1), scalar_of(node[1 - side])
        if inner is None or step is None or not step.is_integer():
            return None
        return inner + int(step) * (1 if node.op == "Add" else -1)
    if node.op == "Where":  # Frontends wrap negative indices: i >= 0 ? i : i + n.
        test = node[0].made_by("GreaterOrEqual", "Less")
        tested = _offset(test[0], counter, least, depth - 1) if test else None
        if test is None or tested is None or least + tested < 0 or scalar_of(test[1]) != 0:
            return None
        return _offset(node[2 if test.op == "Less" else 1], counter, least, depth - 1)
    # coremltools casts indices to 16 bits. Overflow is undefined there, so we assume that they fit.
    if node.op == "Cast" and value.dtype.itemsize < (4 if value.is_float else 2):
        return None
    return _offset(node[0], counter, least, depth - 1)


def independent_prefix(groups: Sequence[Iterable[Value]], results: Iterable[Value]) -> int:
    """How many of the leading `groups` of values depend on none of `results`."""
    forbidden, seen = set(results), set()
    for count, group in enumerate(groups):
        pending = list(group)
        while pending:
            value = pending.pop()
            if value in forbidden:
                return count
            if value.node and not value.is_constant and value.node not in seen:
                seen.add(value.node)
                pending += value.node.reads()
    return len(groups)
