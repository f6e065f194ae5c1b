"""A model that is ready to run, whatever computes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ir2onnx.metadata import ModelInfo, read_metadata
from ir2onnx.options import SessionOptions
from ir2onnx.sessions.data_file_check import check_loaded_pair, check_pair
from ir2onnx.sessions.engine import Engine, HostEngine
from ir2onnx.sessions.feeds import checked_feeds, filled, zero_states
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Interface, Port, state_output
from irsource.split_states import SplitState, join_arrays, split_arrays

if TYPE_CHECKING:
    from ir2onnx.sessions.providers import Started


@dataclass
class Runner:
    """`model` is the ONNX file that runs, and `source` the program it came from, if known.

    `interface` is the source's. The engine sees each state in `split` as its parts.
    """

    engine: Engine
    interface: Interface
    model: Path | None = None
    source: OpenSource | None = None
    decisions: Sequence[Mapping[str, Any]] = ()
    function: str = ""
    split: Sequence[SplitState] = ()
    siblings: Mapping[str, str] = field(default_factory=dict)
    group: str = ""
    # Whether several threads may be in `run` at once.
    is_reentrant: bool = False
    _carrying: bool = False

    @property
    def states(self) -> list[Port]:
        return [port for port in self.interface.inputs if port.kind == "state"]

    @property
    def files(self) -> tuple[Path, ...]:
        """What the model is read from."""
        if self.source:
            return self.source.files
        return (self.model, Path(f"{self.model}.data")) if self.model else ()

    def run(
        self,
        given: Mapping[str, object],
        diagnostics: Diagnostics,
        handed: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """The outputs other than states. States start at zero and are carried, unless given.

        `handed` holds what `hand_over` gave for the states that another function wrote last.
        """
        feeds = checked_feeds(self.interface.inputs, given)
        feeds = {**(handed or {}), **split_arrays(feeds, self.split)}
        outputs = self.engine.run(
            feeds if self._carrying else self._zeros(feeds) | feeds, diagnostics
        )
        self._carrying = True
        return outputs

    def step(self, given: Mapping[str, object], diagnostics: Diagnostics) -> dict[str, Array]:
        """Like `run`, with every output of the model: each state is there as NAME_out."""
        outputs = self.run(given, diagnostics)
        outputs |= {state_output(name): array for name, array in self.state().items()}
        return {name: outputs[name] for name in self.interface.outputs}

    def state(self) -> dict[str, Array]:
        if self._carrying:
            return join_arrays(self.engine.state(), self.split)
        return {port.name: filled(port, 0) for port in self.states}

    def hand_over(self, names: Sequence[str], other: Runner) -> dict[str, Array]:
        """These states as the engine of `other` takes them, and without a copy if possible."""
        held = getattr(self.engine, "buffers", self.engine.state)()
        handed: dict[str, Array] = {}
        for name in names:
            mine, theirs = ([s for s in each.split if s.name == name] for each in (self, other))
            keys = [part.input for state in mine for part in state.parts] or [name]
            arrays = {key: held[key] for key in keys}
            handed |= arrays if mine == theirs else split_arrays(join_arrays(arrays, mine), theirs)
        return handed

    def _zeros(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """`np.zeros` takes no memory until it is written, and a cache is mostly empty."""
        split = {state.name for state in self.split}
        parts = {p.input: np.zeros(p.shape, p.dtype) for s in self.split for p in s.parts}
        others = [port for port in self.interface.inputs if port.name not in split]
        return parts | zero_states(others, feeds)

    def reset(self) -> None:
        self._carrying = False


def _state_names(interface: Interface) -> list[str]:
    return [port.name for port in interface.inputs if port.kind == "state"]


def reference_runner(source: OpenSource, *, true_half: bool = False) -> Runner:
    interface = source.interface
    engine = HostEngine(partial(source.interpret, true_half=true_half), _state_names(interface))
    return Runner(engine, interface, source=source, function=source.program.function)


def onnx_runner(
    model: Path, options: SessionOptions, diagnostics: Diagnostics, source: OpenSource | None = None
) -> Runner:
    from ir2onnx.sessions.providers import start

    try:
        started = start(model, options, diagnostics)
    except SourceError:
        check_pair(model)  # If that is the cause, it says so more clearly.
        raise
    properties = started.session.get_modelmeta().custom_metadata_map
    check_loaded_pair(model, properties)
    info = model_info(started)
    if info.random_weights and source is None:
        diagnostics.warn(
            f"{model} was converted with random weights, so its outputs mean nothing",
            hint="convert it again with the real weights",
        )
    return replace(started_runner(started, info), model=model, source=source)


def model_info(started: Started) -> ModelInfo:
    from ir2onnx.sessions.runtime import inputs_of, port_of

    return read_metadata(
        started.session.get_modelmeta().custom_metadata_map,
        [port_of(value) for value in inputs_of(started.session)],
        [port_of(value).name for value in started.session.get_outputs()],
    )


def started_runner(started: Started, info: ModelInfo) -> Runner:
    parts = {state.name: [part.input for part in state.parts] for state in info.split}
    names = [part for name in _state_names(info.interface) for part in parts.get(name, [name])]
    in_place = [part.input for state in info.split for part in state.parts if part.in_place]
    engine = started.engine(names, in_place)
    return Runner(
        engine,
        info.interface,
        function=info.function,
        split=info.split,
        siblings=info.siblings,
        group=info.group,
        is_reentrant=started.is_on_host and not names,
    )
