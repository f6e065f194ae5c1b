"""One run of a check: its inputs, and what they should give."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ir2onnx.parity.rounding import PerturbedRuns, is_stored
from ir2onnx.parity.tolerances import Precision
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics
from irsource.frontend import Observer, Site

HALF_MAX = float(np.finfo(np.float16).max)
HALF_TINY = float(np.finfo(np.float16).smallest_normal)


@dataclass
class Run:
    """One set of inputs, with the recorded outputs and what the interpreter makes of them.

    `exact` holds the interpreter's outputs, if it can run. `sites` maps its tensors to their bytes.
    `exceeds_fp16` says that one of them was too large for fp16, or as a whole too small.
    """

    source: OpenSource
    label: str
    feeds: dict[str, Array]
    recorded: dict[str, Array] | None = None
    exact: dict[str, Array] | None = None
    sites: dict[Site, int] = field(default_factory=dict)
    float_sites: set[Site] = field(default_factory=set)
    exceeds_fp16: bool = False
    first_nan: Site | None = None
    _perturbed_runs: dict[Precision, PerturbedRuns] = field(default_factory=dict)

    @property
    def wanted(self) -> dict[str, Array]:
        return (self.exact or {}) if self.recorded is None else self.recorded

    def interpret(self, diagnostics: Diagnostics) -> None:
        self.exact = self.source.interpret(self.feeds, diagnostics, observe=self._record)

    def reinterpret(self, observe: Observer | None, true_half: bool = False) -> dict[str, Array]:
        return self.source.interpret(
            self.feeds, Diagnostics(), observe=observe, true_half=true_half
        )

    def perturbed_runs(self, precision: Precision) -> PerturbedRuns:
        made = PerturbedRuns(self.source, self.feeds, precision, cost=sum(self.sites.values()))
        return self._perturbed_runs.setdefault(precision, made)

    def _record(self, site: Site, array: Array) -> None:
        self.sites[site] = array.nbytes
        if array.dtype.kind == "f" and array.size:
            self.float_sites.add(site)
            if not is_stored(site):
                self._record_range(site, array)

    def _record_range(self, site: Site, array: Array) -> None:
        peak = max(float(array.max()), -float(array.min()))
        if math.isnan(peak):
            self.first_nan = self.first_nan or site
        if not math.isfinite(peak):  # An infinite mask is the same in fp16.
            peak = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
        self.exceeds_fp16 |= peak > HALF_MAX or 0 < peak < HALF_TINY
