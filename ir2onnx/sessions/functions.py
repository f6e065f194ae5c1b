"""The functions of one model, such as `prefill` and `infer`, running on one set of states."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ir2onnx.sessions.runner import Runner
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, suggest


class Functions:
    """Opens each function when it is first asked for. A state stays with its last writer."""

    def __init__(
        self, first: Runner, names: Sequence[str], open_other: Callable[[str, Diagnostics], Runner]
    ) -> None:
        self.first = first
        self._names = names
        self._open_other = open_other
        self._runners = {first.function: first}
        self._holders: dict[str, Runner] = {}

    def runner(self, name: str, diagnostics: Diagnostics) -> Runner:
        if name not in self._runners:
            if name not in self._names:
                alone = "convert or load it with all the functions that you need, as in "
                raise SourceError(
                    f"the model has no function `{name}`",
                    hint=suggest(name, self._names, "functions")
                    if self._names
                    else alone + f"--function {self.first.function or 'main'},{name}",
                )
            self._runners[name] = self._open_other(name, diagnostics)
        return self._runners[name]

    def run(
        self, runner: Runner, given: Mapping[str, object], diagnostics: Diagnostics
    ) -> dict[str, Array]:
        if not self._names:  # There is no other function to share the states with.
            return runner.run(given, diagnostics)
        names = [port.name for port in runner.states]
        carried: dict[str, Array] = {}
        for holder in self._runners.values():
            held = [name for name in names if self._holders.get(name) is holder]
            if held and holder is not runner:
                carried |= holder.hand_over(held, runner)
        outputs = runner.run(given, diagnostics, carried)
        self._holders |= dict.fromkeys(names, runner)
        return outputs

    def state(self, runner: Runner) -> dict[str, Array]:
        holders = {port.name: self._holders.get(port.name, runner) for port in runner.states}
        held = {id(holder): holder for holder in holders.values()}
        states = {key: holder.state() for key, holder in held.items()}
        return {name: states[id(holder)][name] for name, holder in holders.items()}

    def reset(self) -> None:
        self._holders.clear()
        for runner in self._runners.values():
            runner.reset()

    def release(self) -> None:
        """Windows cannot delete a file that a session still maps."""
        for runner in self._runners.values():
            del runner.engine
