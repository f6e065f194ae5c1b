"""Says what counts as equal: the user's tolerances, or defaults that follow the precision."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np

from ir2onnx.options import EVERY_OUTPUT, Limit, flag_of
from ir2onnx.parity.metrics import distance, magnitudes, snr, snr_text, typical_magnitude
from ir2onnx.parity.parts import weak_parts
from irsource.arrays import Array
from irsource.errors import SourceError, suggest

RTOL = 1e-4


@dataclass(frozen=True)
class Precision:
    """The default tolerances for one kind of arithmetic.

    `noise` is the relative error that one operator may add, and `min_snr` what an output needs.
    Below `floor_snr`, rounding excuses no whole output. Below `operator_snr`, a single operator is
    at fault. `quantized_outputs` are those that an integer kernel has rounded, which may be off
    by 1. `output_snr` replaces `min_snr` for some outputs.
    """

    name: str
    noise: float
    min_snr: float | None
    floor_snr: float
    operator_snr: float
    quantized_outputs: frozenset[str] = frozenset()
    output_snr: frozenset[tuple[str, float]] = frozenset()
    # Whether those bars were measured on inputs like these, so that rounding is no excuse.
    is_measured: bool = False

    @property
    def part_snr(self) -> float:
        """The SNR below which a part of an output is suspect."""
        return 50 if self.min_snr is None else self.min_snr - 10


FP32 = Precision("fp32", noise=2.0**-21, min_snr=None, floor_snr=20, operator_snr=80)
FP16 = Precision("fp16", noise=2.0**-11, min_snr=40, floor_snr=25, operator_snr=45)
INT8 = Precision("int8", noise=2.0**-7, min_snr=20, floor_snr=10, operator_snr=20)


@dataclass(frozen=True)
class Tolerance:
    """A limit of `atol + rtol * |expected|` on each error, and a least SNR, where they are set."""

    rtol: float | None = None
    atol: float | None = None
    min_snr: float | None = None

    def allowed(self, want: Array) -> Array:
        """Return the largest error that each of the flattened values may have."""
        with np.errstate(over="ignore"):
            return (self.atol or 0) + (self.rtol or 0) * magnitudes(want)

    def outside(self, got: Array, want: Array) -> Array:
        """Return which of the flattened values are too far off."""
        apart = distance(got, want)
        return np.asarray((apart > self.allowed(want)) | np.isinf(apart))

    def worst(self, got: Array, want: Array) -> tuple[float, float] | None:
        """Return the error and the limit of the value that uses most of its limit."""
        if self.rtol is None or not want.size:
            return None
        apart, allowed = distance(got, want), self.allowed(want)
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(apart / allowed)
        index = np.argmax(np.where(shares == shares.max(), apart + allowed, -1))
        return float(apart[index]), float(allowed[index])

    def problem(self, got: Array, want: Array, cropped_zeros: int = 0) -> str | None:
        """Say how `got` misses this tolerance, if it does."""
        if self.rtol is not None and (count := int(self.outside(got, want).sum())):
            return f"{count} of {want.size + cropped_zeros} values differ"
        if self.min_snr is not None and (found := snr(got, want)) < self.min_snr:
            return f"the SNR is {snr_text(found)} dB, below {self.min_snr:g}"
        return None


def elementwise(got: Array, want: Array, rtol: float = RTOL) -> Tolerance:
    """Return the tolerance for each value. Integers and texts must be exact.

    A float may be off by `rtol` of itself and of the typical value, and by its type's epsilon.
    """
    if got.dtype.kind != "f":
        return Tolerance(0.0, 0.0)
    types = [np.finfo(array.dtype) for array in (got, want) if array.dtype.kind == "f"]
    coarsest = min(types, key=lambda found: found.bits)
    atol = rtol * typical_magnitude(magnitudes(want)) + float(coarsest.smallest_subnormal)
    return Tolerance(rtol + float(coarsest.eps), atol)


def default_tolerance(name: str, got: Array, want: Array, precision: Precision) -> Tolerance:
    if name in precision.quantized_outputs:
        return Tolerance(0.0, 1.0)
    if got.dtype.kind == "f" and precision.min_snr is not None:
        return Tolerance(min_snr=dict(precision.output_snr).get(name, precision.min_snr))
    return elementwise(got, want)


def agrees(
    name: str, got: Array, want: Array, precision: Precision, witness: Array | None = None
) -> bool:
    """Whether `got` meets the default tolerance, as a whole and in each of its parts."""
    return (
        got.shape == want.shape
        and not default_tolerance(name, got, want, precision).problem(got, want)
        and not weak_parts(got, want, precision.part_snr, witness)
    )


@dataclass(frozen=True)
class Limits:
    """The tolerances that the user set: each a number, or numbers by output name."""

    rtol: Limit = None
    atol: Limit = None
    min_snr: Limit = None

    def __post_init__(self) -> None:
        for keyword, numbers in self._by_keyword().items():
            for number in numbers.values():
                is_number = isinstance(number, Real) and math.isfinite(number)
                if not is_number or (number < 0 and keyword != "min_snr"):
                    least = "" if keyword == "min_snr" else " that is not negative"
                    raise SourceError(
                        f"{flag_of(keyword)} must be a finite number{least}, not {number!r:.80}"
                    )

    def check_names(self, outputs: Collection[str]) -> None:
        for keyword, numbers in self._by_keyword().items():
            for name in numbers:
                if name != EVERY_OUTPUT and name not in outputs:
                    raise SourceError(
                        f"{flag_of(keyword)} names `{name}`, which is not an output",
                        hint=suggest(str(name), outputs, "outputs"),
                    )

    def tolerance(self, name: str, got: Array, want: Array) -> Tolerance | None:
        """Return the user's tolerance for this output, if any. Unnamed ones are for floats."""
        general = EVERY_OUTPUT if got.dtype.kind == "f" else name
        found = [by.get(name, by.get(general)) for by in self._by_keyword().values()]
        rtol, atol, min_snr = (None if number is None else float(number) for number in found)
        if rtol is None and atol is None:
            return None if min_snr is None else Tolerance(min_snr=min_snr)
        usual = elementwise(got, want)
        return Tolerance(
            usual.rtol if rtol is None else rtol, usual.atol if atol is None else atol, min_snr
        )

    def general(self) -> list[tuple[str, float]]:
        """Return the flags that were given without an output's name, and their values."""
        given = self._by_keyword().items()
        return [(flag_of(keyword), by[EVERY_OUTPUT]) for keyword, by in given if EVERY_OUTPUT in by]

    def covers(self, name: str) -> bool:
        """Whether some limit names this output."""
        return any(name in numbers for numbers in self._by_keyword().values())

    def _by_keyword(self) -> dict[str, Mapping[str, float]]:
        given = {found.name: getattr(self, found.name) for found in fields(self)}
        return {keyword: _by_name(limit) for keyword, limit in given.items()}


def _by_name(limit: Limit) -> Mapping[str, float]:
    if isinstance(limit, Mapping):
        return limit
    return {} if limit is None else {EVERY_OUTPUT: limit}
