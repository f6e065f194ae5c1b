"""Resizing with ONNX's Resize, and sampling at given positions where Resize would not be exact.

Positions are a vector in units of input elements: 0 is the center of the first. Positions beyond
either end read the element at that end. Compute them in fp32 under `b.exact_types()`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import along


def whole_factors(x: Value, shape: Sequence[Dim]) -> list[int] | None:
    """The scale of each axis, if all of them are whole numbers."""
    pairs = zip(shape, x.dims, strict=True)
    factors = [1 if new == old else d.exact_quotient(new, old) for new, old in pairs]
    whole = [factor for factor in factors if isinstance(factor, int)]
    return whole if len(whole) == x.rank else None


def resize(
    b: Builder, x: Value, shape: Sequence[Dim], mode: Literal["nearest", "linear"], coordinates: str
) -> Value:
    """Resize `x` to `shape`. `nearest` rounds positions down.

    `linear` may change the last two axes, or the last three of five.
    """
    if tuple(shape) == x.dims and not (b.for_dynamic_shapes and x.rank == 4):
        return x
    # ONNX Runtime interpolates only the spatial axes of an image or a volume.
    if x.rank == 3 and tuple(shape[:2]) == x.dims[:2]:
        image = resize(b, b.unsqueeze(x, [2]), [*shape[:2], 1, shape[2]], mode, coordinates)
        return b.squeeze(image, [2])
    if mode == "linear" and x.rank != 4 and tuple(shape[:-2]) == x.dims[:-2]:
        leading = [1, d.product(x.dims[:-2])]
        image = b.reshape(x, [*leading, *(1, *x.dims)[-2:]])
        return b.reshape(resize(b, image, [*leading, *(1, *shape)[-2:]], mode, coordinates), shape)
    factors = whole_factors(x, shape)
    y = b.Resize(
        x,
        None,
        np.array(factors, F32) if factors else None,
        None if factors else list(shape),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor" if mode == "nearest" else None,
    )
    return b.refine(y, shape)


def take_clamped(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    """Gather along `axis`, with `indices` clamped to it. They are whole numbers of any type."""
    axis = x.axis(axis)
    inside = b.Min(b.Max(b.cast(indices, I64), 0), x.dims[axis] - 1)
    return b.Gather(x, inside, axis=axis)


def sample_linear(b: Builder, x: Value, axis: int, positions: Value) -> Value:
    """Linear interpolation of a float tensor."""
    with b.exact_types():
        below = b.Floor(positions)
        fraction = b.Sub(positions, below)
        weights = [b.Sub(1, fraction), fraction]
        first = b.cast(below, I64)
    return _weighted_taps(b, x, axis, first, weights)


def sample_cubic(
    b: Builder, x: Value, axis: int, positions: Value, alpha: float, exclude_outside: bool
) -> Value:
    """Keys' cubic convolution. `exclude_outside` drops taps beyond the ends and renormalises."""
    with b.exact_types():
        below = b.Floor(positions)
        first = b.Sub(b.cast(below, I64), 1)
        weights = _cubic_weights(b, b.Sub(positions, below), alpha)
        if exclude_outside:
            size = x.dims[x.axis(axis)]
            for tap, weight in enumerate(weights):
                inside = b.And(b.GreaterOrEqual(first, -tap), b.Less(first, size - tap))
                weights[tap] = b.Where(inside, weight, 0)
            total = reduce(b.Add, weights)
            weights = [b.Div(weight, total) for weight in weights]
    return _weighted_taps(b, x, axis, first, weights)


def _cubic_weights(b: Builder, t: Value, alpha: float) -> list[Value]:
    square = b.Mul(t, t)
    cube = b.Mul(square, t)
    return [
        b.Mul(b.Add(b.Sub(cube, b.Mul(square, 2)), t), alpha),
        b.Add(b.Sub(b.Mul(cube, alpha + 2), b.Mul(square, alpha + 3)), 1),
        b.Sub(b.Sub(b.Mul(square, 2 * alpha + 3), b.Mul(cube, alpha + 2)), b.Mul(t, alpha)),
        b.Sub(b.Mul(square, alpha), b.Mul(cube, alpha)),
    ]


def _weighted_taps(
    b: Builder, x: Value, axis: int, first: Value, weights: Sequence[Value]
) -> Value:
    terms = [
        b.Mul(
            take_clamped(b, x, axis, b.Add(first, tap) if tap else first),
            along(b, b.cast(weight, x.dtype), x, axis),
        )
        for tap, weight in enumerate(weights)
    ]
    return reduce(b.Add, terms)
