"""Exact decompositions of operators that a provider lacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce, wraps

from irsource.arrays import DType
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Outcome, Rule, RuleFunction, rule
from onnxgen.semantics.schemas import signature

SELU_ALPHA = 1.6732632423543772
SELU_GAMMA = 1.0507009873554805


def float_rule(*roots: str) -> Callable[[RuleFunction], Rule]:
    """A rule that skips integer nodes, and constant ones, which the runtime folds at load."""

    def decorate(function: RuleFunction) -> Rule:
        @wraps(function)
        def guarded(b: Builder, node: Node) -> Outcome:
            return function(b, node) if node[0].is_float and not node.output.is_constant else None

        return rule(*roots)(guarded)

    return decorate


def widened(b: Builder, x: Value) -> Value:
    """Cast fp16 to fp32, for a decomposition whose intermediate results need the range."""
    return b.cast(x, F32) if x.dtype == F16 else x


def computed_in(b: Builder, node: Node, dtype: DType, other: DType) -> list[Value]:
    """The node's results, with its data of `dtype` cast to `other` for the computation."""
    found = signature(node.op)
    inputs = [
        b.cast(value, other)
        if value
        and (value.is_float or found.input_variable(index) == found.data_variable)
        and value.dtype == dtype
        else value
        for index, value in enumerate(node.inputs)
    ]
    results = b.multi(node.op, *inputs, outputs=len(node.outputs), **node.attrs)
    return [
        b.refine(b.cast(new, old.dtype), old.dims)
        for new, old in zip(results, node.outputs, strict=True)
    ]


@float_rule("Tan")
def tangent(b: Builder, node: Node) -> Value:
    x = widened(b, node[0])
    return b.cast(b.Div(b.Sin(x), b.Cos(x)), node.output.dtype)


@float_rule("Cosh", "Sinh")
def hyperbolic(b: Builder, node: Node) -> Value:
    # exp(x) overflows before cosh(x) does, and exp(x) - exp(-x) cancels near zero.
    x = widened(b, node[0])
    root = b.Exp(b.Mul(x, 0.5))
    y = b.Add(b.Mul(b.Mul(root, 0.5), root), b.Div(b.Div(0.5, root), root))
    return b.cast(b.Mul(y, b.Tanh(x)) if node.op == "Sinh" else y, node.output.dtype)


@float_rule("Celu")
def celu(b: Builder, node: Node) -> Value:
    alpha = node.attrs.get("alpha", 1.0)
    return b.Mul(b.Elu(b.Div(node[0], alpha)), alpha)


@float_rule("Selu")
def selu(b: Builder, node: Node) -> Value:
    alpha, gamma = node.attrs.get("alpha", SELU_ALPHA), node.attrs.get("gamma", SELU_GAMMA)
    return b.Mul(b.Elu(node[0], alpha=alpha), gamma)


@float_rule("HardSwish")
def hard_swish(b: Builder, node: Node) -> Value:
    return b.Mul(node[0], b.HardSigmoid(node[0], alpha=1 / 6, beta=0.5))


@float_rule("Softsign")
def softsign(b: Builder, node: Node) -> Value:
    return b.Div(node[0], b.Add(b.Abs(node[0]), 1))


@float_rule("Mean", "Sum")
def chain_of_additions(b: Builder, node: Node) -> Value:
    total: Value = reduce(b.Add, node.operands)
    return b.Div(total, len(node.operands)) if node.op == "Mean" else total


@float_rule("ReduceL1", "ReduceL2", "ReduceSumSquare")
def norm_by_sum(b: Builder, node: Node) -> Value:
    x = widened(b, node[0])
    terms = b.Abs(x) if node.op == "ReduceL1" else b.Mul(x, x)
    total = b.ReduceSum(terms, node.optional(1), **node.attrs)
    total = b.Sqrt(total) if node.op == "ReduceL2" else total
    return b.refine(b.cast(total, node.output.dtype), node.output.dims)


def surplus_padding(node: Node) -> list[int]:
    """By how much each of `pads` exceeds that at the other end of its axis."""
    pads = list(node.attrs.get("pads", ()))
    opposite = pads[len(pads) // 2 :] + pads[: len(pads) // 2]
    return [max(mine - other, 0) for mine, other in zip(pads, opposite, strict=True)]


@rule("Relu")
def integer_relu(b: Builder, node: Node) -> Outcome:
    return None if node[0].is_float else b.Max(node[0], 0)


@rule("ArgMax", "ArgMin")
def search_backwards(b: Builder, node: Node) -> Outcome:
    if not node.attrs.get("select_last_index") or node.output.is_constant:
        return None
    x, axis = node[0], node.attrs.get("axis", 0)
    backwards = b.refine(b.slice(x, axis, step=-1), x.dims)
    found = b.op(node.op, backwards, **node.attrs | {"select_last_index": 0})
    return b.Sub(b.size(x.dims[axis] - 1), found)


@float_rule("ConvTranspose")
def crop_surplus_padding(b: Builder, node: Node) -> Outcome:
    surplus = surplus_padding(node)
    if not any(surplus):
        return None
    pads = [pad - more for pad, more in zip(node.attrs["pads"], surplus, strict=True)]
    y, count = b.ConvTranspose(*node.inputs, **node.attrs | {"pads": pads}), len(pads) // 2
    for axis in range(count):
        y = b.slice(y, 2 + axis, surplus[axis], -surplus[count + axis] or None)
    return b.refine(y, node.output.dims)


def by_comparisons(b: Builder, node: Node) -> Value:
    """A Clip, Max, Min or Sign, from Less and Greater."""
    x, *others = node.operands
    if node.op == "Sign":
        return b.Sub(b.cast(b.Greater(x, 0), x.dtype), b.cast(b.Less(x, 0), x.dtype))
    if node.op == "Clip":
        bounds = [("Less", node.optional(1)), ("Greater", node.optional(2))]
    else:
        bounds = [("Less" if node.op == "Max" else "Greater", other) for other in others]
    for comparison, bound in bounds:
        x = b.Where(b.op(comparison, x, bound), bound, x) if bound else x
    return b.refine(x, node.output.dims)


@rule("Clip", "Max", "Min")
def compare_integers(b: Builder, node: Node) -> Outcome:
    return None if node[0].is_float or node.output.is_constant else by_comparisons(b, node)


@float_rule("HardSigmoid")
def hard_sigmoid(b: Builder, node: Node) -> Value:
    line = b.Add(b.Mul(node[0], node.attrs.get("alpha", 0.2)), node.attrs.get("beta", 0.5))
    return b.Clip(line, 0, 1)


@float_rule("SpaceToDepth")
def transpose_blocks(b: Builder, node: Node) -> Outcome:
    if not node[0].is_static:
        return None
    (batch, channels, height, width), size = node[0].shape, node.attrs["blocksize"]
    blocks = b.reshape(node[0], [batch, channels, height // size, size, width // size, size])
    return b.reshape(b.transpose(blocks, [0, 3, 5, 1, 2, 4]), node.output.dims)
