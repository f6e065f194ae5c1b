"""Rotations of short blocks of channels, which spread one large value over its whole block."""

from __future__ import annotations

from functools import cache

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I8
from onnxgen.ir.graph import Value

# A rotation at run time costs this many float multiplications for each element.
USUAL_BLOCK = 32
# Other sizes to try for a width that the usual one does not divide, the best first.
_OTHER_BLOCKS = (16, *range(31, 16, -1), *range(33, 49), *range(15, 7, -1))


@cache
def hadamard(size: int) -> Array:
    """Sylvester's matrix of 1 and -1. It is symmetric, and its square is `size` times I."""
    half = hadamard(size // 2) if size > 1 else None
    return np.ones((1, 1), F32) if half is None else np.block([[half, half], [half, -half]])


@cache
def rotation(size: int) -> Array:
    """A matrix R of any size with entries near 1 or -1, for which R @ R.T is `size` times I.

    It is Hadamard's for a power of two, and Hartley's otherwise. The rows have random signs, or a
    mean that all the channels share would be gathered into the first.
    """
    angles = 2 * np.pi / size * np.outer(range(size), range(size))
    matrix = hadamard(size) if size.bit_count() == 1 else np.cos(angles) + np.sin(angles)
    signs = np.random.RandomState(size).choice([-1, 1], (size, 1))  # NumPy keeps this stream fixed.
    return np.asarray(matrix * signs, F32)


def rotation_size(width: int) -> int:
    """The block for a rotation at run time, or 1 if no fit size divides `width`."""
    return next((size for size in (USUAL_BLOCK, *_OTHER_BLOCKS) if width % size == 0), 1)


def rotate(array: Array, size: int) -> Array:
    """`array` with each block of its last axis multiplied by `rotation(size)`."""
    return (array.reshape(-1, size) @ rotation(size)).reshape(array.shape) if size > 1 else array


def rotate_by(b: Builder, x: Value, matrix: Value) -> Value:
    """`x` with each block of its last axis multiplied by a square matrix."""
    size = matrix.shape[0]
    rotated = b.MatMul(b.reshape(x, [x.size // size, size]), matrix)
    if rotated.node:
        rotated.node.stays_float = True  # It is no layer for --quantize to take or to report.
    return b.reshape(rotated, x.dims)


class Rotations:
    """Stores each rotation once in a model, and Hadamard's in a byte for each entry."""

    def __init__(self) -> None:
        self._stored: dict[int, Value] = {}

    def matrix(self, b: Builder, size: int) -> Value:
        if size not in self._stored:
            self._stored[size] = b.constant(rotation(size), I8 if size.bit_count() == 1 else F32)
        return b.cast(self._stored[size], F32)
