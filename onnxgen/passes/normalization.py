"""Fuses layer norm and RMS norm, and folds the scale and bias that follow into them."""

from __future__ import annotations

from dataclasses import dataclass

from onnxgen.analysis.algebra import (
    Product,
    affine_of,
    affine_step,
    is_close,
    is_filled_with,
    product_of,
    reduction_of,
    uncast,
    working_type,
)
from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least, product
from onnxgen.ir.dtypes import F16, F64
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.norms import axes_last, layer_norm
from onnxgen.rewriting.rules import Declined, rule
from onnxgen.semantics.operators import TRAILING_AXES_NORMS


@dataclass(frozen=True)
class Mean:
    """`scale` times the mean of `operand` over `axes`."""

    operand: Value
    axes: tuple[int, ...]
    scale: float = 1.0


def _mean_of(value: Value) -> Mean | None:
    found = reduction_of(value, "ReduceMean", "ReduceSum")
    if found is None:
        return None
    count = product(found.operand.dims[axis] for axis in found.axes)
    if found.op == "ReduceMean":
        return Mean(found.operand, found.axes, found.scale)
    if not isinstance(count, int):
        return None
    scale = found.scale * count
    return Mean(
        found.operand, found.axes, 1 if value.node and is_close(scale, 1, value.node) else scale
    )


def _squared(value: Value) -> Value | None:
    node = uncast(value).made_by("Mul")
    return uncast(node[0]) if node and uncast(node[0]) is uncast(node[1]) else None


def _centering_of(value: Value) -> Mean | None:
    """The mean, if `value` is x - mean(x)."""
    node = value.made_by("Sub")
    mean = _mean_of(node[1]) if node else None
    return mean if node and mean and mean == Mean(uncast(node[0]), mean.axes) else None


def _variance_of(value: Value) -> Mean | None:
    """x, its axes and the scale, if `value` is scale * variance(x)."""
    squares = _mean_of(value)
    if squares and (deviation := _squared(squares.operand)):
        center = _centering_of(deviation)
        same_axes = center and center.axes == squares.axes
        return Mean(center.operand, center.axes, squares.scale) if center and same_axes else None
    # E[x^2] - E[x]^2, perhaps clamped at 0.
    clamp = value.made_by("Relu", "Max")
    if clamp and all(is_filled_with(bound, 0) for bound in clamp.operands[1:]):
        value = clamp[0]
    node = uncast(value).made_by("Sub")
    squares, root = (_mean_of(node[0]), _squared(node[1])) if node else (None, None)
    mean = _mean_of(root) if root else None
    if not squares or not mean or (squares.scale, mean.scale, squares.axes) != (1, 1, mean.axes):
        return None
    return mean if _squared(squares.operand) is mean.operand else None


def _times_rest(b: Builder, node: Node, result: Value, rest: Product) -> Value | None:
    result = b.cast(result, node.output.dtype)
    for factor, power in rest.powers.items():
        if power not in (1, -1):
            return None
        result = b.op("Mul" if power == 1 else "Div", result, b.cast(factor, result.dtype))
    result = result if rest.coefficient == 1 else b.Mul(result, rest.coefficient)
    return b.reshape(result, node.output.dims) if result.size == node.output.size else None


def _objection(x: Value, axes: tuple[int, ...], epsilon: float, scale: float) -> Declined | None:
    """Why the fused kernel cannot compute this norm, if it cannot."""
    if epsilon < 0 or scale <= 0:
        return Declined("its epsilon or its variance is negative")
    if not axes or x.size == 0:
        return Declined("it normalises a scalar or an empty tensor")
    if not all(at_least(x.dims[axis], 1) for axis in axes):
        return Declined("it normalises a dynamic axis, and the kernel fails if that is empty")
    if len(axes) > 1 and axes != tuple(range(x.rank - len(axes), x.rank)):
        return Declined("it normalises several axes that are not the last")
    return Declined("the fused kernel would not keep fp64 precision") if x.dtype == F64 else None


def _near_miss(factor: Value, power: float) -> Declined | None:
    """Why a divisor that holds a variance does not make a layer norm."""
    inner = affine_of(factor).value
    if power == -1 and (root := inner.made_by("Sqrt")) and _variance_of(affine_of(root[0]).value):
        return Declined("epsilon is added outside the square root")
    if power == -0.5 and (total := inner.made_by("Add")) and any(map(_variance_of, total.operands)):
        return Declined("epsilon is not a scalar constant")
    return None


@rule("Mul", "Div", fusion="layer_norm")
def fuse_layer_norm(b: Builder, node: Node) -> Value | Declined | None:
    """Fuse (x - mean) * (variance + epsilon) ** -0.5, whatever else it is multiplied by."""
    found = product_of(node.output)
    centers = {f: c for f, power in found.powers.items() if power == 1 and (c := _centering_of(f))}
    for factor, power in found.powers.items() if centers else ():
        spread = affine_of(factor)
        variance = _variance_of(spread.value) if power == -0.5 else None
        if variance is None:
            if declined := _near_miss(factor, power):
                return declined
            continue
        x, axes, scale = variance.operand, variance.axes, variance.scale * spread.scale
        centered = next((f for f, center in centers.items() if center == Mean(x, axes)), None)
        if centered is None:
            return Declined("the mean and the variance are not of the same tensor and axes")
        x = b.cast(x, working_type(x, node.output))
        if declined := _objection(x, axes, spread.offset, scale):
            return declined
        scale = 1 if is_close(scale, 1, node) else scale
        del found.powers[factor], found.powers[centered]
        found.coefficient *= scale**-0.5
        return _times_rest(
            b, node, layer_norm(b, x, axes, None, None, spread.offset / scale), found
        )
    return None


