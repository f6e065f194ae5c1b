"""Normal forms of float expressions: products, affine maps, polynomials and reductions.

A fusion matches the normal form, so one rule covers `x * 0.5 * y`, `(y / 2) * x` and the rest.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from irsource.arrays import Array, DType
from onnxgen.ir.dtypes import F16
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import reduced_axes
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import RESHAPES

DEEPEST = 6
# Vectors up to this length are read to see whether they are all zeros or all ones.
LONGEST_VECTOR = 1 << 16


def _is_shallow(value: Value, depth: int = DEEPEST) -> bool:
    operands = value.node.operands if value.node else []
    return all(depth and _is_shallow(operand, depth - 1) for operand in operands)


def _cheap_contents(value: Value | None, most: int) -> Array | None:
    """The elements of a shallow constant. Evaluating a long chain at each node is quadratic."""
    if value is None or not value.is_constant:
        return None
    return small_contents(value, most) if value.weight or _is_shallow(value) else None


def scalar_of(value: Value | None) -> float | None:
    array = _cheap_contents(value, 1)
    return (
        float(array.item())
        if array is not None and array.size and array.dtype.kind != "O"
        else None
    )


def is_filled_with(value: Value | None, number: float) -> bool:
    if value is not None and (node := value.made_by("ConstantOfShape")):
        return bool(np.all(node.attrs.get("value", 0) == number))
    array = _cheap_contents(value, LONGEST_VECTOR)
    if array is None or (array.size and array.item(0) != number):
        return False
    return bool(np.all(array == number))


def is_close(found: float, meant: float, node: Node) -> bool:
    """Whether a constant that `node` uses may be taken for `meant`.

    TVM prints six digits, and a product of two such constants is off by up to 1e-5. In fp16, two
    roundings of the arithmetic are allowed, but only if the node still computes in fp16.
    """
    return math.isclose(found, meant, rel_tol=2**-10 if node.output.dtype == F16 else 1e-5)


def uncast(value: Value) -> Value:
    """Look through casts between float types."""
    while (node := value.made_by("Cast")) and value.is_float and node[0].is_float:
        value = node[0]
    return value


def working_type(x: Value, result: Value) -> DType:
    """The type in which a fused kernel should compute `result` from `x`, given casts between."""
    is_narrowed = all(user.op == "Cast" and user.output.dtype == x.dtype for user in result.users)
    return x.dtype if is_narrowed else max(x.dtype, result.dtype)


@dataclass
class Product:
    """`coefficient` times each factor to its power: `2 * x / y` is `2, {x: 1, y: -1}`."""

    coefficient: float = 1.0
    powers: dict[Value, float] = field(default_factory=dict)

    def only(self, power: float = 1) -> Value | None:
        """The factor, if there is just one and it has this power."""
        return next(iter(self.powers)) if list(self.powers.values()) == [power] else None


def product_of(value: Value, leaves: Collection[Value] = ()) -> Product:
    """Factor `value`. The operand of a root is not factored, as sqrt(x * x) is not x."""
    result = Product()

    def visit(value: Value, power: float, depth: int) -> None:
        value = uncast(value)
        scalar = scalar_of(value)
        if scalar is not None and 1e-30 < abs(scalar) < 1e30 and power in (1, -1):
            result.coefficient *= scalar**power
            return
        is_open = depth and power in (1, -1) and value not in leaves and not value.is_constant
        node = value.made_by("Mul", "Div", "Neg", "Reciprocal", "Sqrt", "Pow") if is_open else None
        exponent = _exponent(node) if node else None
        if node is None or not value.is_float or (node.op == "Pow" and exponent is None):
            result.powers[value] = result.powers.get(value, 0) + power
        elif exponent is not None:
            visit(node[0], power * exponent, depth - 1)
        elif node.op == "Neg":
            result.coefficient *= -1
            visit(node[0], power, depth - 1)
        else:
            visit(node[0], power, depth - 1)
            visit(node[1], power if node.op == "Mul" else -power, depth - 1)

    visit(value, 1, DEEPEST)
    return result


def _exponent(node: Node) -> float | None:
    return scalar_of(node[1]) if node.op == "Pow" else {"Sqrt": 0.5, "Reciprocal": -1}.get(node.op)


@dataclass(frozen=True)
class ScaledValue:
    """`scale * value + offset` in plain floats, which every Add and Mul can afford to ask for."""

    value: Value
    scale: float = 1.0
    offset: float = 0.0


def affine_step(node: Node) -> ScaledValue | None:
    """A float node as an affine map of one operand, if the other is a scalar constant."""
    if node.exact_types or not node.output.is_float:
        return None
    if node.op == "Neg" or (node.op == "Cast" and node[0].is_float):
        return ScaledValue(node[0], -1 if node.op == "Neg" else 1)
    if node.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    for side in 0, 1:
        number, value = scalar_of(node[1 - side]), node[side]
        if number is None or not math.isfinite(number):
            continue
        if node.op == "Div":
            return ScaledValue(value, 1 / number) if side == 0 and number else None
        if node.op == "Sub":
            return ScaledValue(value, -1, number) if side else ScaledValue(value, 1, -number)
        return ScaledValue(value, number) if node.op == "Mul" else ScaledValue(value, 1, number)
    return None


def affine_of(value: Value) -> ScaledValue:
    found = ScaledValue(value)
    for _ in range(DEEPEST):
        step = found.value.node and affine_step(found.value.node)
        if not step:
            break
        found = ScaledValue(
            step.value, found.scale * step.scale, found.scale * step.offset + found.offset
        )
    return found


def polynomial_of(value: Value, x: Value, depth: int = DEEPEST + 2) -> Array | None:
    """The coefficients of `value` in `x`, lowest first, if it depends on nothing else."""
    value = uncast(value)
    if value is x:
        return np.array([0.0, 1.0])
    if (scalar := scalar_of(value)) is not None:
        return np.array([scalar])
    node = value.made_by("Add", "Sub", "Mul", "Div", "Pow")
    if node is None or not depth:
        return None
    left = polynomial_of(node[0], x, depth - 1)
    right = None if left is None else polynomial_of(node[1], x, depth - 1)
    if left is None or right is None:
        return None
    algebra = np.polynomial.polynomial
    if node.op == "Div":
        return left / right[0] if len(right) == 1 and right[0] else None
    if node.op == "Pow":
        return algebra.polypow(left, int(right[0])) if right.tolist() in ([2], [3]) else None
    if node.op == "Mul":
        return algebra.polymul(left, right)
    return algebra.polyadd(left, right if node.op == "Add" else -right)


@dataclass(frozen=True)
class Reduction:
    """`scale` times the reduction of `operand` over `axes`."""

    op: str
    operand: Value
    axes: tuple[int, ...]
    scale: float


def reduction_of(value: Value, *ops: str) -> Reduction | None:
    """`value` as a scaled reduction in its keepdims shape, such as [N, 1] for an operand [N, C]."""
    inner, scale = value, 1.0
    while True:
        scaled = affine_of(inner)
        inner, scale = scaled.value, scale * scaled.scale
        if scaled.offset:
            return None
        if not (reshape := inner.made_by(*RESHAPES)):
            break
        inner = reshape[0]
    node = inner.made_by(*ops)
    axes = reduced_axes(node) if node else None
    if node is None or axes is None:
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(node[0].dims))
    if (1,) * (len(kept) - value.rank) + value.dims != kept:
        return None
    return Reduction(node.op, uncast(node[0]), axes, scale)
