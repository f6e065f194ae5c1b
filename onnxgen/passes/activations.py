"""Fuses decomposed GELU and softmax."""

from __future__ import annotations

import math

from onnxgen.analysis.algebra import (
    DEEPEST,
    affine_of,
    is_close,
    polynomial_of,
    product_of,
    reduction_of,
    uncast,
    working_type,
)
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F64
from onnxgen.ir.graph import Node, Value
from onnxgen.passes import hard_activations
from onnxgen.rewriting.rules import Declined, rule

_ROOT = math.sqrt(2 / math.pi)
# The argument of each function, as a polynomial in x.
_GATES = {"Erf": [0, math.sqrt(0.5)], "Tanh": [0, _ROOT, 0, 0.044715 * _ROOT]}
# How far constants that were rounded to fp16 can scale the argument.
_INPUT_SCALE_TOLERANCE = 2e-3
# An error of this share in the cubic term moves the result by 5e-6 at most.
_CUBIC_TOLERANCE = 2e-4


def _ancestors(value: Value) -> list[Value]:
    """The values that `value` is computed from by arithmetic, the nearest first."""
    found = [uncast(value)]
    for current in found:
        if len(found) > 4 * DEEPEST:
            break
        if node := current.made_by("Add", "Sub", "Mul", "Div", "Pow"):
            found += [uncast(operand) for operand in node.operands if not operand.is_constant]
    return list(dict.fromkeys(found))


@rule("Mul", "Div", fusion="gelu")
def fuse_gelu(b: Builder, node: Node) -> Value | Declined | None:
    """Fuse 0.5 * x * (1 + erf or tanh of a polynomial in x), with the factors in any order."""
    for factor in product_of(node.output).powers:
        gate = affine_of(factor)
        function = gate.value.made_by(*_GATES)
        if function is None or gate.scale != gate.offset:
            continue
        for x in _ancestors(function[0]):
            product = product_of(node.output, leaves=[x, factor])
            if product.powers == {x: 1, factor: 1} and x.dims == node.output.dims:
                return _gelu(b, node, x, function, 2 * gate.scale * product.coefficient)
    return None


def _input_scale(function: Node, x: Value) -> float | None:
    """The factor k near 1, if `function` has the argument that it has in gelu(k * x)."""
    found, meant = polynomial_of(function[0], x), _GATES[function.op]
    if found is None or len(found) != len(meant) or found[::2].any():
        return None
    k = float(found[1] / meant[1])
    if not math.isclose(k, 1, rel_tol=_INPUT_SCALE_TOLERANCE):
        return None
    if function.op == "Tanh":
        cubic = found[3] / (meant[3] * k**3)
        if not (is_close(cubic, 1, function) or math.isclose(cubic, 1, rel_tol=_CUBIC_TOLERANCE)):
            return None
    return 1 if is_close(k, 1, function) else k


def _gelu(b: Builder, node: Node, x: Value, function: Node, scale: float) -> Value | Declined:
    k = _input_scale(function, x)
    if k is None:
        return Declined(f"the argument of {function.op} does not have GELU's constants")
    x = b.cast(x, working_type(x, node.output))
    if x.dtype == F64:
        return Declined("ONNX Runtime has no fp64 kernel for it")
    # With constants that were rounded to fp16, the source computes gelu(k * x) / k.
    approximate = "tanh" if function.op == "Tanh" else None
    result = b.Gelu(x if k == 1 else b.Mul(x, k), approximate=approximate)
    return b.cast(result if scale == k else b.Mul(result, scale / k), node.output.dtype)


@rule("Mul", "Div")
def fuse_softmax(b: Builder, node: Node) -> Value | None:
    """Fuse exp(x - max(x)) divided by its sum.

    Without the maximum the source may overflow, so that form is left alone.
    """
    product = product_of(node.output)
    by_power = {power: factor for factor, power in product.powers.items()}
    if product.coefficient != 1 or sorted(product.powers.values()) != [-1, 1]:
        return None
    exp, total = by_power[1].made_by("Exp"), reduction_of(by_power[-1], "ReduceSum")
    if exp is None or total is None or total.operand is not exp.output or len(total.axes) != 1:
        return None
    shifted = uncast(exp[0]).made_by("Sub")
    peak = reduction_of(shifted[1], "ReduceMax") if shifted else None
    if not shifted or not peak or (peak.operand, peak.axes) != (uncast(shifted[0]), total.axes):
        return None
    if (peak.scale, total.scale) != (1, 1):
        return None
    result = b.Softmax(b.cast(shifted[0], exp.output.dtype), axis=total.axes[0])
    return b.reshape(b.cast(result, node.output.dtype), node.output.dims)


RULES = [fuse_gelu, fuse_softmax, *hard_activations.RULES]
