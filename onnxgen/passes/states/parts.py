"""Keeps track of the inputs and outputs that replace a state, and names them at the end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from irsource.arrays import DType
from irsource.frontend import state_output
from irsource.split_states import Layout, SplitState, StatePart
from onnxgen.ir.graph import CONTRIB, Graph, Value

GROUP_QUERY_ATTENTION = f"{CONTRIB}GroupQueryAttention"


@dataclass(eq=False)
class Part:
    """One input and output of a split state. Its name is provisional until `Ports.finish`."""

    input: Value
    output_name: str
    layout: Layout | None = None


@dataclass(frozen=True)
class Parts:
    """The parts of the source's state `name`, which has this type and shape."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    parts: list[Part]


@dataclass
class Ports:
    """The outputs of `graph` by name, and the states that have been split."""

    graph: Graph
    output_names: list[str]
    states: list[Parts] = field(default_factory=list)

    @property
    def parts(self) -> Iterable[Part]:
        return (part for state in self.states for part in state.parts)

    def part_of(self, value: Value) -> Part | None:
        return next((part for part in self.parts if part.input is value), None)

    def output(self, name: str) -> Value:
        return self.graph.sink[self.output_names.index(name)]

    def set_output(self, name: str, value: Value) -> None:
        self.graph.sink.set_input(self.output_names.index(name), value)

    def replace_state(
        self, whole: Value, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        """Put the parts where the state's input and output were."""
        name, graph = whole.label or "", self.graph
        taken = {*(value.label for value in graph.inputs), *self.output_names}
        stem = f"{name}_"
        while any({f"{stem}{i}", state_output(f"{stem}{i}")} & taken for i in range(len(inputs))):
            stem += "_"
        parts = []
        for index, value in enumerate(inputs):
            value.label = f"{stem}{index}"
            parts.append(Part(value, state_output(value.label)))
        place = graph.inputs.index(whole)
        graph.inputs[place : place + 1] = inputs
        place, results = self.output_names.index(state_output(name)), graph.outputs
        results[place : place + 1] = outputs
        self.output_names[place : place + 1] = [part.output_name for part in parts]
        graph.set_outputs(results)
        self.states.append(Parts(name, whole.dtype, whole.shape, parts))

    def rearrange(self, part: Part, before: Value, after: Value, layout: Layout) -> None:
        """Give a part a new input and output, which hold its elements in `layout`."""
        before.label = part.input.label
        self.graph.inputs[self.graph.inputs.index(part.input)] = before
        part.input = before
        self.set_output(part.output_name, after)
        part.layout = None if list(layout.perm) == sorted(layout.perm) else layout

    def finish(self) -> list[SplitState]:
        """Describe the states. One that is still a single tensor of its shape keeps its name."""
        for state in self.states:
            first, *others = state.parts
            if not others and not first.layout and first.input.shape == state.shape:
                self.output_names[self.output_names.index(first.output_name)] = state_output(
                    state.name
                )
                first.input.label, first.output_name = state.name, state_output(state.name)
        return [
            SplitState(s.name, s.dtype, s.shape, tuple(map(self._described, s.parts)))
            for s in self.states
        ]

    def _described(self, part: Part) -> StatePart:
        x, in_place = part.input, _is_safe_in_place(part.input, self.output(part.output_name))
        return StatePart(x.label or "", part.output_name, x.dtype, x.shape, part.layout, in_place)


def _is_safe_in_place(before: Value, after: Value) -> bool:
    """Whether one kernel that allows aliasing makes `after`, and nothing else needs `before`."""
    writer = after.node
    if writer is None:
        return after is before
    if writer.op == GROUP_QUERY_ATTENTION:
        # Its fallback reads `before` too, but only rows that the kernel does not write.
        return writer[2 + writer.outputs.index(after)] is before
    return writer.op == "ScatterND" and list(before.uses) == [(writer, 0)]
