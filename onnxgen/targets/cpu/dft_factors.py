"""Cheaper products that equal a bank of filters, where the filters are windowed sinusoids.

Nothing here rests on recognising a window or a convention: a form is offered only if multiplying
it out gives the stored weights again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array

# Of the largest weight: a few roundings of fp32, and far less than one of fp16.
TOLERANCE = 5e-7
LEAST_LANES = 4


@dataclass(frozen=True)
class Factors:
    """A filter bank as two batched products.

    Column j of `taps` lists the taps of lane j. `first[j]` takes them to a few numbers for each
    group, and `second[g]` takes group g's numbers from all lanes to its filters. `rows` says
    where each filter is among the results.
    """

    taps: Array
    first: Array
    second: Array
    rows: Array


def factor(filters: Array) -> Factors | None:
    """Factor a finite fp64 bank `[filters, taps]`, or give None if no form reproduces it."""
    slack = TOLERANCE * np.abs(filters).max()
    for size in _likely_sizes(*filters.shape):
        if (found := _cooley_tukey(filters, size, slack)) is not None:
            return found
    return _even_and_odd(filters, 0, slack) or _even_and_odd(filters, 1, slack)


def _likely_sizes(count: int, taps: int) -> list[int]:
    """Transform sizes: one-sided with and without the last bin, odd, two-sided, or cut short."""
    sizes = [count - 2, count, count - 1, count // 2, taps, taps + 1]
    return list(dict.fromkeys([*sizes, 1 << (taps - 1).bit_length()]))


def _in_rows(array: Array, width: int) -> Array:
    """The last axis, padded with zeros and cut into rows."""
    padded = np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, -array.shape[-1] % width)])
    return padded.reshape(*array.shape[:-1], -1, width)


def _frequencies(filters: Array, size: int) -> Array:
    """For each filter, the bin whose windowed sinusoid, at the best phase, explains most of it."""
    energy = np.square(filters).sum(0)  # cos^2 + sin^2 leaves the square of the window.
    matches = np.fft.rfft(_in_rows(filters * np.sqrt(energy), size).sum(-2))
    overlap = np.fft.fft(_in_rows(energy, size).sum(-2))[2 * np.arange(size // 2 + 1) % size]
    # At this phase a bin's windowed cosine and sine are orthogonal.
    matches *= np.exp(-0.5j * np.angle(overlap))
    total = energy.sum() * (1 + 1e-9)
    explained = matches.real**2 / (total + abs(overlap)) + matches.imag**2 / (total - abs(overlap))
    return np.asarray(explained.argmax(1))


def _cooley_tukey(filters: Array, size: int, slack: float) -> Factors | None:
    """One Cooley-Tukey decimation of a transform of `size`.

    On every n-th tap, bins that are equal or opposite modulo size / n are one sinusoid.
    """
    count, taps = filters.shape
    most = min(size, taps) // LEAST_LANES
    divisors = [n for n in range(LEAST_LANES, most + 1) if size % n == 0]
    if not divisors:
        return None
    lanes = min(divisors, key=lambda n: taps * size / n + 2 * n * count)
    bins, period = _frequencies(filters, size), size // lanes
    groups = np.unique(np.minimum(bins % period, -bins % period), return_inverse=True)[1]
    # The sine of the last bin is all zeros and has no frequency, so it goes where there is room.
    is_zero = np.abs(filters).max(1) <= slack
    groups[is_zero] = np.argmin(np.bincount(groups))
    by_lane = _in_rows(filters, lanes).transpose(2, 0, 1)
    bases, weights = [], []
    for group in range(groups.max() + 1):
        block = by_lane[:, groups == group]
        basis = np.linalg.eigh(block.mT @ block).eigenvectors[..., -2:]
        if np.abs(block @ basis @ basis.mT - block).max(initial=0) > slack:
            return None
        bases.append(basis)
        weights.append((block @ basis).transpose(1, 0, 2).reshape(-1, 2 * lanes))
    first = np.stack(bases).transpose(1, 3, 0, 2).reshape(lanes, 2 * len(bases), -1)
    order = np.arange(lanes * first.shape[2]).reshape(-1, lanes)
    return Factors(order, first, *_stacked(weights, groups))


def _even_and_odd(filters: Array, start: int, slack: float) -> Factors | None:
    """Sums and differences of mirrored taps. This keeps the stored weights, however rounded.

    A periodic window's first tap has no mirror image, hence `start`.
    """
    body, taps = filters[:, start:], filters.shape[1]
    is_even = np.abs(body - body[:, ::-1]).max(1) <= slack
    is_odd = np.abs(body + body[:, ::-1]).max(1) <= slack
    if not (is_even | is_odd).all():
        return None
    left = np.arange((start + taps + 1) // 2)
    right = np.where(left < start, left, start + taps - 1 - left)
    first = np.where((left == right)[:, None, None], [[1, 0], [1, 0]], [[1, 1], [1, -1]])
    weights = [filters[is_even][:, left], filters[~is_even][:, left]]
    return Factors(np.stack([left, right]), first, *_stacked(weights, (~is_even).astype(int)))


def _stacked(weights: Sequence[Array], groups: Array) -> tuple[Array, Array]:
    """The groups' matrices padded to one height, and the row of each filter."""
    height = max(map(len, weights))
    second = np.stack([np.pad(matrix, [(0, height - len(matrix)), (0, 0)]) for matrix in weights])
    rows = np.zeros(len(groups), np.int64)
    for group, matrix in enumerate(weights):
        rows[groups == group] = group * height + np.arange(len(matrix))
    return second, rows
