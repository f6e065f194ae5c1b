"""Estimates how large a tensor that is added to the scores can be.

This tells a position bias, which stays near the scores, from a mask, which can hide a key.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from onnxgen.analysis.algebra import scalar_of
from onnxgen.ir.graph import Value
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import LAYOUT, PRODUCTS, Trait, having

_LONGEST_PATH = 32
# The results of these are taken to be of ordinary size, as the scores themselves are.
_ORDINARY = PRODUCTS | having(Trait.BOUNDED)
_NO_LARGER = LAYOUT | {"Abs", "Max", "Min", "Neg", "Relu", "Resize"}


def bias_size(bias: Value, most_read: int) -> float:
    """The estimated largest absolute value of `bias`, or infinity if nothing is known.

    Flags, positions and the results of layers count as 1. A float input may hold anything.
    Constants of up to `most_read` elements are read.
    """

    @cache
    def size(x: Value, depth: int) -> float:
        if (array := small_contents(x, most_read)) is not None:
            return float(np.abs(array.astype(np.float64)).max(initial=0))
        node = x.node
        if node is None or not depth:
            return math.inf if x.is_float else 1
        if node.op == "Cast":
            return size(node[0], depth - 1)
        sizes = (size(operand, depth - 1) for operand in node.operands if operand.dtype == x.dtype)
        if node.op in _NO_LARGER:
            return max(sizes)
        if node.op in ("Add", "Sub"):
            return sum(sizes)
        if node.op == "Mul":
            return math.prod(sizes)
        if node.op == "Div" and (divisor := scalar_of(node[1])):
            return next(sizes) / abs(divisor)
        return 1 if node.op in _ORDINARY or not x.is_float else math.inf

    return size(bias, _LONGEST_PATH)
