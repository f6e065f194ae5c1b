"""Measures how far one array is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from onnxgen.semantics.operators import MASK_LEVEL

_CROPPED_FROM = 1 << 20


@dataclass(frozen=True)
class Difference:
    """The errors of one output, and its counts of NaNs and infinities.

    `compared` counts the expected values that are finite, and the errors cover those alone. The SNR
    is minus infinity where a NaN or an infinity is on one side only.
    """

    compared: int = 0
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    snr_db: float = -math.inf
    nan: int = 0
    inf: int = 0
    expected_nan: int = 0
    expected_inf: int = 0


@dataclass(frozen=True)
class Output:
    """One output as the model gave it, as it should be, and as the interpreter gave it, if it did.

    `want` is `exact` unless there is a recording. The arrays may be cropped from a larger `shape`.
    """

    name: str
    got: Array
    want: Array
    exact: Array | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, name: str, got: Array, want: Array, exact: Array | None) -> Output:
        """Leave out the trailing zeros of a large output, since a cache holds little else."""
        whole = cls(name, got, want, exact, got.shape)
        sides = [got, want] if exact is None or exact is want else [got, want, exact]
        is_alike = all(side.shape == got.shape and side.dtype.kind == "f" for side in sides)
        if got.size < _CROPPED_FROM or not is_alike:
            return whole
        # Comparing the bits is much faster than comparing fp16 values.
        used = np.logical_or.reduce([side.view(f"u{side.itemsize}") != 0 for side in sides])
        for axis in range(used.ndim):
            others = tuple(index for index in range(used.ndim) if index != axis)
            last = np.flatnonzero(used.any(others)).max(initial=0)
            used = used[(*[slice(None)] * axis, slice(last + 1))]
        box = tuple(map(slice, used.shape))
        cropped = [np.ascontiguousarray(side[box]) for side in sides]
        return cls(name, cropped[0], cropped[1], None if exact is None else cropped[-1], got.shape)

    @property
    def cropped_zeros(self) -> int:
        return math.prod(self.shape) - self.got.size

    def aligned(self, other: Array | None) -> Array | None:
        """Crop another version of this output alike. Return None if its shape is another."""
        if other is None or other.shape != self.shape:
            return None
        return other[tuple(map(slice, self.got.shape))] if self.cropped_zeros else other


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def distance(got: Array, want: Array) -> Array:
    """Return the absolute error of each value, flattened.

    It is 0 where both sides have a NaN or the same infinity. It is infinite where only one side
    does, and where two texts differ.
    """
    got, want = got.ravel(), want.ravel()
    if is_text(got) or is_text(want):
        return np.where(got.astype(str) == want.astype(str), 0.0, np.inf)
    with np.errstate(all="ignore"):
        apart: Array = np.abs(np.subtract(got, want, dtype=np.float64))
    if got.dtype.kind in "iu" and want.dtype.kind in "iu":
        # Large integers that differ can be the same float.
        return np.asarray(np.maximum(apart, got != want))
    if (odd := np.isnan(apart)).any():
        got, want = got[odd], want[odd]
        apart[odd] = np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.inf)
    return apart


def magnitudes(array: Array) -> Array:
    """Return the absolute values, flattened, with 0 for anything but a finite number."""
    if is_text(array):
        return np.zeros(array.size)
    found: Array = np.abs(array.ravel(), dtype=np.float64)
    found[~np.isfinite(found)] = 0
    return found


def typical_magnitude(values: Array) -> float:
    """Return the mean of these absolute values, leaving out zeros and masks."""
    values = values[values > 0]
    ordinary = values[values < -MASK_LEVEL]  # Masks say nothing of the size of the others.
    chosen = ordinary if ordinary.size else values
    return float(chosen.mean()) if chosen.size else 0.0


def norm(values: Array) -> float:
    """Return the Euclidean norm of non-negative values, whose squares may overflow."""
    peak = float(values.max(initial=0))
    return peak * float(np.linalg.norm(values / peak)) if 0 < peak < math.inf else peak


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 20 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def snr_text(snr_db: float) -> str:
    """Round down to a tenth, so that 19.97 dB is not shown as meeting a limit of 20."""
    return f"{np.floor(snr_db * 10 + 1e-6) / 10:.1f}"


def snr(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return -math.inf
    return decibels(norm(magnitudes(want)), norm(distance(got, want)))


def _finite_pairs(got: Array, want: Array) -> tuple[Array, Array]:
    """Return the signed errors and the expected values, where both sides are finite."""
    kept = np.isfinite(got) & np.isfinite(want)
    return np.subtract(got[kept], want[kept], dtype=np.float64), want[kept].astype(np.float64)


def scale_error(got: Array, want: Array) -> float:
    """Return the norm of the part of the error that a wrong factor would explain."""
    error, signal = _finite_pairs(got, want)
    size = norm(np.abs(signal))
    return abs(float(error @ (signal / size))) if size else 0.0


def offset_error(got: Array, want: Array) -> float:
    """Return the norm of the part of the error that an added constant would explain."""
    error, _ = _finite_pairs(got, want)
    return abs(float(error.sum())) / math.sqrt(error.size or 1)


def measure(got: Array, want: Array) -> Difference:
    """Measure the difference between two arrays of the same shape."""
    apart, scale = distance(got, want), magnitudes(want)
    nan, inf = _nan_and_inf_counts(got)
    expected_nan, expected_inf = _nan_and_inf_counts(want)
    finite = np.isfinite(apart)
    with np.errstate(over="ignore"):
        relative = np.divide(apart, scale, out=np.zeros_like(apart), where=finite & (scale > 0))
    return Difference(
        want.size - expected_nan - expected_inf,
        float(apart.max(initial=0, where=finite)),
        float(relative.max(initial=0)),
        decibels(norm(scale), norm(apart)),
        nan,
        inf,
        expected_nan,
        expected_inf,
    )


def _nan_and_inf_counts(array: Array) -> tuple[int, int]:
    if array.dtype.kind != "f":
        return 0, 0
    return int(np.isnan(array).sum()), int(np.isinf(array).sum())
