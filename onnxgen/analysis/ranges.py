"""Bounds on the elements of a value, and runs of affine nodes in which no integer overflows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from irsource.arrays import DType
from onnxgen.analysis.affine import Affine, AffineNode, Range, affine_node, constant_operand
from onnxgen.ir.dims import product
from onnxgen.ir.dtypes import BOOL, F64, I8, I32, U8, type_range
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import pad_fill, pad_mode
from onnxgen.semantics.evaluation import compute
from onnxgen.semantics.operators import VIEWS
from onnxgen.semantics.quantization import (
    RESCALE,
)

MOST_STEPS = 32
# How many sums, products, clamps and copies `value_range` looks through.
DEEPEST = 6

_ANY_FLOAT = -np.inf, np.inf
_COPIES = VIEWS | {"Concat", "Expand", "Gather", "MaxPool", "Pad", "Slice"}
_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


@dataclass(frozen=True)
class Traced:
    """A value as `map(leaf)`, where `span` bounds the leaf.

    `is_shared` says that a value on the way, or the leaf, has other users. `is_whole` says
    that the traced value holds whole numbers, whatever its type.
    """

    leaf: Value
    map: Affine
    span: Range
    is_shared: bool = False
    is_whole: bool = False

    @property
    def clips(self) -> bool:
        """Whether the map's limits can have an effect."""
        return any((self.map(end) != self.map.unclipped()(end)).any() for end in self.span)


def is_shared(value: Value) -> bool:
    return sum(user.op != "Shape" for user in value.users) > 1


def trace(
    value: Value, outer: Affine | None = None, *, unshared: bool = False, depth: int = DEEPEST
) -> Traced:
    """Follow `value` back as far as the form holds, but not past the last bytes.

    Without `outer` the map is exact. With it, the map is that of `outer(value)`, and skips each
    rounding that moves this by 0.5 at most. `unshared` stops at a value with other users.
    """
    steps: list[AffineNode] = []
    gain = None if outer is None else outer.scale
    while len(steps) < MOST_STEPS and (step := affine_node(value)):
        if step.rounds and (gain is None or np.abs(gain).max() > 1 + 1e-6):
            break
        steps.append(step)
        value, gain = step.x, None if gain is None else gain * step.map.scale
        is_converted = value.node is not None and value.node.op in ("BitwiseXor", "Cast")
        if (value.dtype == U8 and not is_converted) or (unshared and is_shared(value)):
            break
    if at_bytes := [count for count, step in enumerate(steps, 1) if step.x.dtype in (I8, U8)]:
        del steps[at_bytes[-1] :]
        value = steps[-1].x
    found = _without_overflow(value, steps[::-1], depth)
    mapped = found.map if outer is None else outer.after(found.map)
    return replace(found, map=mapped)


def _without_overflow(leaf: Value, steps: list[AffineNode], depth: int) -> Traced:
    """Compose `steps` from the leaf up. One that may wrap or truncate becomes the leaf."""
    found = Traced(leaf, Affine(), _ANY_FLOAT if leaf.is_float else _leaf_range(leaf, depth))
    is_whole = not leaf.is_float
    for step in steps:
        mapped, limits = step.map.after(found.map), type_range(step.result.dtype)
        low, high = mapped.image(found.span)
        if low < limits[0] or high > limits[1] or (step.truncates and not is_whole):
            found, is_whole = Traced(step.result, Affine(), limits), True
            continue
        found = Traced(found.leaf, mapped, found.span, found.is_shared or is_shared(step.x))
        keeps_whole = all((part == np.rint(part)).all() for part in step.map.parts.values())
        is_whole = step.rounds or not step.result.is_float or (is_whole and keeps_whole)
    return replace(found, is_whole=is_whole)


def value_range(value: Value, depth: int = DEEPEST) -> Range:
    """Bounds on every element of `value` but NaN. Sizes and indices are assumed to fit int32.

    Float arithmetic is not followed, since its rounding can carry a result past any exact bound.
    """
    if value.is_float or value.items is not None:
        return _leaf_range(value, depth)
    found = trace(value, Affine(), depth=depth)
    low, high = found.map.image(found.span)
    return float(np.floor(low)), float(np.ceil(high))


def fits_type(value: Value, dtype: DType) -> bool:
    """Whether every element of `value` provably lies within the range of `dtype`."""
    (low, high), (least, most) = value_range(value), type_range(dtype)
    return least <= low and high <= most


def _leaf_range(value: Value, depth: int) -> Range:
    limits, node = type_range(value.dtype), value.node
    if (array := constant_operand(value)) is not None:
        ends = [array.min(), array.max()]
    elif value.items is not None:
        ends = list(type_range(I32))
    else:
        ends = _extremes(node, depth - 1) if node and depth and value is node.output else []
    # Beyond the limits of its type, an integer wraps around.
    is_within = ends and all(limits[0] <= end <= limits[1] for end in ends)
    return (float(min(ends)), float(max(ends))) if is_within else limits


def _extremes(node: Node, depth: int) -> list[float]:
    """Numbers whose least and greatest bound the node's first result; none if it is unbounded."""
    if node.op in _COPIES:
        data = node.operands if node.op == "Concat" else [node[0]]
        ends = [end for x in data for end in value_range(x, depth)]
        fill = pad_fill(node) if node.op == "Pad" and pad_mode(node) == "constant" else ends[0]
        return [] if fill is None else [*ends, np.asarray(fill).item()]
    if node.op in ("Clip", "Max", "Min", "Relu"):
        return _clamped(node, depth)
    if node.op == "HardSigmoid" or (node.op == "Cast" and node[0].dtype == BOOL):
        return [0, 1]
    if node.output.is_float:
        return []
    if node.op in ("ArgMax", "ArgMin", "NonZero"):
        return [0, type_range(I32)[1]]
    if node.op in ("ConvInteger", "MatMulInteger"):
        terms = product(node[1].dims[1:]) if node.op == "ConvInteger" else node[0].dims[-1]
        return [-terms * 255**2, terms * 255**2] if isinstance(terms, int) else []
    if node.op == RESCALE and (step := affine_node(node.output)):
        low, high = step.map.image(value_range(step.x, depth))
        return [np.floor(low), np.ceil(high)]
    if node.op == "BitwiseAnd" and (mask := constant_operand(node[1])) is not None:
        return [0, mask.max()] if mask.min() >= 0 else []
    if node.op in _ARITHMETIC:
        first, second = (value_range(operand, depth) for operand in node.operands)
        return list(_ARITHMETIC[node.op].outer(first, second).flat)
    return []


def _clamped(node: Node, depth: int) -> list[float]:
    """The bounds of a clamp's result. It is monotonic, so they follow from its operands' bounds."""
    ranges = [np.array(value_range(x, depth)) if x else None for x in node.inputs]
    if node.op == "Relu":
        return list(compute("Max", [*ranges, np.zeros(2)], {}, F64))
    return list(compute(node.op, ranges, {}, F64))
