"""Arithmetic, comparisons and logic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.registry import layer, renamed
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.records import Record

_FUNCTIONS = "sign exp2 sin cos tan asin acos atan sinh cosh tanh atanh erf"
_BINARY = {
    "addBroadcastable": "add",
    "subtractBroadcastable": "sub",
    "multiplyBroadcastable": "mul",
    "floorDivBroadcastable": "floor_div",
    "modBroadcastable": "mod",
    "maxBroadcastable": "maximum",
    "minBroadcastable": "minimum",
}
# With one input, these take `alpha` for the second.
_WITH_ALPHA = {
    "add": "add",
    "multiply": "mul",
    "equal": "equal",
    "notEqual": "not_equal",
    "lessThan": "less",
    "lessEqual": "less_equal",
    "greaterThan": "greater",
    "greaterEqual": "greater_equal",
}
_LOGIC = {"logicalAnd": "logical_and", "logicalOr": "logical_or", "logicalXor": "logical_xor"}


def _binary(op: str, g: Graph, p: Record, x: Tensor, y: Tensor) -> Tensor:
    return g.binary(op, x, y)


def _real(op: str, g: Graph, p: Record, x: Tensor, y: Tensor) -> Tensor:
    return g.op(op, x=x, y=y)


def _folded(op: str, g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    return reduce(partial(g.binary, op), others, x)


def _with_alpha(op: str, g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    return _folded(op, g, p, x, *others) if others else g.binary(op, x, p.alpha)


def _logic(op: str, g: Graph, p: Record, x: Tensor, y: Tensor) -> Tensor:
    return g.op(op, x=g.cast(x, "bool"), y=g.cast(y, "bool"))


def _rounded(op: str, g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op(op, x=x) if x.element == "fp32" else x


for _kind in _FUNCTIONS.split():
    renamed(_kind, _kind)
for _table, _function in (
    (_BINARY, _binary),
    (_WITH_ALPHA, _with_alpha),
    (_LOGIC, _logic),
    ({"max": "maximum", "min": "minimum"}, _folded),
    ({"ceil": "ceil", "floor": "floor", "round": "round"}, _rounded),
):
    for _kind, _op in _table.items():
        layer(_kind, any_type=True)(partial(_function, _op))
layer("divideBroadcastable")(partial(_real, "real_div"))
layer("powBroadcastable")(partial(_real, "pow"))


@layer("copy", any_type=True)
def copy(g: Graph, p: Record, x: Tensor) -> Tensor:
    return x


@layer("average")
def average(g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    return g.op("real_div", x=_folded("add", g, p, x, *others), y=1.0 + len(others))


@layer("logicalNot", any_type=True)
def logical_not(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op("logical_not", x=g.cast(x, "bool"))


@layer("whereBroadcastable", any_type=True)
def where(g: Graph, p: Record, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # coremltools casts to an integer by choosing between floor and ceiling, which sizes share.
    same, other = (tensor.made_by("identity") for tensor in (x, y))
    if same and other and same["x"] is other["x"] and condition.shape == x.shape:
        return x
    return g.op("select", cond=g.cast(condition, "bool"), a=g.floats(x), b=g.floats(y))


@layer("asinh")
def asinh(g: Graph, p: Record, x: Tensor) -> Tensor:
    """The inverse hyperbolic sine.

    Small values go through atanh, since adding 1 to them would lose their digits.
    """
    size, root = g.op("abs", x=x), g.op("sqrt", x=g.binary("add", g.op("square", x=x), 1))
    large = g.binary(
        "mul", g.op("sign", x=x), g.op("log", x=g.binary("add", size, root), epsilon=0.0)
    )
    small = g.op("atanh", x=g.op("real_div", x=x, y=root))
    return g.op("select", cond=g.binary("less", size, 1), a=small, b=large)


@layer("acosh")
def acosh(g: Graph, p: Record, x: Tensor) -> Tensor:
    below, above = (g.op("sqrt", x=g.binary("add", x, step)) for step in (-1, 1))
    return g.op("log", x=g.binary("add", x, g.binary("mul", below, above)), epsilon=0.0)


def _parameter(g: Graph, p: Record, field: str, shape: Sequence[int]) -> Tensor:
    """A layer's scale or bias tensor. A vector lies along the channels."""
    values = weight(g, p, field, shape)
    return g.expand(values, [1, 2]) if len(shape) == 1 and shape[0] > 1 else values


@layer("bias")
def bias(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op("add", x=x, y=_parameter(g, p, "bias", p.shape))


@layer("scale")
def scale(g: Graph, p: Record, x: Tensor) -> Tensor:
    y = g.op("mul", x=x, y=_parameter(g, p, "scale", p.shapeScale))
    return g.op("add", x=y, y=_parameter(g, p, "bias", p.shapeBias)) if p.hasBias else y
