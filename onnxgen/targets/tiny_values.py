"""Keeps tiny probabilities accurate where a result shows them.

Some of ONNX Runtime's activation kernels have a small absolute error, which is a large relative
error in their tails. The exact formulas are slower, so they are used only where a tiny value can
reach an output, a ranking, a logarithm or the like before an ordinary number is added to it. The
SiLUs and gates inside a network feed a convolution or a residual sum, and keep the fast kernel.
"""

from __future__ import annotations

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import LAYOUT, REDUCTIONS

# Beside a number of this size, an absolute error of 1e-7 is harmless.
_SMALL = 1e-3
# A tiny operand gives a tiny result.
_KEEP_TINY = (LAYOUT | REDUCTIONS) | {
    *("Abs", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Relu"),
    *("AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"),
    *("ScatterElements", "ScatterND"),
}
# These rank tiny numbers, enlarge them, or hand them to a user that we cannot see.
_EXPOSE_TINY = frozenset(
    {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "Sign", "TopK", "Unique"}
    | {"Log", "LpNormalization", "Pow", "Reciprocal", "ReduceLogSum", "Sqrt"}
    | {"Loop", "Output"}
)
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_SUMS = ("Add", "Sum", "Einsum", "Gemm", "MatMul")
_LONGEST_PATH = 12
# Below this, e - e * e / 2 is closer to log(1 + e) than fp32 can compute it.
_SERIES_LIMIT = 5e-3


def _magnitude(x: Value) -> float | None:
    """The largest absolute value of a small constant."""
    array = small_contents(x, 4096)
    return None if array is None else float(np.abs(array).max(initial=0))


def _exposes_tiny(user: Node, index: int) -> bool:
    """Whether the relative error of a tiny operand shows in the result of `user`."""
    if user.op in _EXPOSE_TINY or (user.op, index) == ("Div", 1):
        return True
    if user.op not in ("Div", "Mul", *_COMPARISONS):
        return False
    other = _magnitude(user[1 - index])
    if user.op == "Mul":
        return other is not None and other > 1 / _SMALL
    return user.op != "Div" if other is None else other < _SMALL


def _is_probability(x: Value, depth: int = _LONGEST_PATH) -> bool:
    """Whether `x` is made only of sigmoids, softmaxes and factors that are not negative."""
    if x.is_constant:
        array = small_contents(x, 4096)
        return array is not None and bool((array >= 0).all())
    node = x.node
    if node is None or not depth:
        return False
    # A sigmoid that was rewritten already ends in a Reciprocal.
    if node.op in ("Reciprocal", "Sigmoid", "Softmax"):
        return True
    return (node.op in _KEEP_TINY or node.op in _SUMS) and all(
        _is_probability(operand, depth - 1) for operand in node.operands if operand.is_float
    )


def _keeps_tiny(user: Node, index: int) -> bool:
    """Whether a tiny operand can give a tiny result.

    That includes `1 - p` and `p + epsilon`, which come before a logarithm, and sums of
    probabilities, such as the mean of an ensemble.
    """
    if user.op in ("Add", "Sub") and (other := _magnitude(user[1 - index])) is not None:
        return other < _SMALL or (user.op, other) == ("Sub", 1)
    if user.op in (*_SUMS, "Sub"):
        return all(map(_is_probability, user.operands))
    return user.op in _KEEP_TINY


def _shows_tiny_values(start: Value) -> bool:
    """Whether some user exposes the tiny elements of `start` while they are still tiny."""
    pending, seen = [start], {start}
    while pending:
        for user, index in pending.pop().uses:
            if _exposes_tiny(user, index):
                return True
            if _keeps_tiny(user, index):
                found = [x for x in user.outputs if x.is_float and x not in seen]
                seen.update(found)
                pending += found
    return False


@rule("Sigmoid")
def keep_small_sigmoids(b: Builder, node: Node) -> Value | None:
    """Compute 1 / (1 + exp(-x)) where tiny results show.

    In every release, Sigmoid is only right to 1e-7 in fp32, so it is 10% off at -14 and 0 from -18
    down. In fp64 it is 0 from -37 down. fp16 cannot hold the difference.
    """
    if node.output.dtype == F16 or not _shows_tiny_values(node.output):
        return None
    return b.Reciprocal(b.Add(b.Exp(b.Mul(node[0], -1)), 1))


@rule("Softplus")
def keep_small_softplus(b: Builder, node: Node) -> Value | None:
    """Use a series for log(1 + exp(x)) where tiny results show.

    The CUDA kernel rounds the sum first, so it gives 0 from -17 down. The CPU kernel is exact.
    """
    if node.output.dtype == F16 or not _shows_tiny_values(node.output):
        return None
    x = node[0]
    raised = b.Exp(b.Neg(b.Abs(x)))
    series = b.Mul(raised, b.Sub(1, b.Mul(raised, 0.5)))
    tail = b.Where(b.Less(raised, _SERIES_LIMIT), series, b.Log(b.Add(raised, 1)))
    return b.Add(b.Relu(x), tail)
