"""The engine for split states on the CPU, where each cache is written in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from onnxruntime import InferenceSession, OrtValue

from ir2onnx.sessions.runtime import running
from irsource.arrays import Array
from irsource.errors import Diagnostics
from irsource.frontend import state_output


class InPlaceEngine:
    """Each state in `in_place` is one array, bound as both its input and its output.

    The engine takes over the array that it is fed for such a state, and does not copy it.
    """

    def __init__(
        self, session: InferenceSession, states: Sequence[str], in_place: Collection[str]
    ) -> None:
        self._session = session
        self._names = frozenset(states)
        self._in_place = frozenset(in_place)
        aliased = set(map(state_output, in_place))
        self._outputs = [out.name for out in session.get_outputs() if out.name not in aliased]
        self._copied = [name for name in states if state_output(name) in self._outputs]
        self._state: dict[str, Array] = {}
        # One binding serves all runs. It lists results in the order of their first binding.
        self._binding = session.io_binding()
        self._release_outputs()

    def run(self, feeds: Mapping[str, Array], diagnostics: Diagnostics) -> dict[str, Array]:
        with running() as options:
            # The runtime looks this up for each run, which takes 0.1 ms if it is not set.
            options.add_run_config_entry("gpu_graph_id", "-1")
            for name, array in feeds.items():
                if name in self._names:
                    self._carry(name, array if name in self._in_place else array.copy())
                else:
                    self._binding.bind_cpu_input(name, array)
            try:
                self._session.run_with_iobinding(self._binding, options)
                results = self._binding.get_outputs_as_ortvaluevector()
                outputs = {name: results[i].numpy() for i, name in enumerate(self._outputs)}
            finally:
                self._release_outputs()
            for name in self._copied:
                self._carry(name, outputs.pop(state_output(name)))
        return outputs

    def state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._state.items()}

    def buffers(self) -> Mapping[str, Array]:
        """The states themselves, for the engine of another function to go on with."""
        return self._state

    def _carry(self, name: str, array: Array) -> None:
        self._state[name] = array
        value = OrtValue.ortvalue_from_numpy(array)
        self._binding.bind_ortvalue_input(name, value)
        if name in self._in_place:
            self._binding.bind_ortvalue_output(state_output(name), value)

    def _release_outputs(self) -> None:
        """The caller keeps the last results, so the next run must allocate new ones."""
        for name in self._outputs:
            self._binding.bind_output(name)
