"""The runs of a check: their inputs, and what each should give."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ir2onnx.inputs.samples import Sampler
from ir2onnx.parity.decoding import decoding_steps
from ir2onnx.parity.rounding import STATE_OPS, Rounding
from ir2onnx.parity.tolerances import Precision
from ir2onnx.sessions.feeds import checked_feeds, zero_states
from ir2onnx.sessions.runner import Runner
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Observer, Port, Site, state_output

STATE_STEPS = 3
HALF_MAX = float(np.finfo(np.float16).max)
HALF_TINY = float(np.finfo(np.float16).smallest_normal)


@dataclass
class Run:
    """`exact` is what the interpreter gives, if it can; `sites` are its tensors and their bytes.

    `extreme` says that one of them was too large for fp16, or as a whole too small.
    """

    source: OpenSource
    label: str
    feeds: dict[str, Array]
    recorded: dict[str, Array] | None = None
    exact: dict[str, Array] | None = None
    sites: dict[Site, int] = field(default_factory=dict)
    float_sites: set[Site] = field(default_factory=set)
    extreme: bool = False
    first_nan: Site | None = None
    _roundings: dict[Precision, Rounding] = field(default_factory=dict)

    @property
    def wanted(self) -> dict[str, Array]:
        return (self.exact or {}) if self.recorded is None else self.recorded

    def interpret(self, diagnostics: Diagnostics) -> None:
        self.exact = self.source.interpret(self.feeds, diagnostics, observe=self._note)

    def again(self, observe: Observer | None, true_half: bool = False) -> dict[str, Array]:
        return self.source.interpret(
            self.feeds, Diagnostics(), observe=observe, true_half=true_half
        )

    def rounding(self, precision: Precision) -> Rounding:
        made = Rounding(self.source, self.feeds, precision, cost=sum(self.sites.values()))
        return self._roundings.setdefault(precision, made)

    def _note(self, site: Site, array: Array) -> None:
        self.sites[site] = array.nbytes
        if array.dtype.kind == "f" and array.size:
            self.float_sites.add(site)
            if site.op not in STATE_OPS:
                self._note_range(site, array)

    def _note_range(self, site: Site, array: Array) -> None:
        peak = max(float(array.max()), -float(array.min()))
        if math.isnan(peak):
            self.first_nan = self.first_nan or site
        if not math.isfinite(peak):  # An infinite mask is the same in fp16.
            peak = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
        self.extreme |= peak > HALF_MAX or 0 < peak < HALF_TINY


def sampled_runs(source: OpenSource, runner: Runner, diagnostics: Diagnostics) -> Iterator[Run]:
    """Several sizes, and several steps at each if there are states.

    Each step starts from the interpreter's states, so it can be judged and traced alone.
    """
    ports = _narrowed(source.interface.inputs, runner.interface.inputs)
    states = [port.name for port in ports if port.kind == "state"]
    sampler = Sampler(ports, runner.model)
    candidates, refusals = sampler.shapes(), []
    for index, shapes in enumerate(candidates):
        carried = zero_states(ports, sampler.inputs(shapes)) if states else {}
        for step in range(STATE_STEPS if states else 1):
            label = f"sample {index + 1}" + (f", step {step + 1}" if states else "")
            feeds = checked_feeds(ports, sampler.inputs(shapes, step) | carried)
            run = Run(source, label, feeds)
            try:
                run.interpret(diagnostics)
            except SourceError as error:
                # A model's declared sizes may include some that it cannot run.
                refusals += [] if step else [error]
                if len(refusals) == len(candidates):
                    raise refusals[0] from None
                first = error.diagnostics[0]
                diagnostics.warn(f"{label} was left out: {first.message}", first.span)
                break
            yield run
            carried |= _states_after(run.wanted, states)
    if runner.split and runner.model:
        yield from _decoding_runs(source, ports, runner.model, diagnostics)


def _decoding_runs(
    source: OpenSource, ports: Sequence[Port], model: Path, diagnostics: Diagnostics
) -> Iterator[Run]:
    states = [port.name for port in ports if port.kind == "state"]
    carried: dict[str, Array] = {}
    for step, feeds in enumerate(decoding_steps(ports, model)):
        label = f"decoding, step {step + 1}"
        try:
            run = Run(
                source, label, checked_feeds(ports, zero_states(ports, feeds) | feeds | carried)
            )
            run.interpret(diagnostics)
        except SourceError as error:
            first = error.diagnostics[0]
            diagnostics.warn(f"{label} was left out: {first.message}", first.span)
            return
        yield run
        carried |= _states_after(run.wanted, states)


def _states_after(outputs: Mapping[str, Array], states: Sequence[str]) -> dict[str, Array]:
    return {name: outputs[state_output(name)] for name in states if state_output(name) in outputs}


def _narrowed(ports: Sequence[Port], of_model: Sequence[Port]) -> list[Port]:
    """A model may have been converted for one of the shapes that its source allows."""
    fixed = {port.name: port.shape for port in of_model if None not in port.shape}
    return [
        replace(port, shape=fixed[port.name])
        if None in port.shape and len(fixed.get(port.name, ())) == len(port.shape)
        else port
        for port in ports
    ]
