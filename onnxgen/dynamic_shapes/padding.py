"""Abstract interpretation of what a tensor holds at the padded positions of a sequence.

A length can be shortened where the padding provably has no effect: it is 0 in a sum, or far below
the real scores in a softmax. Activations are assumed to be finite, and small beside a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node
from onnxgen.semantics.operators import MASK_LEVEL

# A score this far below another has no weight beside it.
MASK_GAP = -MASK_LEVEL / 2
# Multiplied by a number this large, an activation is no longer small beside a mask.
LARGE = 1e3


@dataclass(frozen=True)
class Fill:
    """A number from `low` to `high`, plus an ordinary activation if `noisy`."""

    low: float
    high: float
    noisy: bool = False

    @property
    def exact(self) -> float | None:
        return self.low if self.low == self.high and not self.noisy else None

    @property
    def is_large(self) -> bool:
        return max(-self.low, self.high) >= LARGE

    def is_masked_beside(self, real: Fill) -> bool:
        return math.isfinite(real.low) and real.low - self.high >= MASK_GAP

    def __neg__(self) -> Fill:
        return Fill(-self.high, -self.low, self.noisy)


ORDINARY = Fill(0, 0, noisy=True)
ANYTHING = Fill(-math.inf, math.inf, noisy=True)


def exactly(number: float) -> Fill:
    return spanning([number])


def spanning(numbers: Sequence[float] | Array, noisy: bool = False) -> Fill:
    array = np.asarray(numbers)
    if array.dtype.kind not in "biuf" or not array.size:
        return ORDINARY
    low, high = float(array.min()), float(array.max())
    return ANYTHING if math.isnan(low) else Fill(low, high, noisy)


def either(fills: Sequence[Fill]) -> Fill:
    ends = [end for fill in fills for end in (fill.low, fill.high)]
    return spanning(ends, any(fill.noisy for fill in fills))


def _add(a: Fill, b: Fill) -> Fill:
    return spanning([a.low + b.low, a.high + b.high], a.noisy or b.noisy)


def _multiply(a: Fill, b: Fill) -> Fill:
    if (a.noisy and b.is_large) or (b.noisy and a.is_large):
        return ANYTHING
    ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return spanning(ends, (a.noisy or b.noisy) and 0 not in (a.exact, b.exact))


def _bounded(pick: Callable[[float, float], float]) -> Callable[[Fill, Fill], Fill]:
    return lambda a, b: Fill(pick(a.low, b.low), pick(a.high, b.high), a.noisy or b.noisy)


_FOLDS = {"Add": _add, "Sum": _add, "Mul": _multiply, "Max": _bounded(max), "Min": _bounded(min)}


def after_elementwise(node: Node, fills: Sequence[Fill | None]) -> Fill:
    """What an elementwise node makes of `fills`, one for each input; None for an absent one."""
    given = [fill for fill in fills if fill is not None]
    first, last, op = given[0], given[-1], node.op
    if all(fill.exact is not None for fill in given) and "." not in op:
        return _evaluated(node, fills)
    if op in _FOLDS:
        return reduce(_FOLDS[op], given)
    if op == "Where":
        return either(given[1:]) if first.exact is None else given[1 if first.exact else 2]
    if op == "Identity" or (op == "Cast" and node.output.is_float):
        return first
    if op == "Neg":
        return -first
    if op == "Sub":
        return _add(first, -last)
    if op == "Div" and last.exact and node.output.is_float:
        return _multiply(first, exactly(1 / last.exact))
    if op == "Clip":
        for name, bound in zip(("Max", "Min"), fills[1:], strict=False):
            first = _FOLDS[name](first, bound) if bound else first
        return first
    if op in ("And", "Or") and (deciding := float(op == "Or")) in (first.exact, last.exact):
        return exactly(deciding)
    if op in ("Exp", "Sigmoid") and first.is_masked_beside(ORDINARY):
        return exactly(0)
    is_large = node.output.is_float and any(fill.is_large for fill in given)
    return ANYTHING if is_large else ORDINARY


def _evaluated(node: Node, fills: Sequence[Fill | None]) -> Fill:
    b = Builder()
    pairs = zip(fills, node.inputs, strict=True)
    operands = [b.constant(fill.low, x.dtype) if fill and x else None for fill, x in pairs]
    try:
        result = b.known(b.append(node.op, operands, [(node.output.dtype, [])], node.attrs)[0])
    except SourceError:  # ONNX's reference evaluator fails on scalars for a few operators.
        result = None
    return ANYTHING if result is None else spanning(result)


def of_constant(array: Array, axes: Sequence[int]) -> tuple[list[Fill], Fill]:
    """The padding along each of the length `axes` of a constant, and what real tokens see.

    Along one axis of a square mask, padded keys seen from real queries lie beyond the diagonal,
    and a real token meets itself on the diagonal.
    """
    if len(axes) == 2 and array.shape[axes[0]] == array.shape[axes[1]]:
        square = np.moveaxis(array, axes, (0, 1))
        below = np.tri(len(square), k=-1, dtype=bool)
        return [spanning(square[below]), spanning(square[below.T])], spanning(square.diagonal())
    return [spanning(np.delete(array, 0, axis)) for axis in axes], spanning(array)
