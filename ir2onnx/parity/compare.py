"""Decides whether the outputs of one run pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ir2onnx.formatting import shape_text
from ir2onnx.options import Provider
from ir2onnx.parity.metrics import (
    Difference,
    Output,
    distance,
    is_text,
    magnitudes,
    measure,
    norm,
    scale_error,
)
from ir2onnx.parity.models import Model
from ir2onnx.parity.parts import weak_parts
from ir2onnx.parity.runs import Run
from ir2onnx.parity.ties import outputs_with_same_ties
from ir2onnx.parity.tolerances import (
    FP16,
    FP32,
    Limits,
    Precision,
    Tolerance,
    agrees,
    default_tolerance,
    elementwise,
)
from irsource.arrays import Array

# A recording was computed in fp32 if the interpreter meets all but this share of its values.
_OUTLIER_SHARE = 0.01
_LARGEST_GAIN = 0.02


@dataclass(frozen=True)
class Comparison:
    """The verdict on one output.

    `by_rounding` marks an output that misses its default tolerance by no more than rounding
    explains. `worst` is the error and the limit of the value that uses most of its limit.
    """

    name: str
    problem: str | None
    difference: Difference
    tolerance: Tolerance
    by_rounding: bool = False
    is_discrete: bool = False
    worst: tuple[float, float] | None = None


@dataclass(frozen=True)
class Judge:
    """Compares outputs with what one run should give.

    `least` is the precision of the expected values, and the comparison is never finer than that.
    `same_ties` gives the interpreter's outputs when it breaks near ties as the model does.
    With `has_32_bits`, every integer output is int32 by design.
    """

    run: Run
    limits: Limits
    least: Precision = FP32
    same_ties: Callable[[], Mapping[str, Array]] = dict
    has_32_bits: bool = False

    def with_ties_of(
        self, model: Model, provider: Provider = "cpu", optimized: bool = False
    ) -> Judge:
        """Return a judge that lets this model break near ties in its own way."""
        replay = partial(outputs_with_same_ties, self.run, model, provider, optimized)
        return replace(self, same_ties=cache(replay), has_32_bits=model.info.has_32_bits)

    def compare(self, outputs: Mapping[str, Array], precision: Precision) -> list[Comparison]:
        precision = max(precision, self.least, key=lambda found: found.noise)
        return [self._compare(name, outputs.get(name), precision) for name in self.run.wanted]

    def by_interpreter(self) -> Judge:
        return replace(self, run=replace(self.run, recorded=None))

    def accepts(self, outputs: Mapping[str, Array], precision: Precision) -> bool:
        return not any(found.problem for found in self.compare(outputs, precision))

    def _compare(self, name: str, got: Array | None, precision: Precision) -> Comparison:
        want = self.run.wanted[name]
        if got is None:
            return Comparison(name, "the model has no such output", Difference(), Tolerance())
        if problem := self._type_problem(got, want):
            return Comparison(name, problem, Difference(), Tolerance())
        if self.run.recorded is not None and got.size == want.size == 1:
            want = want.reshape(got.shape)  # Core ML returns a scalar with the shape [1].
        output = Output.of(name, got, want, (self.run.exact or {}).get(name))
        if asked := self.limits.tolerance(name, output.got, output.want):
            return _measured(output, asked)
        found = _measured(output, default_tolerance(name, output.got, output.want, precision))
        return self._with_allowances(found, output, precision)

    def _with_allowances(
        self, found: Comparison, output: Output, precision: Precision
    ) -> Comparison:
        """Check the parts of an output too, and excuse what rounding alone explains."""
        got, want, exact = output.got, output.want, output.exact
        parts = weak_parts(got, want, precision.part_snr, got if exact is None else exact)
        if exact is None:
            damage = parts[0].describe(precision.part_snr) if parts else None
            return replace(found, problem=found.problem or damage)
        if not found.problem and (factor := _gain_problem(got, want, exact)):
            return replace(found, problem=factor)
        if not (found.problem or parts):
            return found
        excused = replace(found, problem=None, by_rounding=bool(found.problem))
        if self._differs_by_ties(output, exact, precision):
            return excused
        rounding = self.run.perturbed_runs(precision)
        if found.problem and (precision.is_measured or not rounding.explains(output, exact)):
            return found
        if damaged := rounding.unexplained(parts, output, exact):
            return replace(found, problem=damaged[0].describe(precision.part_snr))
        return excused

    def _differs_by_ties(self, output: Output, exact: Array, precision: Precision) -> bool:
        """Whether the model and the interpreter agree once they break near ties alike."""
        name, want = output.name, output.want
        if want is not exact and not agrees(name, exact, want, precision, witness=exact):
            return False
        replayed = output.aligned(self.same_ties().get(name))
        return replayed is not None and agrees(name, output.got, replayed, precision)

    def _type_problem(self, got: Array, want: Array) -> str | None:
        """Say how the element types differ. Core ML's recordings hold integers as floats."""
        if self.has_32_bits and got.dtype == np.int32 and want.dtype.kind in "iu":
            return None
        both_floats = got.dtype.kind == want.dtype.kind == "f"
        if is_text(got) == is_text(want) and (
            got.dtype == want.dtype or both_floats or is_text(got) or self.run.recorded is not None
        ):
            return None
        return f"the type is {got.dtype}, not {want.dtype}"


def _measured(output: Output, tolerance: Tolerance) -> Comparison:
    got, want = output.got, output.want
    if got.shape != want.shape:
        problem = f"the shape is {shape_text(got.shape)}, not {shape_text(want.shape)}"
        return Comparison(output.name, problem, Difference(), tolerance)
    difference = measure(got, want)
    return Comparison(
        output.name,
        tolerance.problem(got, want, output.cropped_zeros),
        replace(difference, compared=difference.compared + output.cropped_zeros),
        tolerance,
        is_discrete=got.dtype.kind in "biu",
        worst=tolerance.worst(got, want),
    )


def _gain_problem(got: Array, want: Array, exact: Array) -> str | None:
    """Detect a recording that is off by a factor, which the wide tolerance of int8 would hide."""
    if want is exact or exact.shape != want.shape or want.size < 16 or is_text(want):
        return None
    error, size = norm(distance(exact, want)), norm(magnitudes(want))
    drift = min(scale_error(exact, want), scale_error(got, want))
    if drift > max(_LARGEST_GAIN * size, 0.9 * error):
        return f"the recorded values are off by a factor, of about {drift / size:.0%}"
    return None


def recorded_precision(run: Run) -> Precision:
    """Estimate the precision in which the expected outputs were recorded.

    A source that computes in fp16 was probably recorded so, unless the values say otherwise.
    """
    types = [port.dtype for port in run.source.interface.inputs]
    types += [stored.weight.dtype for stored in run.source.program.stored_weights()]
    has_half = np.dtype(np.float16) in types
    if run.exact is None:
        return FP16 if has_half else FP32
    pairs = [(run.exact[name], want) for name, want in run.wanted.items() if name in run.exact]
    if all(
        elementwise(exact, want).outside(exact, want).sum() <= _OUTLIER_SHARE * want.size
        for exact, want in pairs
        if exact.shape == want.shape
    ):
        return FP32
    return FP16 if has_half or _rounds_to_half(run, run.exact) else FP32


def _rounds_to_half(run: Run, exact: Mapping[str, Array]) -> bool:
    rounded = run.reinterpret(None, true_half=True)
    return any(
        rounded[name].shape != array.shape or distance(rounded[name], array).any()
        for name, array in exact.items()
    )
