"""Finds the parts of an output that are damaged at their own scale.

The SNR of a whole tensor is ruled by its largest values. A detector puts boxes of hundreds of
pixels and scores below 1 into one tensor, which still measures 49 dB with every score zeroed.
So the tensor is also cut along each axis, and each part gets an SNR of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ir2onnx.parity.metrics import decibels, distance, magnitudes, typical_magnitude
from irsource.arrays import Array

# With fewer values than this, a part may be near zero by chance, and its SNR says little.
_LEAST_VALUES = 16
# Slices that are too small to stand alone are grouped where their scales differ by this factor,
# provided that the group holds at least this share of them.
_SCALE_GAP, _LEAST_SHARE = 8, 1 / 16
# Errors below this share of the typical value never count. Kernels such as Sigmoid have an absolute
# error of about 1e-7, so the typical value is taken to be at least a quarter.
_NEGLIGIBLE, _LEAST_TYPICAL = 2.0**-20, 0.25


@dataclass(frozen=True, eq=False)
class Part:
    """Some slices of a tensor along one axis, and their SNR."""

    axis: int
    indices: Array
    snr_db: float

    def of(self, array: Array) -> Array:
        return array.take(self.indices, self.axis)

    def describe(self, min_snr: float) -> str:
        first, last = self.indices[0], self.indices[-1]
        if first == last:
            where = f"index {first}"
        elif last - first + 1 == len(self.indices):
            where = f"indices {first} to {last}"
        else:
            where = f"{len(self.indices)} indices between {first} and {last}"
        return f"the SNR is {self.snr_db:.1f} dB at {where} of axis {self.axis}, below {min_snr:g}"


def weak_parts(got: Array, want: Array, min_snr: float, witness: Array | None = None) -> list[Part]:
    """Return the parts whose own SNR is below `min_snr`, the worst first.

    If `want` is a recording, it may be the side that was zeroed. A `witness` of the same output
    then tells the scale.
    """
    if got.dtype.kind != "f" or got.shape != want.shape:
        return []
    signal, error = magnitudes(want), distance(got, want)
    if witness is not None and witness is not want and witness.shape == want.shape:
        signal = np.maximum(signal, magnitudes(witness))
    negligible = _NEGLIGIBLE * max(typical_magnitude(signal), _LEAST_TYPICAL)
    if error.max(initial=0) <= negligible:
        return []
    with np.errstate(over="ignore"):
        signal = np.square(signal).reshape(want.shape)
        error = np.square(np.maximum(error - negligible, 0)).reshape(want.shape)
    parts = [part for axis in range(want.ndim) for part in _along(axis, signal, error, min_snr)]
    return sorted(parts, key=lambda part: np.round(part.snr_db))


def _along(axis: int, signal: Array, error: Array, min_snr: float) -> Iterator[Part]:
    """Yield the weak parts along one axis, given the squares of the signal and of the error."""
    if signal.shape[axis] == 1:
        return
    others = tuple(index for index in range(signal.ndim) if index != axis)
    slice_signal, slice_error = signal.sum(others), error.sum(others)
    for labels in _groupings(slice_signal, signal.size // signal.shape[axis]):
        part_signal = np.sqrt(np.bincount(labels, slice_signal))
        part_error = np.sqrt(np.bincount(labels, slice_error))
        # A part that should be all zeros has no scale of its own.
        is_weak = (part_signal > 0) & (part_error * 10 ** (min_snr / 20) > part_signal)
        for label in np.flatnonzero(is_weak):
            snr_db = decibels(part_signal[label], part_error[label])
            yield Part(axis, np.flatnonzero(labels == label), snr_db)


def _groupings(energies: Array, slice_size: int) -> Iterator[Array]:
    """Yield ways to group the slices of an axis, each as the number of every slice's part."""
    count, width = len(energies), math.ceil(_LEAST_VALUES / slice_size)
    if count >= 2 * width:  # Neighbours, with the remainder in the last part.
        yield np.minimum(np.arange(count) // width, count // width - 1)
    if width > 1:
        ordered = np.sort(energies[energies > 0])
        cuts = np.flatnonzero(ordered[1:] > _SCALE_GAP**2 * ordered[:-1])
        cuts = cuts[np.diff(cuts, prepend=-1) >= _LEAST_SHARE * count]
        if cuts.size:
            yield np.searchsorted(ordered[cuts], energies)
