"""Finds the first value whose fp16 form spoils an output.

ONNX Runtime's CPU provider computes most fp16 operators in fp32, and would hide it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from functools import cache

import numpy as np

from ir2onnx.parity.compare import Judge
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.models import Model
from ir2onnx.parity.rounding import is_stored
from ir2onnx.parity.runs import HALF_MAX, HALF_TINY, Run
from ir2onnx.parity.tolerances import FP16
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Site

_HINT = "--precision fp32 avoids it, and --precision fp16 keeps risky values in fp32"
_HARM = "which spoils the outputs on fp16 hardware"


class Fp16Check:
    """Simulates fp16 hardware for each run of one model. It warns once, at the first harm."""

    def __init__(self, model: Model, diagnostics: Diagnostics) -> None:
        self._model = model
        self._diagnostics = diagnostics
        self._has_warned = False

    def range_fault(self, judge: Judge) -> Finding | None:
        """Find a value that the model computes in fp16, and that overflows or vanishes to its harm.

        It is a warning where the model has widened the value, or where only its rounding does harm.
        """
        run = judge.run
        if run.exact is None:
            return None
        if not self._model.computes_in_fp16:
            may_warn = run.exceeds_fp16 and not self._has_warned
            if may_warn and (found := _first_harmful(judge, _source_halves(run), rounds=False)):
                self._warn(f"{found[1]}, {_HARM}; this model computes it in fp32", found[0])
            return None
        names = {site.name for site in run.sites}
        halves = self._model.half_values(names, lambda: _source_halves(run))
        if not halves or not _spoils_outputs(judge, halves, {}, rounds=True):
            return None
        if found := _first_harmful(judge, halves, rounds=False):
            return Finding("precision", f"{found[1]}, {_HARM}", found[0], _HINT)
        if not self._has_warned and (found := _first_harmful(judge, halves, rounds=True)):
            # Hardware may keep more bits than this simulation does.
            message = f"rounding `{found[0].name}` to fp16 may spoil the outputs on fp16 hardware"
            self._warn(message, found[0], _HINT)
        return None

    def _warn(self, message: str, site: Site, hint: str | None = None) -> None:
        self._diagnostics.warn(message, site.span, hint=hint)
        self._has_warned = True


def _source_halves(run: Run) -> set[str]:
    """Return the names of the values that are fp16 in the source."""
    names = set()

    def observe(site: Site, array: Array) -> None:
        is_computed = array.dtype == np.float32 and not is_stored(site)
        if is_computed and np.array_equal(array.astype(np.float16), array, True):
            names.add(site.name)

    with suppress(SourceError):  # An overflow can become an index; the names before it will do.
        run.reinterpret(observe, true_half=True)
    return names


def _first_harmful(judge: Judge, halves: Collection[str], rounds: bool) -> tuple[Site, str] | None:
    """Find by bisection the first value whose fp16 form does harm, and say what happens to it.

    Many values leave the range harmlessly, such as a mask or the tail of a softmax.
    """
    events: dict[Site, str] = {}
    if not halves or not _spoils_outputs(judge, halves, events, rounds) or not events:
        return None
    names = [site.name for site in events]

    @cache
    def is_harmful(last: int) -> bool:
        return _spoils_outputs(judge, set(names[: last + 1]), {}, rounds)

    # The first overflow is the usual cause, and two runs can show that.
    overflows = (index for index, event in enumerate(events.values()) if " overflows " in event)
    index = next(overflows, 0)
    if not is_harmful(index) or (index and is_harmful(index - 1)):
        index = bisect_left(range(len(names) - 1), True, key=is_harmful)
    return list(events.items())[index]


def _spoils_outputs(
    judge: Judge, halves: Collection[str], events: dict[Site, str], rounds: bool
) -> bool:
    """Whether the run fails once `halves` have the range of fp16, or its rounding too.

    Each value that this changes is noted in `events`.
    """

    def observe(site: Site, array: Array) -> Array | None:
        if site.name not in halves or array.dtype != np.float32:
            return None
        if rounds:
            events[site] = f"`{site.name}` is rounded"
            return array.astype(np.float16).astype(np.float32)
        size = np.abs(array)
        large, small = (size > HALF_MAX) & (size < np.inf), (size < HALF_TINY) & (size > 0)
        if large.any():
            events[site] = f"`{site.name}` overflows in fp16, at {size[large].max():.6g}"
        elif small.any():
            events[site] = f"`{site.name}` vanishes in fp16, at {size[small].min():.3g}"
        else:
            return None
        return np.where(large | small, array.astype(np.float16), array)

    try:
        return not judge.accepts(judge.run.reinterpret(observe), FP16)
    except SourceError:
        return True
