"""What the driver hands to the operators that have side effects or nested blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxgen.ir.graph import Value


@dataclass(eq=False)
class State:
    """`value` is the contents at the statement being lowered."""

    value: Value


@dataclass(frozen=True)
class Nested:
    """`build` lowers a block into the current graph. `written` are the states it may change."""

    build: Callable[[Sequence[Value]], list[Value]]
    written: tuple[State, ...]