@rule("Mul", "Div", fusion="rms_norm")
def fuse_rms_norm(b: Builder, node: Node) -> Value | Declined | None:
    """Fuse x * (mean(x * x) + epsilon) ** -0.5, whatever else it is multiplied by."""
    for factor, power in product_of(node.output).powers.items():
        spread = affine_of(factor)
        squares = _mean_of(spread.value) if power == -0.5 else None
        x = _squared(squares.operand) if squares else None
        if squares is None or x is None:
            continue
        found, scale = product_of(node.output, leaves=[x]), squares.scale * spread.scale
        if found.powers.pop(x, 0) != 1 or found.powers.pop(factor, 0) != power:
            continue
        x = b.cast(x, working_type(x, node.output))
        if declined := _objection(x, squares.axes, spread.offset, scale):
            return declined
        scale = 1 if is_close(scale, 1, node) else scale
        found.coefficient *= scale**-0.5
        return _times_rest(b, node, _rms_norm(b, x, squares.axes, spread.offset / scale), found)
    return None


@rule("Slice", fusion="rms_norm")
def fuse_mirrored_layer_norm(b: Builder, node: Node) -> Value | None:
    """The first half of LayerNormalization(Concat(x, -x)) is an RMS norm, as the mean is 0.

    Models for the Neural Engine use this form, which does not overflow there.
    """
    half, norm = plain_slice_of(node.output), node[0].made_by("LayerNormalization")
    if half is None or norm is None or len(norm.outputs) > 1 or not node[0].has_one_user:
        return None
    concat, last = norm[0].made_by("Concat"), node[0].rank - 1
    if concat is None or len(concat.inputs) != 2 or node[0].dtype == F64:
        return None
    axes = {half.axis, node[0].axis(norm.attrs.get("axis", -1)), node[0].axis(concat.attrs["axis"])}
    x, negated = concat[0], affine_step(concat[1].node) if concat[1].node else None
    if negated is None or (negated.value, negated.scale, negated.offset) != (x, -1, 0):
        return None
    if axes != {last} or (half.start, half.stop) != (0, x.dims[-1]):
        return None
    gamma, *beta = (
        b.slice(b.expand(v, norm[0].dims[-1:]), 0, 0, half.stop) for v in norm.operands[1:]
    )
    y = b.Mul(_rms_norm(b, x, (last,), norm.attrs.get("epsilon", 1e-5)), gamma)
    return b.Add(y, beta[0]) if beta else y


def _rms_norm(b: Builder, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    order, undo = axes_last(x, axes)
    moved = b.transpose(x, order)
    ones = b.full(moved.dims[-len(axes) :], 1, x.dtype)
    attrs = {"axis": -len(axes), "epsilon": float(epsilon)}
    (result,) = b.append("RMSNormalization", [moved, ones], [(x.dtype, moved.dims)], attrs)
    return b.transpose(result, undo)


@rule("Add")
def center_before_scaling(b: Builder, node: Node) -> Value | None:
    """Turn TensorFlow's x * s + (beta - mean * s) into (x - mean) * s + beta."""
    for side in 0, 1:
        scaled, shift = node[side].made_by("Mul"), node[1 - side].made_by("Sub")
        correction = shift[1].made_by("Mul") if shift else None
        if not (scaled and shift and correction):
            continue
        for x, scale in scaled.operands, scaled.operands[::-1]:
            others = [operand for operand in correction.operands if operand is not scale]
            mean = _mean_of(others[0]) if len(others) == 1 else None
            if mean and mean == Mean(uncast(x), mean.axes):
                return b.Add(b.Mul(b.Sub(x, others[0]), scale), shift[0])
    return None


@rule("Mul", "Add")
def absorb_into_norm(b: Builder, node: Node) -> Value | None:
    """Fold a scale or a bias into the parameters of the norm before it."""
    for side in 0, 1:
        norm, other = node[side].made_by(*TRAILING_AXES_NORMS), node[1 - side]
        if norm is None or not node[side].has_one_user or node[side].dims != node.output.dims:
            continue
        x, gamma, beta = norm[0], norm[1], norm.optional(2)
        sizes = x.dims[x.axis(norm.attrs.get("axis", -1)) :]
        if other.size == x.size != product(sizes) or any(n != 1 for n in other.dims[: -len(sizes)]):
            continue
        if other is node[side] or len(norm.outputs) > 1:
            continue
        is_plain = beta is None and (node.op == "Add" or is_filled_with(gamma, 1))
        # Combining parameters in fp16 would round them again.
        if not is_plain and (x.dtype == F16 or not other.is_constant):
            continue
        if node.op == "Add" and norm.op == "RMSNormalization":
            continue
        vector = b.expand(b.reshape(other, other.dims[-len(sizes) :]), sizes)
        if node.op == "Mul":
            gamma, beta = b.Mul(gamma, vector), beta and b.Mul(beta, vector)
        else:
            beta = b.Add(beta, vector) if beta else vector
        with b.at(norm.site):
            inputs = [x, gamma, beta] if beta else [x, gamma]
            return b.append(norm.op, inputs, [(x.dtype, x.dims)], dict(norm.attrs))[0]
    return None


RULES = [center_before_scaling, fuse_layer_norm, absorb_into_norm]
RMS_RULES = [fuse_rms_norm, fuse_mirrored_layer_norm]
