"""Variable names, which the printer does not escape, and their scopes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from irsource.errors import SourceError, suggest
from irsource.source import Span
from irsource.text.cursor import Cursor, CutOff
from relay2onnx.text.syntax import Variable

_TYPE_START = r"Tensor\[|(?:float|u?int)\d+\b|bool\b"
_PLAIN = re.compile(rf"%(?:[\w.]++|:++(?!{_TYPE_START})(?=\w)|-(?=\w)|/(?![*/]))++")
# Before `: TYPE` a name may hold nearly anything: spaces, brackets, semicolons.
_BEFORE_TYPE = re.compile(r"%(?:(?!, |\) |; | =| /\*| \{)[^\n%]){1,500}?(?=: | \{virtual_device)")
_FIELD = re.compile(r"\.\d{1,9}\Z")
_NUMBERED = re.compile(r"%\d++")
_MOST_FIELDS = 16


class Scopes:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._visible: dict[str, Variable] = {}
        self._hidden: list[tuple[str, Variable | None]] = []
        self._outliving: dict[str, Variable] = {}
        self._odd_lengths: list[int] = []
        self._awaited: dict[str, Variable] = {}
        self.declared: list[Variable] = []

    def new_variable(self) -> Variable:
        cursor, start = self._cursor, self._cursor.pos
        found = cursor.match(_BEFORE_TYPE) or cursor.require(_PLAIN, "a variable")
        name = found[0].rstrip()
        if not _PLAIN.fullmatch(name) and len(name) not in self._odd_lengths:
            self._odd_lengths = sorted([*self._odd_lengths, len(name)], reverse=True)
        variable = Variable(name, cursor.span_from(start))
        self.declared.append(variable)
        return variable

    def note_skipped(self, span: Span) -> None:
        """Record the names that are declared in skipped code.

        The printer numbers a repeated name even if its first use is in code that we skip.
        """
        self.declared += [Variable(name, span) for name in _PLAIN.findall(span.text)]

    def bind(self, variable: Variable, *, outlives_scope: bool = False) -> None:
        self._hidden.append((variable.name, self._visible.get(variable.name)))
        self._visible[variable.name] = variable
        if outlives_scope:
            self._outliving[variable.name] = variable

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = len(self._hidden)
        try:
            yield
        finally:
            while len(self._hidden) > mark:
                name, earlier = self._hidden.pop()
                if earlier:
                    self._visible[name] = earlier
                else:
                    del self._visible[name]

    def use(self) -> Variable:
        """The longest declared name that comes next: `%a.0` is a name or a field of `%a`."""
        cursor, start = self._cursor, self._cursor.pos
        plain = _PLAIN.match(cursor.text, start)
        written = name = plain[0] if plain else "%"
        for length in self._odd_lengths:
            if length > len(name) and cursor.text[start : start + length] in self._visible:
                name = cursor.text[start : start + length]
        for _ in range(_MOST_FIELDS):
            if variable := self._visible.get(name) or self._outliving.get(name):
                cursor.advance_to(start + len(name))
                return variable
            name = _FIELD.sub("", name)
        if isinstance(cut := cursor.expected("the rest of a name"), CutOff):
            raise cut
        span = Span(cursor.source, start, start + len(written))
        if not _NUMBERED.fullmatch(name):
            raise self._undefined(written, span)
        cursor.advance_to(start + len(name))
        return self._awaited.setdefault(name, Variable(name, span))

    def node(self, name: str, span: Span) -> Variable:
        """The variable for `%3 = ...`.

        The printer puts a loop after its arguments, so they can use a node that it prints later.
        """
        variable = self._awaited.pop(name, None) or Variable(name, span)
        variable.span = span
        return variable

    @contextmanager
    def function(self) -> Iterator[None]:
        """The scope of one outermost function.

        Every node that an outermost function uses must be defined somewhere in it.
        """
        self._awaited = {}
        yield
        for name, variable in self._awaited.items():
            raise self._undefined(name, variable.span)

    def _undefined(self, name: str, span: Span) -> SourceError:
        hint = suggest(name, self._visible or self._outliving, "values here")
        return SourceError(f"`{name}` is not defined", span, hint=hint)
