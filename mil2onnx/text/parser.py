"""A descent parser for the functions, blocks and statements of MIL text."""

from __future__ import annotations

import re
from dataclasses import replace

from irsource.errors import DAMAGED, SourceError, located
from irsource.frontend import Port
from irsource.source import Source, Span
from irsource.text.cursor import Cursor, CutOff
from mil2onnx.model import Function, Model, blank_port, known_opset
from mil2onnx.program import Argument, Block, Operand, Ref, Statement, Variable
from mil2onnx.text.attributes import DEFAULT_VALUES, FLEXIBLE_SHAPES, describe_ports
from mil2onnx.text.types import NAME, RESIDUE, TYPE_START, Declared, parse_type
from mil2onnx.text.values import parse_nested, parse_value

_HEADER = r"\bprogram\s*+\(\s*+\d++\.\d++\s*+\)"
_PROGRAM = re.compile(rf"{_HEADER}(?=\s*+(?:\[\s*+(?:\w+\s*=|\])|\{{|//|\[?\s*+\w*+\s*+\Z))")
_BARE_FUNCTION = re.compile(r"\bfunc\s++[\w@]++\s*+(?:<\w++>\s*+)?\(")
_OPSET = re.compile(r"(ios|CoreML)(\d{1,3})\b")
_VALUE_AHEAD = re.compile(rf"(?:{TYPE_START.pattern})\s*+(?:[<(]|{RESIDUE.pattern})")
_CALL_AHEAD = re.compile(rf"{NAME.pattern}\s*+(?:<\w++>\s*+)?\(")
_WHOLE_STATEMENT = re.compile(r"\)\s*+;|\]\s*+;|->")
# The opset of a text that lost it: the first with every operator that a compiler prints.
ASSUMED_OPSET = 18


def parse_text(source: Source, partial: bool = False) -> Model:
    return _Parser(source, partial).program()


