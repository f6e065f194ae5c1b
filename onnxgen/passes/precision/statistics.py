"""Statistics of a value over calibration samples. Each takes one sample at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from irsource.arrays import Array
from onnxgen.ir.graph import Value


class Statistic(Protocol):
    def add(self, array: Array) -> None:
        """Take in the value for one sample, without keeping the array."""


# Runs the graph in float on each fitting sample, and adds each value to its statistic. The values
# must belong to the main graph: those inside a loop or a branch cannot be observed.
Observe = Callable[[Sequence[tuple[Value, Statistic]]], None]


class Extremes:
    """The lowest and the highest element. The range always includes zero, and ignores NaNs."""

    def __init__(self) -> None:
        self.lowest = self.highest = 0.0

    def add(self, array: Array) -> None:
        self.lowest = float(np.fmin.reduce(array, axis=None, initial=self.lowest))
        self.highest = float(np.fmax.reduce(array, axis=None, initial=self.highest))


class Moments:
    """The mean and the standard deviation of each channel, over all the axes but `axes`."""

    def __init__(self, *axes: int) -> None:
        self._axes = axes
        self._count = 0
        self._sums = self._squares = np.zeros(())

    def add(self, array: Array) -> None:
        last = range(-len(self._axes), 0)
        moved = np.moveaxis(array, self._axes, last)
        rows = moved.reshape(-1, np.prod(moved.shape[last.start :]))
        self._count += len(rows)
        self._sums = self._sums + rows.sum(0, np.float64)
        self._squares = self._squares + np.einsum("ij,ij->j", rows, rows, dtype=np.float64)

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums / max(self._count, 1))

    @property
    def deviation(self) -> Array:
        variance = self._squares / max(self._count, 1) - self.mean**2
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    @property
    def is_usable(self) -> bool:
        """Whether some rows were seen, and all of them were finite."""
        return self._count > 0 and bool(np.isfinite(self._squares).all())
