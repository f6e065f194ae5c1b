"""Fuses hard sigmoid and hard swish, and drops clamps that change nothing.

Frameworks write the gate as relu6(x + 3) / 6, clip(x / 6 + 0.5, 0, 1) or clip(x, -3, 3) / 6 + 0.5.
All are an affine map of a clamp of an affine map, which is a multiple of HardSigmoid if its lower
end is 0. Constants are carried as they are: 6 * fp16(1 / 6) stays a factor of 0.99976.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxgen.analysis.affine import affine_node
from onnxgen.analysis.algebra import affine_of, is_close, product_of, scalar_of
from onnxgen.analysis.ranges import value_range
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32, is_lossless
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule

CLAMPS = ("Clip", "Max", "Min", "Relu")
# How far from 1 the top of a gate may be: a little more than two roundings to fp16.
MOST_STRETCH = 2e-3


@dataclass(frozen=True)
class Clamp:
    x: Value
    low: float = -math.inf
    high: float = math.inf


def _clamp_of(value: Value) -> Clamp | None:
    """One node that clamps a float tensor between scalar constants."""
    found = affine_node(value) if value.made_by(*CLAMPS) and value.is_float else None
    if found is None or not found.map.is_per_tensor or not found.map.low < found.map.high:
        return None
    return Clamp(found.x, float(found.map.low), float(found.map.high))


@rule(*CLAMPS)
def drop_noop_clamp(b: Builder, node: Node) -> Value | None:
    if (clamp := _clamp_of(node.output)) is None:
        return None
    low, high = value_range(clamp.x)
    return clamp.x if clamp.low <= low and high <= clamp.high else None


@rule(*CLAMPS)
def merge_clamps(b: Builder, node: Node) -> Value | None:
    """Merge min(relu(x), 6) into one Clip, which a convolution's kernel applies for free."""
    outer = _clamp_of(node.output)
    inner = _clamp_of(outer.x) if outer and outer.x.has_one_user else None
    if outer is None or inner is None:
        return None
    low, high = max(outer.low, inner.low), min(outer.high, inner.high)
    # Clip's default bounds are the largest finite numbers, so it would not pass an infinity.
    return b.Clip(inner.x, low, high) if -math.inf < low < high < math.inf else None


def _gate(b: Builder, clamp: Clamp, like: Value) -> Value | None:
    """(clamp - low) / (high - low), as a HardSigmoid of what the clamp's operand is affine in."""
    inner, span = affine_of(clamp.x), clamp.high - clamp.low
    if like.dtype not in (F16, F32) or not math.isfinite(span) or not inner.scale:
        return None
    if inner.value.dims != like.dims or not is_lossless(inner.value.dtype, clamp.x.dtype):
        return None
    alpha, beta = inner.scale / span, (inner.offset - clamp.low) / span
    return b.HardSigmoid(b.cast(inner.value, like.dtype), alpha=alpha, beta=beta)


def _times(b: Builder, x: Value, factor: float, node: Node) -> Value:
    return x if is_close(factor, 1, node) else b.Mul(x, factor)


@rule("Add", "Clip", "Div", "Mul")
def fuse_hard_sigmoid(b: Builder, node: Node) -> Value | None:
    """Fuse a clamp whose range is then mapped onto 0 to 1 into a HardSigmoid."""
    outer = affine_of(node.output)
    clamp = _clamp_of(outer.value)
    if clamp is None or not (outer.value is node.output or outer.value.has_one_user):
        return None
    # A plain clip(x, 0, 1) is no faster as HardSigmoid, and exact as it is.
    if outer.value is node.output and affine_of(clamp.x).scale == 1:
        return None
    bottom, top = (outer.scale * end + outer.offset for end in (clamp.low, clamp.high))
    if not math.isclose(top, 1, rel_tol=MOST_STRETCH) or abs(bottom) > MOST_STRETCH:
        return None
    if (gate := _gate(b, clamp, node.output)) is None:
        return None
    gate = _times(b, gate, top - bottom, node)
    return gate if is_close(1 + bottom, 1, node) else b.Add(gate, bottom)


@rule("Div", "Mul")
def fuse_hard_swish(b: Builder, node: Node) -> Value | None:
    """x * relu6(x + 3) / 6 with its factors in any order, as x * HardSigmoid(x).

    ONNX Runtime fuses that into a convolution as it does HardSwish, which it otherwise expands.
    """
    for factor in product_of(node.output).powers:
        clamp, fused = _clamp_of(factor), factor.made_by("HardSigmoid")
        x = fused[0] if fused else affine_of(clamp.x).value if clamp and not clamp.low else None
        if x is None or (x.dtype, x.dims) != (node.output.dtype, node.output.dims):
            continue
        found = product_of(node.output, leaves=[x, factor])
        top = found.coefficient * (clamp.high if clamp else 1)
        if found.powers != {x: 1, factor: 1} or not math.isclose(top, 1, rel_tol=MOST_STRETCH):
            continue
        products = filter(None, (y.made_by("Mul") for y in (node.output, *node.operands)))
        if fused and any(set(product.inputs) == {x, factor} for product in products):
            return None
        if gate := _gate(b, clamp, node.output) if clamp else factor:
            return _times(b, b.Mul(x, gate), top, node)
    return None


@rule("Mul")
def drop_threshold_under_gate(b: Builder, node: Node) -> Value | None:
    """Drop the x < -3 ? 0 : x that coremltools puts before hard swish, whose gate is 0 there."""
    for kept, gated in node.operands, node.operands[::-1]:
        gate, cut = gated.made_by("HardSigmoid"), _threshold_of(kept)
        if gate is None or cut is None or cut.x.dims != node.output.dims:
            continue
        alpha, beta = gate.attrs.get("alpha", 0.2), gate.attrs.get("beta", 0.5)
        if gate[0] in (kept, cut.x) and alpha > 0 and alpha * cut.low <= -beta * (1 - 1e-5):
            return b.Mul(cut.x, b.HardSigmoid(cut.x, **gate.attrs))
    return None


def _threshold_of(value: Value) -> Clamp | None:
    """x and t, if `value` is x from t up, and below that is 0 or t."""
    if clamp := _clamp_of(value):
        return clamp if clamp.high == math.inf else None
    node = value.made_by("Where")
    test = node[0].made_by("Less", "LessOrEqual") if node else None
    if node is None or test is None or test[0] is not node[2] or scalar_of(node[1]) != 0:
        return None
    threshold = scalar_of(test[1])
    return None if threshold is None else Clamp(node[2], threshold)


RULES = [
    drop_noop_clamp,
    merge_clamps,
    fuse_hard_sigmoid,
    fuse_hard_swish,
    drop_threshold_under_gate,
]