class _Parser:
    def __init__(self, source: Source, partial: bool) -> None:
        start = _PROGRAM.search(source.text) or _BARE_FUNCTION.search(source.text)
        if not start:
            empty = not source.text.strip()
            raise SourceError(
                f"{source.name} is empty" if empty else f"{source.name} holds no MIL program",
                hint="MIL text starts with `program(1.0)` or `program(1.3)`",
            )
        self._bare = start.re is _BARE_FUNCTION
        self.cursor = Cursor(source, start.start() if self._bare else start.end())
        self._partial = partial
        self._opset = ASSUMED_OPSET
        self._functions: dict[str, Function] = {}

    def program(self) -> Model:
        cursor = self.cursor
        try:
            if not self._bare:
                self._attributes({})
                cursor.expect("{")
            self._function()
            while cursor.peek("func"):
                self._function()
            if not self._bare:
                cursor.expect("}")
        except SourceError as error:
            cut_off = self._as_cut_off(error)
            if not (cut_off and self._partial and self._functions):
                raise cut_off or error from None
        return Model(self._functions)

    def _as_cut_off(self, error: SourceError) -> CutOff | None:
        """Report a syntax error near the end as a text that is cut off.

        Whatever stands at the cut, such as `...`, no whole statement follows it.
        """
        if isinstance(error, CutOff):
            return error
        span = error.diagnostics[0].span
        if not span or not self._functions or _WHOLE_STATEMENT.search(span.source.text, span.start):
            return None
        return CutOff(
            f"the text is cut off: {error.diagnostics[0].message}",
            span,
            hint="get the whole file, or pass --partial to convert its whole statements",
        )

    def _function(self) -> None:
        cursor = self.cursor
        cursor.expect("func")
        name, span = self._name("a function's name")
        if name in self._functions:
            raise SourceError(f"the function `{name}` is defined twice", span, hint=DAMAGED)
        stripped = not cursor.peek("<")
        self._opset = ASSUMED_OPSET if stripped else self._opset_clause()
        declared = cursor.items("(", ")", self._declaration)
        parameters = tuple(variable for variable, _ in declared)
        ports = {variable.name: _port(variable, kind) for variable, kind in declared}
        self._attributes(ports)
        statements: list[Statement] = []
        outputs: tuple[Ref, ...] | None = None
        try:
            outputs = self._body(statements)
            cursor.accept(";")
        finally:
            if statements or outputs is not None:
                body = Block(parameters, tuple(statements), outputs or ())
                cut_off = outputs is None
                self._functions[name] = Function(body, ports, stripped=stripped, cut_off=cut_off)

    def _opset_clause(self) -> int:
        cursor = self.cursor
        cursor.expect("<")
        start = cursor.pos
        found = cursor.require(_OPSET, "an opset such as `ios18`")
        span = cursor.span_from(start)
        cursor.expect(">")
        with located(span):
            return known_opset(int(found[2]) + (10 if found[1] == "CoreML" else 0), found[0])

    def _attributes(self, ports: dict[str, Port]) -> None:
        """Parse the attributes of a program or a function. Most are notes to Apple's compiler."""
        cursor = self.cursor

        def attribute() -> None:
            name, span = self._name("an attribute's name")
            cursor.expect("=")
            if name in (FLEXIBLE_SHAPES, DEFAULT_VALUES):
                contents = parse_nested(cursor)
                with located(span):
                    describe_ports(ports, name, contents)
                return
            parse_type(cursor)
            if not cursor.peek("("):
                raise cursor.expected("`(`")
            cursor.skip_balanced()

        if cursor.peek("["):
            cursor.items("[", "]", attribute)

    def _body(self, statements: list[Statement]) -> tuple[Ref, ...]:
        """Fill `statements` one by one, so that a text that is cut off leaves the whole ones."""
        cursor = self.cursor
        cursor.expect("{")
        with cursor.nested():
            while not cursor.accept("}"):
                statements.append(self._statement())
        cursor.expect("->")
        return tuple(cursor.items("(", ")", lambda: Ref(*self._name("an output's name"))))

    def _block(self) -> Block:
        cursor = self.cursor
        cursor.match(NAME)  # coremltools gives each block a label.
        declared = cursor.items("(", ")", self._declaration) if cursor.peek("(") else []
        statements: list[Statement] = []
        outputs = self._body(statements)
        return Block(tuple(variable for variable, _ in declared), tuple(statements), outputs)

    def _name(self, what: str) -> tuple[str, Span]:
        cursor = self.cursor
        found = cursor.require(NAME, what)
        return found[0], Span(cursor.source, found.start(), found.end())

    def _declaration(self) -> tuple[Variable, Declared]:
        declared = parse_type(self.cursor)
        name, span = self._name("a name")
        return Variable(name, declared.type, span), declared

    def _statement(self) -> Statement:
        cursor = self.cursor
        results = []
        if not _CALL_AHEAD.match(cursor.text, cursor.pos):
            results.append(self._declaration()[0])
            while cursor.accept(","):
                results.append(self._declaration()[0])
            cursor.expect("=")
        op, span = self._name("an operator")
        opset = self._opset_clause() if cursor.peek("<") else self._opset
        arguments: dict[str, Argument] = {}
        cursor.items("(", ")", lambda: self._argument(arguments))
        inputs = set(arguments)
        if cursor.peek("["):
            cursor.items("[", "]", lambda: self._attribute(arguments))
        blocks = []
        while cursor.peek("{") or cursor.peek("(") or cursor.text.startswith("block", cursor.pos):
            blocks.append(self._block())
            cursor.accept(",")
        cursor.expect(";")
        attributes = frozenset(arguments.keys() - inputs)
        return Statement(op, tuple(results), arguments, span, opset, tuple(blocks), (), attributes)

    def _key(self, arguments: dict[str, Argument]) -> str:
        name, span = self._name("an argument's name")
        self.cursor.expect("=")
        if name in arguments:
            raise SourceError(f"`{name}` is given twice", span, hint=DAMAGED)
        return name

    def _argument(self, arguments: dict[str, Argument]) -> None:
        cursor = self.cursor
        name = self._key(arguments)
        found = cursor.items("(", ")", self._operand) if cursor.peek("(") else [self._operand()]
        arguments[name] = found[0] if len(found) == 1 else tuple(found)

    def _attribute(self, arguments: dict[str, Argument]) -> None:
        name = self._key(arguments)
        value = parse_value(self.cursor)
        if value is not None and name != "name":
            arguments[name] = value

    def _operand(self) -> Operand:
        cursor = self.cursor
        start = cursor.pos
        if not _VALUE_AHEAD.match(cursor.text, start):
            return Ref(*self._name("a name or a value"))
        value = parse_value(cursor)
        if value is None:
            message = "no operator takes a dict or a tuple"
            raise SourceError(message, cursor.span_from(start), hint=DAMAGED)
        return value


def _port(variable: Variable, declared: Declared) -> Port:
    port = blank_port(variable.name)
    if declared.form in ("list", "dict", "tuple"):
        raise SourceError(
            f"the input `{variable.name}` is a {declared.form}, which is not supported",
            variable.span,
            hint="export the model with tensors as its inputs",
        )
    if declared.form == "pixel_buffer":
        return replace(port, kind="pixel_buffer", color=declared.color)
    return replace(port, kind="state") if declared.form == "state" else port
