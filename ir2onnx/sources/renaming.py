"""--rename: other names for a source's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Interface, Program, state_output

T = TypeVar("T")


@dataclass(frozen=True)
class Renaming:
    """The new name of each input and output that has one. A state's output follows the state."""

    names: Mapping[str, str] = field(default_factory=dict)

    def new(self, name: str) -> str:
        return self.names.get(name, name)

    def old(self, name: str) -> str:
        return next((old for old, new in self.names.items() if new == name), name)

    def by_new_names(self, entries: Mapping[str, T]) -> dict[str, T]:
        return {self.new(name): entry for name, entry in entries.items()}

    def by_old_names(self, entries: Mapping[str, T]) -> dict[str, T]:
        return {self.old(name): entry for name, entry in entries.items()}

    def accepting_old_names(self, entries: Mapping[str, T], wanted: Iterable[str]) -> dict[str, T]:
        """Entries by their new names. Theirs are taken as old if more of them are then `wanted`."""
        names = set(wanted)
        return max(dict(entries), self.by_new_names(entries), key=lambda e: len(names & e.keys()))

    def interface(self, interface: Interface) -> Interface:
        return replace(
            interface,
            inputs=tuple(replace(port, name=self.new(port.name)) for port in interface.inputs),
            outputs=tuple(map(self.new, interface.outputs)),
            output_descriptions=self.by_new_names(interface.output_descriptions),
            output_colors=self.by_new_names(interface.output_colors),
        )


def renaming_of(program: Program, asked: Mapping[str, str], diagnostics: Diagnostics) -> Renaming:
    interface = program.interface
    known = list(dict.fromkeys([*(port.name for port in interface.inputs), *interface.outputs]))
    states = {state_output(p.name): p.name for p in interface.inputs if p.kind == "state"}
    names = {}
    for given, new in asked.items():
        old = given if given in known else given.removeprefix("%")
        if old not in known:
            message = f"`{program.function}` has no input or output `{old}` to rename"
            hint = suggest(old, known, "inputs and outputs")
            if len(program.functions) < 2:
                raise SourceError(message, hint=hint)
            diagnostics.warn(message, hint=hint)  # It may be meant for another function.
        elif old in states and new != state_output(asked.get(states[old], states[old])):
            raise SourceError(
                f"`{old}` is the output of a state, and is named after it",
                hint=f"rename the state, as in --rename {states[old]}=NEW",
            )
        elif new != old:
            names[old] = new
    names |= {out: state_output(names[state]) for out, state in states.items() if state in names}
    renaming = Renaming({old: new for old, new in names.items() if old in known})
    first_with: dict[str, str] = {}
    for old in known:
        if (other := first_with.setdefault(renaming.new(old), old)) != old:
            raise SourceError(
                f"`{other}` and `{old}` would both be named `{renaming.new(old)}`",
                hint="give each input and output a name of its own",
            )
    return renaming
