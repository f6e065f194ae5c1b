"""The callable model that `ir2onnx.load` returns."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from typing import Protocol, Self

from ir2onnx.error_handling import python_call
from ir2onnx.formatting import counted, names_text
from ir2onnx.sessions.features import by_input
from ir2onnx.sessions.functions import Functions
from ir2onnx.sessions.shared_lock import SharedLock
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port, state_output


class Reader(Protocol):
    def read(self, given: Mapping[str, object], diagnostics: Diagnostics) -> dict[str, object]:
        """Replace pictures and paths by arrays."""


class Session:
    """Call it with the inputs by keyword, by position or as one mapping; outputs come by name.

    An image input also takes a Pillow image or a path. States start at zero and are carried from
    call to call. Threads may share a session: on the CPU, calls without states run side by side.
    """

    def __init__(
        self,
        functions: Functions,
        cleanup: ExitStack,
        reader_of: Callable[[Sequence[Port]], Reader],
    ) -> None:
        self._functions = functions
        self._runner = functions.first
        # A session from `function` keeps alive the one whose collection closes the files.
        self._owner: Session | None = None
        self._lock = SharedLock()
        self._reader_of = reader_of
        self._reader = reader_of(self._runner.interface.inputs)
        self._close = weakref.finalize(self, cleanup.close)

    @property
    def inputs(self) -> dict[str, Port]:
        """By name and in order, without the states. Each has a `dtype` and a `shape`."""
        return {port.name: port for port in self._runner.interface.inputs if port.kind != "state"}

    @property
    def outputs(self) -> tuple[str, ...]:
        states = {state_output(port.name) for port in self._runner.states}
        return tuple(name for name in self._runner.interface.outputs if name not in states)

    @property
    def labels(self) -> tuple[str, ...] | tuple[int, ...]:
        """A classifier's labels, in the order of its probabilities."""
        return self._runner.interface.labels

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the states. Pass it with the inputs of a later call to go on from here."""
        with self._lock.exclusive():
            return self._open().state(self._runner)

    def __call__(self, /, *positional: object, **named: object) -> dict[str, Array]:
        with python_call() as diagnostics:
            given = self._reader.read(self._by_name(positional, named), diagnostics)
            with self._lock.shared() if self._runner.is_reentrant else self._lock.exclusive():
                return self._open().run(self._runner, given, diagnostics)

    def function(self, name: str) -> Session:
        """The session of a function that was converted together with this one.

        The two share their states, and closing one closes both.
        """
        with python_call() as diagnostics, self._lock.exclusive():
            other = copy(self)
            other._runner, other._owner = self._open().runner(str(name), diagnostics), self
            other._reader = self._reader_of(other._runner.interface.inputs)
            return other

    def reset(self) -> None:
        """Set the states to zero."""
        with self._lock.exclusive():
            self._functions.reset()

    def close(self) -> None:
        """Remove the temporary files now, rather than when the session is collected."""
        with self._lock.exclusive():
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ir2onnx session ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

    def _open(self) -> Functions:
        if not self._close.alive:
            raise SourceError("the session is closed", hint="load the model again")
        return self._functions

    def _by_name(
        self, positional: tuple[object, ...], named: dict[str, object]
    ) -> dict[str, object]:
        if not positional:
            return named
        if len(positional) == 1 and (whole := by_input(self.inputs, positional[0])) is not None:
            given = whole
        elif len(positional) <= len(self.inputs):
            given = dict(zip(self.inputs, positional, strict=False))
        else:
            raise SourceError(
                f"the model takes {counted(len(self.inputs), 'input')}, not {len(positional)}",
                hint=f"they are {names_text(self.inputs)}",
            )
        if twice := given.keys() & named.keys():
            raise SourceError(f"{names_text(sorted(twice))} is given twice")
        return {str(name): value for name, value in (given | named).items()}
