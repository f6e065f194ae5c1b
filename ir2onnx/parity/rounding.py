"""Measures how far rounding alone can move an output.

A deep network amplifies rounding errors, and an argmax, a threshold or a quantiser turns one into a
jump. Neither is a fault. So the interpreter runs again with a rounding error added to each value,
and the model is compared with these perturbed runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ir2onnx.parity.metrics import (
    Output,
    distance,
    is_text,
    magnitudes,
    norm,
    offset_error,
    scale_error,
    snr,
)
from ir2onnx.parity.parts import Parts
from ir2onnx.parity.tolerances import INT8, RTOL, Precision, elementwise
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Site

# Odd multipliers, whose top product bit is a fair coin. Each is used in both directions.
_HASHES = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F)
_MARGIN = 2
_SIGMAS = 3
# A part whose error lies in a single value may exceed one draw of its noise this much more.
_CHANCE = 8
_LARGEST_GAIN = 4
# Where a run computes this much, and many values differ, one pair of runs has to do.
_COSTLY_BYTES, _MANY = 256 << 20, 1000
_WIDER_THAN_NOISE = 16
# Relay's operators that round to integers, which an integer kernel may do to the other side.
_RESCALING = {
    *("fixed_point_multiply", "fixed_point_multiply_per_axis", "right_shift", "qnn.add"),
    *("qnn.concatenate", "qnn.leaky_relu", "qnn.mul", "qnn.requantize", "qnn.subtract"),
}
# These only move the values of a state, which is large and passes through them in every layer.
_STATE_OPS = {"coreml_update_state", "read_state", "slice_update"}
_CHUNK = 1 << 15  # Stays in the cache.


def is_stored(site: Site) -> bool:
    """Whether the tensor is a weight or a state, whose values no arithmetic rounds here."""
    return site.op in _STATE_OPS or site.op.startswith("constexpr_")


def perturbed(
    array: Array, noise: float, multiplier: int, keeps_short_values: bool = True
) -> Array:
    """Return the array with each value moved up or down by the relative error `noise`.

    Equal values stay equal, and whole numbers stay exact. With `keeps_short_values`, so does any
    value that has few significant bits, such as a weight that was widened from fp16.
    """
    if array.dtype != np.float32:
        return array
    result = array.copy()
    flat = result.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        bits = chunk.view(np.uint32)
        signs = (bits * np.uint32(multiplier)).view(np.int32) >> 31 | 1
        signs *= bits.astype(np.uint8) != 0 if keeps_short_values else chunk != np.floor(chunk)
        with np.errstate(over="ignore"):
            chunk *= 1 + signs.astype(np.float32) * noise
    return result


def off_by_one(array: Array, random: np.random.Generator) -> Array:
    """Move one integer in eight by 1. The least and the greatest, often clipped, stay."""
    if array.dtype.kind not in "iu" or not array.size:
        return array
    draws = random.integers(0, 16, array.shape, np.int8)
    is_free = (array > array.min()) & (array < array.max())
    return np.asarray(array + (is_free & (draws == 0)) - (is_free & (draws == 1)), array.dtype)


class PerturbedRuns:
    """The perturbed runs for one set of inputs, each computed when it is first needed."""

    def __init__(
        self, source: OpenSource, feeds: Mapping[str, Array], precision: Precision, cost: int
    ) -> None:
        self._source = source
        self._feeds = feeds
        self._precision = precision
        self._is_costly = cost > _COSTLY_BYTES
        self._hashes: tuple[int, ...] = _HASHES
        self._runs: dict[tuple[float, int], dict[str, Array]] = {}

    def explains(self, output: Output, exact: Array) -> bool:
        """Whether the model's error is no more than perturbation does to the `exact` output."""
        got, want = output.got, output.want
        tolerance = elementwise(got, want, max(_WIDER_THAN_NOISE * self._precision.noise, RTOL))
        others = self._versions(output)
        if got.shape != want.shape or got.shape != exact.shape:
            # A threshold can decide how many results there are.
            return want.shape == exact.shape and any(not tolerance.problem(got, o) for o in others)
        unexplained = tolerance.outside(got, want)
        # Jumps are rare events. Where most values jump, the output means nothing.
        may_be_jumps = 0 < unexplained.sum() <= max(2, got.size // 10)
        for count, other in enumerate(others, 1):
            # A jump is explained only if some perturbed run makes the very same one.
            unexplained &= tolerance.outside(got, other) | ~tolerance.outside(other, exact)
            if may_be_jumps and not unexplained.any():
                return True
            if self._is_as_noisy(got, want, other, exact):
                return True
            if self._is_costly and count >= 2 and unexplained.sum() > _MANY:
                self._hashes = _HASHES[:1]  # The run has failed, whatever its other outputs do.
                break
        return False

    def unexplained(self, cuts: Sequence[Parts], output: Output, exact: Array) -> Sequence[Parts]:
        """Return the weak parts that are much noisier than in every perturbed run.

        A part may be weak by nature, as the tail of a softmax or a nearly dead channel is.
        """
        got, want = output.got, output.want
        if not cuts or exact.shape != got.shape:
            return cuts
        error = distance(got, want).reshape(got.shape)
        for other in self._versions(output):
            noise = distance(other, exact).reshape(got.shape)
            # Kernels may round more coarsely than the perturbation, which the whole output shows.
            noise *= min(max(norm(error) / (norm(noise) or math.inf), 1), _LARGEST_GAIN)
            remaining = []
            for cut in cuts:
                is_weak = cut.is_weak & ~_is_within_noise(cut, error, noise)
                if is_weak.any():  # A jump that this run makes too is no damage.
                    is_weak &= ~(self._is_near(cut, got, other) & self._is_near(cut, want, exact))
                if is_weak.any():
                    remaining.append(replace(cut, is_weak=is_weak))
            if not (cuts := remaining):
                break
        return cuts

    def _is_near(self, cut: Parts, got: Array, want: Array) -> Array:
        error = cut.norms(distance(got, want).reshape(got.shape))
        signal = cut.norms(magnitudes(want).reshape(got.shape))
        return np.asarray(error * 10 ** (self._precision.part_snr / 20) <= signal)

    def _is_as_noisy(self, got: Array, want: Array, other: Array, exact: Array) -> bool:
        if snr(got, want) < self._precision.floor_snr:
            return False
        error, noise = _absolute_part(got, want), _absolute_part(other, exact)
        return bool(
            np.isfinite(noise).all()
            and norm(error) <= _MARGIN * norm(noise)
            and error.max() <= 2 * _MARGIN * noise.max()
            and _is_as_unbiased(got, want, other, exact)
        )

    def _versions(self, output: Output) -> Iterator[Array]:
        """Yield this output from each perturbed run in which it has the model's shape."""
        for multiplier in self._hashes:
            for noise in self._precision.noise, -self._precision.noise:
                if (noise, multiplier) not in self._runs:
                    self._runs[noise, multiplier] = self._run(noise, multiplier)
                other = output.aligned(self._runs[noise, multiplier].get(output.name))
                if other is not None:
                    yield other

    def _run(self, noise: float, multiplier: int) -> dict[str, Array]:
        perturb = partial(perturbed, noise=noise, multiplier=multiplier)
        is_int8 = self._precision.name == INT8.name
        feeds = {
            name: perturb(array, keeps_short_values=not is_int8)
            for name, array in self._feeds.items()
        }
        random = np.random.default_rng([multiplier, noise > 0])

        def observe(site: Site, array: Array) -> Array:
            if is_stored(site):
                return array
            if is_int8 and site.op in _RESCALING:
                return off_by_one(array, random)
            return perturb(array)

        with suppress(SourceError):  # A perturbed size or index may be out of range.
            return self._source.interpret(feeds, Diagnostics(), observe=observe)
        return {}


def _is_within_noise(cut: Parts, error: Array, noise: Array) -> Array:
    """Compare the norms of each part, with a margin that widens as fewer values hold the error."""
    size = cut.norms(error)
    with np.errstate(all="ignore"):
        concentration = cut.norms(np.square(error)) / np.square(size)  # 1/sqrt(n) for n equal ones.
        return np.asarray(size <= (_MARGIN + _CHANCE * concentration) * cut.norms(noise))


def _is_as_unbiased(got: Array, want: Array, other: Array, exact: Array) -> bool:
    """Whether the error scales or shifts the output as a whole no more than the noise does."""
    if is_text(got):
        return True
    noise = distance(other, exact)
    chance = _SIGMAS * norm(noise) / math.sqrt(int(np.count_nonzero(noise)) or 1)
    allowed = chance + (elementwise(got, want).rtol or 0) * norm(magnitudes(want))
    return all(
        part(got, want) <= _MARGIN * part(other, exact) + allowed
        for part in (scale_error, offset_error)
    )


def _absolute_part(got: Array, want: Array) -> Array:
    """Return the errors less their relative tolerance, so that large values do not dominate."""
    relative = (elementwise(got, want).rtol or 0) * magnitudes(want)
    return np.asarray(np.maximum(distance(got, want) - relative, 0))
