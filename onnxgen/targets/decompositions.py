"""Exact decompositions of operators that a provider lacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce, wraps

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Outcome, Rule, RuleFunction, rule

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
