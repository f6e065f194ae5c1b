"""Reads a run of elementwise nodes as one map, `clip(scale * x + offset, low, high)`.

Quantized arithmetic has many forms: a zero point is added before or after a cast, a scale is a
division, a fixed-point product or a shift. All of them come down to this form once the rounding
inside them is put off to the end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from irsource.arrays import Array
from onnxgen.ir.dtypes import I8, U8, type_range
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.quantization import (
    DEQUANTIZE,
    FRACTION_BITS,
    QUANTIZE,
    RESCALE,
    ROUND_AWAY,
)

MOST_PARAMETERS = 1 << 16

Range = tuple[float, float]


def _number(value: float) -> Callable[[], Array]:
    return lambda: np.array(value, np.float64)


@dataclass(frozen=True)
class Affine:
    """The map `clip(scale * x + offset, low, high)`, with float64 arrays that broadcast to `x`."""

    scale: Array = field(default_factory=_number(1))
    offset: Array = field(default_factory=_number(0))
    low: Array = field(default_factory=_number(-np.inf))
    high: Array = field(default_factory=_number(np.inf))

    @classmethod
    def of(cls, **parts: Array | float) -> Affine:
        return cls(**{name: _compact(np.asarray(a, np.float64)) for name, a in parts.items()})

    @property
    def parts(self) -> dict[str, Array]:
        return {"scale": self.scale, "offset": self.offset, "low": self.low, "high": self.high}

    @property
    def is_per_tensor(self) -> bool:
        return all(part.size == 1 for part in self.parts.values())

    def __call__(self, x: Array | float) -> Array:
        with np.errstate(invalid="ignore"):
            scaled = np.where(self.scale == 0, 0, self.scale * x)
        return np.asarray(np.minimum(np.maximum(scaled + self.offset, self.low), self.high))

    def after(self, inner: Affine) -> Affine:
        """The map `self(inner(x))`."""
        ends = self(inner.low), self(inner.high)
        return Affine.of(
            scale=self.scale * inner.scale,
            offset=self.scale * inner.offset + self.offset,
            low=np.minimum(*ends),
            high=np.maximum(*ends),
        )

    def unclipped(self) -> Affine:
        return Affine(self.scale, self.offset)

    def image(self, span: Range) -> Range:
        ends = np.stack(np.broadcast_arrays(self(span[0]), self(span[1])))
        return float(ends.min()), float(ends.max())


def _compact(array: Array) -> Array:
    """`array` without the axes along which it does not change."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array.reshape(()) if array.size == 1 else array


@dataclass(frozen=True)
class AffineNode:
    """One node as a map: `result` is `map(x)`.

    It is then rounded if `rounds`, or cast from a float to an integer if `truncates`.
    """

    result: Value
    x: Value
    map: Affine
    rounds: bool = False
    truncates: bool = False


def constant_operand(value: Value | None) -> Array | None:
    """The numbers in a constant of moderate size, as float64; None if it is empty or has NaN."""
    array = small_contents(value, MOST_PARAMETERS)
    if array is None or not array.size or array.dtype.kind not in "iuf":
        return None
    return None if np.isnan(array).any() else array.astype(np.float64)


def affine_node(value: Value) -> AffineNode | None:
    """The node that makes `value`, as an affine map of its one operand that is not constant."""
    node = value.node
    if node is None or node.op not in _READERS or value.is_constant:
        return None
    if byte := unflipped(node):
        return AffineNode(value, byte, Affine.of(offset=128 if value.dtype == U8 else -128))
    varying = [operand for operand in node.operands if not operand.is_constant]
    if len(varying) != 1 or varying[0].dims != value.dims or varying[0].dtype.kind not in "iuf":
        return None
    x = varying[0]
    arrays = [None if operand is x else constant_operand(operand) for operand in node.inputs]
    if sum(array is not None for array in arrays) != len(node.operands) - 1:
        return None
    if node[0] is not x and node.op not in ("Add", "Sub", "Mul", "Max", "Min"):
        return None
    with np.errstate(all="ignore"):
        found = _READERS[node.op](node, *(array for array in arrays if array is not None))
    if found is None or not (np.isfinite(found.scale).all() and np.isfinite(found.offset).all()):
        return None
    rounds = node.op in ("Round", ROUND_AWAY, QUANTIZE, RESCALE)
    return AffineNode(
        value, x, found, rounds, node.op == "Cast" and x.is_float and not value.is_float
    )


def unflipped(node: Node) -> Value | None:
    """`x` if the node flips its top bit to give the other type of byte, which adds or takes 128."""
    inner = node[0].node
    if inner is None or {node.op, inner.op} != {"BitwiseXor", "Cast"}:
        return None
    xor = node if node.op == "BitwiseXor" else inner
    if xor.output.dtype != U8 or {inner[0].dtype, node.output.dtype} != {I8, U8}:
        return None
    mask = constant_operand(xor[1])
    return inner[0] if mask is not None and mask.ndim == 0 and mask == 128 else None


def _clip(node: Node, *bounds: Array) -> Affine | None:
    names = [name for index, name in enumerate(("low", "high"), 1) if node.optional(index)]
    return Affine.of(**dict(zip(names, bounds, strict=True)))


def _top_bit(node: Node, mask: Array) -> Affine | None:
    """Read a flip of a uint8's top bit as adding 128. A wrap is caught as any overflow is."""
    return Affine.of(offset=128) if node.output.dtype == U8 and (mask == 128).all() else None


def _subtract(node: Node, constant: Array) -> Affine:
    if node[0].is_constant:
        return Affine.of(scale=-1, offset=constant)
    return Affine.of(offset=-constant)


def _quantize(node: Node, scale: Array, zero: Array) -> Affine:
    low, high = type_range(node.output.dtype)
    return Affine.of(scale=1 / scale, offset=zero, low=low, high=high)


def _rescale(node: Node, multiplier: Array, shift: Array) -> Affine:
    ratio = multiplier * 2 ** (shift - FRACTION_BITS)
    # A floor is a rounding to nearest of what lies half a unit lower: (x - 255.5) / 512 for >> 9.
    return Affine.of(
        scale=ratio, offset=(ratio - 1) / 2 if node.attrs["rounding"] == "floor" else 0
    )


_READERS: dict[str, Callable[..., Affine | None]] = {
    "Add": lambda node, constant: Affine.of(offset=constant),
    "BitwiseXor": _top_bit,
    "Cast": lambda node: Affine() if node.output.dtype.kind in "iuf" else None,
    "Clip": _clip,
    "Div": lambda node, constant: Affine.of(scale=1 / constant) if node[0].is_float else None,
    "Max": lambda node, *bounds: Affine.of(low=bounds[0]) if len(bounds) == 1 else None,
    "Min": lambda node, *bounds: Affine.of(high=bounds[0]) if len(bounds) == 1 else None,
    "Mul": lambda node, constant: Affine.of(scale=constant),
    "Neg": lambda node: Affine.of(scale=-1),
    "Relu": lambda node: Affine.of(low=0),
    "Round": lambda node: Affine(),
    "Sub": _subtract,
    DEQUANTIZE: lambda node, scale, zero: Affine.of(scale=scale, offset=-scale * zero),
    QUANTIZE: _quantize,
    RESCALE: _rescale,
    ROUND_AWAY: lambda node: Affine(),
}
