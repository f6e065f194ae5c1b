"""Branches, loops and states. A state that a block writes is carried as one more value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irsource.errors import SourceError
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import differ, show
from onnxgen.ir.graph import Value
from onnxgen.recipes import control_flow


@dataclass(eq=False)
class State:
    """A state of the model. `value` is its contents at the statement being lowered."""

    value: Value


@dataclass(frozen=True)
class Nested:
    """A nested block that has not been lowered yet.

    `build` lowers a block into the current graph. `written` are the states it may change.
    """

    build: Callable[[Sequence[Value]], list[Value]]
    written: tuple[State, ...]


@op("read_state", since=18)
def read_state(b: Builder, input_: State) -> Value:
    return input_.value


@op("write_state", since=18)
def write_state(b: Builder, input_: State, data: Value) -> list[Value]:
    old = input_.value
    if (data.dtype, data.rank) != (old.dtype, old.rank) or any(map(differ, data.dims, old.dims)):
        raise SourceError(
            f"the state is {old.dtype} {show(old.dims)}, "
            f"but `data` is {data.dtype} {show(data.dims)}"
        )
    input_.value = b.refine(data, [size if isinstance(size, int) else None for size in old.dims])
    return []


@op("cond")
def cond(b: Builder, pred: Value, blocks: list[Nested]) -> list[Value]:
    then, otherwise = _two(blocks)
    states = list(dict.fromkeys(then.written + otherwise.written))
    before = _contents(states)
    results = control_flow.branch(
        b,
        pred,
        lambda: _run(then, states, before),
        lambda: _run(otherwise, states, before),
    )
    return _store(states, results)


@op("while_loop")
def while_loop(b: Builder, loop_vars: list[Value], blocks: list[Nested]) -> list[Value]:
    condition, body = _two(blocks)
    if condition.written or not loop_vars:
        raise SourceError("a loop needs variables, and a condition that writes no state")
    states = list(dict.fromkeys(body.written))

    def goes_on(values: Sequence[Value]) -> Value:
        (flag,) = condition.build(_store(states, values))
        return flag

    initial = [*loop_vars, *_contents(states)]
    results = control_flow.loop(b, initial, goes_on, lambda values: _run(body, states, values))
    return _store(states, results)


def _two(blocks: list[Nested]) -> list[Nested]:
    if len(blocks) != 2:
        raise SourceError(f"needs two blocks, but has {len(blocks)}")
    return blocks


def _contents(states: Sequence[State]) -> list[Value]:
    return [state.value for state in states]


def _store(states: Sequence[State], values: Sequence[Value]) -> list[Value]:
    """Put the last of `values` into the states, and return the others."""
    count = len(values) - len(states)
    for state, value in zip(states, values[count:], strict=True):
        state.value = value
    return list(values[:count])


def _run(block: Nested, states: Sequence[State], values: Sequence[Value]) -> list[Value]:
    return [*block.build(_store(states, values)), *_contents(states)]
