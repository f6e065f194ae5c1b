"""Finds the parts of an output that are damaged at their own scale.

The SNR of a whole tensor is ruled by its largest values. A detector puts boxes of hundreds of
pixels and scores below 1 into one tensor, which still measures 49 dB with every score zeroed.
Likewise, one class of a thousand or one layer of a cache is lost among the others. So the tensor is
also cut along each axis, and each part gets its own SNR.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ir2onnx.parity.metrics import distance, magnitudes, snr_text, typical_magnitude
from irsource.arrays import Array

# With fewer values than this, a part may be near zero by chance, and its SNR says little.
_LEAST_VALUES = 16
# Slices that are too small to stand alone are grouped where their scales differ by this factor,
# provided that the group holds at least this share of them.
_SCALE_GAP, _LEAST_SHARE = 8, 1 / 16
# An axis may be a flattened table, with rows of up to this many columns.
_MOST_COLUMNS = 128
# Errors below this share of the typical value never count. Kernels such as Sigmoid have an absolute
# error of about 1e-7, so the typical value is taken to be at least a quarter.
_NEGLIGIBLE, _LEAST_TYPICAL = 2.0**-20, 0.25


@dataclass(frozen=True, eq=False)
class Parts:
    """One way to cut a tensor: slice `i` along `axis` belongs to the part `labels[i]`.

    `snrs` holds the SNR of each part, and `is_weak` says which of them are suspect.
    """

    axis: int
    labels: Array
    snrs: Array
    is_weak: Array

    @property
    def worst_snr(self) -> float:
        return float(self.snrs[self.is_weak].min())

    def norms(self, values: Array) -> Array:
        """Return the norm of each part of an array that has the tensor's shape."""
        return np.sqrt(np.bincount(self.labels, _slice_energies(values, self.axis)))

    def describe(self, min_snr: float) -> str:
        """Say where the worst part is."""
        worst = np.where(self.is_weak, self.snrs, np.inf).argmin()
        indices = np.flatnonzero(self.labels == worst)
        first, last = indices[0], indices[-1]
        if first == last:
            where = f"index {first}"
        elif last - first + 1 == len(indices):
            where = f"indices {first} to {last}"
        else:
            where = f"{len(indices)} indices between {first} and {last}"
        where += f" of axis {self.axis}"
        return f"the SNR is {snr_text(self.worst_snr)} dB at {where}, below {min_snr:g}"


def weak_parts(
    got: Array, want: Array, min_snr: float, witness: Array | None = None
) -> list[Parts]:
    """Return the cuts that give a part whose SNR is below `min_snr`, the worst first.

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
    signal = signal.reshape(want.shape)
    error = np.maximum(error - negligible, 0).reshape(want.shape)
    cuts = [cut for axis in range(want.ndim) for cut in _along(axis, signal, error, min_snr)]
    return sorted(cuts, key=lambda cut: np.round(cut.worst_snr))


def _slice_energies(values: Array, axis: int) -> Array:
    """Return the sum of squares of each slice along `axis`."""
    table = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    return np.asarray(np.einsum("ijk,ijk->j", table, table))


def _along(axis: int, signal: Array, error: Array, min_snr: float) -> Iterator[Parts]:
    """Yield the cuts along one axis that give a weak part."""
    if signal.shape[axis] == 1:
        return
    slice_signal, slice_error = _slice_energies(signal, axis), _slice_energies(error, axis)
    for labels in _groupings(slice_signal, signal.size // signal.shape[axis]):
        part_signal = np.bincount(labels, slice_signal)
        with np.errstate(all="ignore"):
            snrs = 10 * np.log10(part_signal / np.bincount(labels, slice_error))
        # A part that should be all zeros has no scale of its own.
        is_weak = (part_signal > 0) & (snrs < min_snr)
        if is_weak.any():
            yield Parts(axis, labels, snrs, is_weak)


def _groupings(energies: Array, slice_size: int) -> Iterator[Array]:
    """Yield ways to group the slices of an axis, each as the number of every slice's part."""
    count, width = len(energies), math.ceil(_LEAST_VALUES / slice_size)
    if count >= 2 * width:  # Neighbours, with the remainder in the last part.
        yield np.minimum(np.arange(count) // width, count // width - 1)
    if width > 1:
        for columns in range(2, min(count // width, _MOST_COLUMNS) + 1):
            if count % columns == 0:
                yield np.tile(np.arange(columns), count // columns)
        ordered = np.sort(energies[energies > 0])
        cuts = np.flatnonzero(ordered[1:] > _SCALE_GAP**2 * ordered[:-1])
        cuts = cuts[np.diff(cuts, prepend=-1) >= _LEAST_SHARE * count]
        if cuts.size:
            yield np.searchsorted(ordered[cuts], energies)
