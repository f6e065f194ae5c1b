"""Range analysis: which fp32 values would overflow, underflow or lose needed digits in fp16.

Inputs and the outputs of ordinary layers are assumed to fit, as in any mixed-precision scheme.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from irsource.arrays import Array
from irsource.limits import MAX_FOLDED_BYTES
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.accessors import reduced_axes
from onnxgen.semantics.evaluation import contents, small_contents
from onnxgen.semantics.operators import (
    ATTENTIONS,
    LAYOUT,
    MASK_LEVEL,
    PRODUCTS,
    Trait,
    having,
    without_domain,
)

HALF_MAX = float(np.finfo(F16).max)
HALF_TINY = float(np.finfo(F16).tiny)
# fp16 holds every whole number up to here.
HALF_WHOLE = 2048
LONG_SUM = 256


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BOUNDED = having(Trait.BOUNDED)
_COMPRESSING = having(Trait.BOUNDED | Trait.LOGARITHMIC | Trait.NORM)
_EXPANDING = having(Trait.OVERFLOWING)
_SUMS = having(Trait.SUM)
_ARITHMETIC = LAYOUT | _names("Abs Add Cast Clip Div Max Min Mul Neg Relu Sub Sum")
_STATISTICS = _SUMS | _names("Pow ReduceL2 ReduceMean ReduceSumSquare Sqrt")
# By operator, the inputs where underflow or rounding changes the result badly.
_SENSITIVE_INPUTS = {
    **dict.fromkeys(_names("Ceil Cos Floor Log Pow Reciprocal Round Sin Sqrt Tan"), (0,)),
    **dict.fromkeys(_names("Div GridSample RoiAlign"), (1,)),
    **dict.fromkeys(_names("Mod OneHot NonMaxSuppression"), (0, 1)),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
}


class Range(IntEnum):
    """Why a value does not fit fp16. Where two reasons meet, the higher one wins."""

    FITS = 0
    EPSILON = 1
    INDEX = 2
    MASK = 3
    INVERSE = 4
    SUM = 5
    UNBOUNDED = 6


def constant_range(array: Array) -> Range:
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    if not np.isfinite([low, high]).all():
        return constant_range(array[np.isfinite(array)])
    peak = max(high, -low)
    if peak > HALF_MAX:
        return Range.MASK if high <= HALF_MAX else Range.UNBOUNDED
    if 0 < peak < HALF_TINY:
        return Range.EPSILON
    if peak > HALF_WHOLE and (array == np.rint(array)).all():
        return Range.FITS if (array == array.astype(F16)).all() else Range.INDEX
    return Range.FITS


class Ranges:
    """The `Range` of each value of a graph.

    `precise` holds the values that must stay fp32 even though their range fits.
    """

    def __init__(self, graph: Graph) -> None:
        self._found: dict[Value, Range] = {}
        self._logits: set[Value] = set()
        # For each, how many matrix products upstream must stay fp32 too.
        self.precise: dict[Value, int] = {}
        nodes = [node for node in graph.walk() if not node.output.is_constant]
        for node in reversed(nodes):
            self._look_back(node)
        for node in nodes:
            for value in node.outputs[1:]:
                self._found[value] = self._widest(node)
            self._found[node.output] = self._result(node)

    def of(self, value: Value) -> Range:
        if value.dtype != F32:
            return Range.FITS
        if value.is_constant and value not in self._found:
            self._found[value] = _stored_range(value)
        return self._found.get(value, Range.FITS)

    def is_mask(self, node: Node, index: int) -> bool:
        """Whether this input is an additive softmax mask, which may be clamped to fp16."""
        if without_domain(node.op) in ATTENTIONS:
            return index >= 3 and self.of(node[index]) in (Range.INDEX, Range.MASK)
        is_added = node.op in ("Add", "Where") or (node.op, index) == ("Gemm", 2)
        hides = is_added and node.output in self._logits
        others = [self.of(value) for value in node.operands if value is not node[index]]
        return hides and self.of(node[index]) == Range.MASK and max(others, default=0) <= Range.MASK

    def is_logit(self, value: Value) -> bool:
        """Whether only a softmax reads the value, so that it may be as low as it likes."""
        return value in self._logits

    def inputs(self, node: Node) -> list[Range]:
        return [
            Range.FITS if value is None or self._saturates(node, index) else self.of(value)
            for index, value in enumerate(node.inputs)
        ]

    def is_sensitive(self, node: Node) -> bool:
        """Whether `node` reads or makes a value that must not be rounded."""
        if _sensitive_inputs(node):
            return True
        depth = max(self.precise.get(value, -1) for value in node.outputs)
        if without_domain(node.op) in PRODUCTS:
            return depth > 0 and not node.was_half
        return depth >= 0

    def _saturates(self, node: Node, index: int) -> bool:
        if node.op == "Clip" and index and (bound := small_contents(node[index])) is not None:
            return bool(bound.item() * (1 if index == 2 else -1) > HALF_MAX)
        return self.is_mask(node, index)

    def _look_back(self, node: Node) -> None:
        for subgraph in node.subgraphs if node.op == "Loop" else ():
            # Loop-carried values have no known bound.
            self._found.update(dict.fromkeys(subgraph.inputs, Range.UNBOUNDED))
        if all(self._passes_to_softmax(user) for user in node.output.users):
            self._logits.add(node.output)
        # Log magnifies errors in quiet bins, so a log-mel's DFT and filter bank stay fp32.
        needs = dict.fromkeys(_sensitive_inputs(node), 2 if node.op == "Log" else 0)
        depth = max(self.precise.get(value, -1) for value in node.outputs)
        if node.op in PRODUCTS:
            depth = -1 if node.was_half else depth - 1
        elif node.op in _STATISTICS or _is_square(node):
            depth = depth or -1
        elif node.op not in _ARITHMETIC:
            depth = -1
        for value in node.operands:
            wanted = max(depth, needs.get(value, -1), self.precise.get(value, -1))
            if wanted >= 0 and value.dtype == F32:
                self.precise[value] = wanted

    def _passes_to_softmax(self, node: Node) -> bool:
        if node.op in ("Add", "Reshape", "Transpose", "Where"):
            return node.output in self._logits
        return node.op == "Softmax"

    def _widest(self, node: Node) -> Range:
        widest = max(self.inputs(node), default=Range.FITS)
        if widest != Range.EPSILON:
            return widest
        scales = node.op in ("Div", "Mul") or node.op in PRODUCTS
        return Range.UNBOUNDED if scales else Range.FITS

    def _result(self, node: Node) -> Range:
        op, widest = without_domain(node.op), self._widest(node)
        if op in _COMPRESSING or (op in PRODUCTS and node.was_half):
            return Range.FITS
        if op in _EXPANDING or node.subgraphs:
            return Range.UNBOUNDED
        if op == "Range" or (op == "Cast" and node[0].dtype.kind in "iu"):
            return Range.INDEX if node[0].dtype.itemsize > 1 else Range.FITS
        if op in _SUMS and not d.at_most(_terms(node), LONG_SUM):
            return max(widest, Range.SUM)
        if op == "Clip" and len(node.operands) == 3 and not any(map(self.of, node.operands[1:])):
            return Range.FITS
        if op in ("MaxPool", "ReduceMax") and widest == Range.MASK:
            return Range.FITS
        if op in ("Pow", "Reciprocal", "Sqrt"):
            return _power(widest, _number(node[1]) if op == "Pow" else 0.5 if op == "Sqrt" else -1)
        if op == "Mul":
            return self._product(node, widest)
        return self._quotient(node, widest) if op == "Div" else widest

    def _product(self, node: Node, widest: Range) -> Range:
        if _is_square(node):
            return widest if node[0].made_by(*_BOUNDED) else Range.UNBOUNDED
        for x, factor in node.operands, node.operands[::-1]:
            number = _number(factor)
            if number is not None and number <= MASK_LEVEL and widest <= Range.MASK:
                return Range.MASK
            if number is not None and abs(number) > LONG_SUM:
                return Range.UNBOUNDED
            if number is not None and abs(number) * LONG_SUM <= 1 and widest == Range.SUM:
                return Range.FITS
            if not x.is_constant and self.of(factor) == Range.INVERSE:
                return self.of(x)
            if not x.is_constant and self.of(factor) == Range.INDEX and not self.of(x):
                return Range.FITS
        return widest

    def _quotient(self, node: Node, widest: Range) -> Range:
        top, bottom = node.operands
        if top.is_constant:
            return max(self.of(top), Range.INVERSE)
        number = _number(bottom)
        is_count = (
            abs(number) >= LONG_SUM if number else self.of(bottom) in (Range.INDEX, Range.SUM)
        )
        is_total = (total := bottom.made_by("ReduceSum")) is not None and total[0] is top
        if is_total or (is_count and self.of(top) == Range.SUM):
            return Range.FITS
        if number and abs(number) * LONG_SUM < 1:
            return Range.UNBOUNDED
        return widest if bottom.is_constant else self.of(top)


def _stored_range(value: Value) -> Range:
    source = value
    while (move := source.made_by("Gather", "Reshape", "Slice", "Transpose")) is not None:
        source = move[0]
    was_half = source.node is not None and source.node.was_half and not d.at_most(source.size, 64)
    if was_half or ((cast := source.made_by("Cast")) and cast[0].dtype == F16):
        return Range.FITS
    if not value.is_static or value.nbytes > MAX_FOLDED_BYTES:
        return Range.UNBOUNDED
    array = contents(value)
    assert array is not None
    return constant_range(array)


def _sensitive_inputs(node: Node) -> list[Value]:
    to_integer = node.op == "Cast" and node.output.dtype.kind in "iu"
    listed = map(node.optional, (0,) if to_integer else _SENSITIVE_INPUTS.get(node.op, ()))
    return [value for value in listed if value and value.dtype == F32 and not value.is_constant]


def _is_square(node: Node) -> bool:
    return node.op == "Mul" and node[0] is node[1]


def _number(value: Value) -> float | None:
    array = small_contents(value, 1)
    return float(array.item()) if array is not None and array.size else None


def _terms(node: Node) -> d.Dim:
    """How many elements each result of a sum adds up, at most."""
    x, axes = node[0], reduced_axes(node)
    return x.size if axes is None else d.product(x.dims[axis] for axis in axes)


def _power(base: Range, exponent: float | None) -> Range:
    if exponent is None or exponent > 1:
        return Range.UNBOUNDED
    if exponent < 0:
        return Range.INVERSE
    return Range.FITS if exponent <= 0.5 and base != Range.INVERSE else base
