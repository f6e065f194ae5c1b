"""Parses functions and expressions by descent. It recurses only where the text nests."""

from __future__ import annotations

import re
from collections.abc import Callable

from irsource.errors import SourceError
from irsource.source import Span
from irsource.text.cursor import Cursor, CutOff
from relay2onnx.text import literals
from relay2onnx.text.names import Scopes
from relay2onnx.text.syntax import (
    PRELUDE_CONSTRUCTOR,
    Application,
    Body,
    Conditional,
    Constructor,
    Expression,
    Function,
    Global,
    Meta,
    Operator,
    Projection,
    RawAttribute,
    Scalar,
    Tuple,
    Variable,
    refused,
)
from relay2onnx.text.types import TypeParser

GLOBAL = re.compile(r"@((?:[\w.:-]|/(?![*/]))++)")
_NODE = re.compile(r"(%[\w.]++)\s*+=(?!=)")
_ATTRIBUTE = re.compile(r"([A-Za-z_][\w.]*+)\s*+=")
_FIELD = re.compile(r"\.(\d{1,9})")
# Old releases print a constructor that is passed as a function with the types of its fields.
_FIELD_TYPES = re.compile(r"\((?:Tensor\[|(?:float|u?int)\d++\)|bool\)|A, List\[)")
_REFERENCE_OPERATORS = frozenset({"ref", "ref_create", "ref_read", "ref_write"})


class Parser:
    """A recursive-descent parser for Relay's functions and expressions.

    `cut_off` is set once `partial` has let a function end early.
    """

    def __init__(self, cursor: Cursor, partial: bool) -> None:
        self.cursor = cursor
        self.scopes = Scopes(cursor)
        self.constructors: set[str] = set()
        self.cut_off: CutOff | None = None
        self._partial = partial
        self._types = TypeParser(cursor)
        self._free: list[Variable] = []
        self._used: list[Variable] = []
        self._callees: list[Expression] = []
        self._size = self._operators = 0
        self._uses_lists = False

    def signature(self) -> list[Variable]:
        """Parse from the type parameters to the opening brace, dropping function attributes."""
        cursor = self.cursor
        if cursor.peek("["):
            cursor.skip_balanced()
        parameters = [found for found in cursor.items("(", ")", self._parameter) if found]
        if cursor.accept("->"):
            self._types.type()
        if not cursor.peek("{"):
            raise cursor.expected("`{`")
        return parameters

    def definition(self, parameters: list[Variable], span: Span) -> Function:
        """The body of a function that no other encloses. Free variables join its parameters."""
        self._free, self._used, self._uses_lists = [], [], False
        with self.scopes.function():
            function = self._function(parameters, span, lambda: self._outermost(braced=True))
        function.uses_lists = self._uses_lists
        function.parameters += self._free
        return function

    def bare_expression(self) -> Function:
        """A text with no `def`, as a function of its free variables."""
        self._free, self._used = [], []
        span = Span(self.cursor.source, self.cursor.pos, self.cursor.pos + 1)
        with self.scopes.function():
            function = self._function([], span, lambda: self._outermost(braced=False))
        body = function.body
        inner = body.result.value if isinstance(body.result, Variable) else body.result
        if isinstance(inner, Function):
            function.parameters = [Variable(p.name, p.span, p.type) for p in inner.parameters]
            body.result = Application(body.result, list(function.parameters), span)
            function.callees.append(inner)
        function.parameters += self._free
        return function

    def _outermost(self, braced: bool) -> Body:
        cursor = self.cursor
        bindings: list[Variable] = []
        result = None
        try:
            if braced:
                cursor.expect("{")
            self._statements(bindings)
            if not braced and cursor.peek("fn"):
                return Body(bindings, self._lambda(lambda: self._outermost(braced=True)))
            result = self._expression()
            if braced:
                cursor.accept(";")
                cursor.expect("}")
            elif isinstance(result, Variable) and bindings and result is not bindings[-1]:
                raise cursor.expected("`=`")
            return Body(bindings, result)
        except CutOff as cut:
            whole = [v for v in bindings if not isinstance(v.value, Function)]
            last = result if isinstance(result, Operator | Application | Tuple) else None
            if not self._partial or not (last or whole):
                raise
            self.cut_off = cut
            cursor.advance_to(len(cursor.text))
            return Body(bindings, last or whole[-1])

    def _function(
        self, parameters: list[Variable], span: Span, body: Callable[[], Body]
    ) -> Function:
        outer = self._size, self._operators, self._callees
        self._size, self._operators, self._callees = 0, 0, []
        with self.scopes.scope():
            for parameter in parameters:
                self.scopes.bind(parameter)
            parsed = body()
        function = Function(parameters, parsed, span, self._size, self._operators, self._callees)
        self._size, self._operators, self._callees = outer
        return function

    def _lambda(self, body: Callable[[], Body]) -> Function:
        start = self.cursor.pos
        self.cursor.expect("fn")
        span = self.cursor.span_from(start)
        return self._function(self.signature(), span, body)

    def _parameter(self) -> Variable | None:
        if self.cursor.match(_ATTRIBUTE):
            literals.attribute_value(self.cursor)
            return None
        return self._declaration()

    def _declaration(self) -> Variable:
        variable = self.scopes.new_variable()
        if self.cursor.peek("{"):
            self.cursor.skip_balanced()
        variable.type = self._types.type() if self.cursor.accept(":") else self._types.commented()
        return variable

    def _braced(self) -> Body:
        self.cursor.expect("{")
        body = self._body()
        self.cursor.accept(";")
        self.cursor.expect("}")
        return body

    def _body(self) -> Body:
        bindings: list[Variable] = []
        with self.cursor.nested(), self.scopes.scope():
            self._statements(bindings)
            return Body(bindings, self._expression())

    def _statements(self, bindings: list[Variable]) -> None:
        cursor = self.cursor
        while True:
            if node := cursor.match(_NODE):
                variable = self._node(node)
            elif cursor.accept("let"):
                variable = self._let()
            elif cursor.accept("free_var"):
                self._free.append(self._declaration())
                self.scopes.bind(self._free[-1], outlives_scope=True)
                cursor.accept(";")
                continue
            else:
                return
            if not cursor.accept(";") and cursor.at_end and cursor.text[cursor.last_end - 1] != ")":
                raise cursor.expected("`;`")
            bindings.append(variable)

    def _node(self, node: re.Match[str]) -> Variable:
        variable = self.scopes.node(node[1], Span(self.cursor.source, *node.span(1)))
        mark = len(self._used)
        variable.value = self._expression()
        earlier = (used for used in self._used[mark:] if used.span.start < node.start())
        variable.needs = tuple(dict.fromkeys(earlier))
        self.scopes.bind(variable, outlives_scope=True)
        return variable

    def _let(self) -> Variable:
        variable = self._declaration()
        self.cursor.expect("=")
        may_recurse = self.cursor.peek("fn")
        if may_recurse:
            self.scopes.bind(variable)
        variable.value = self._expression()
        if not may_recurse:
            self.scopes.bind(variable)
        return variable

    def _expression(self) -> Expression:
        cursor, start = self.cursor, self.cursor.pos
        self._size += 1
        found = self._primary()
        if path := self._path():
            found = Projection(found, path, cursor.span_from(start))
        # Old releases print no semicolons, so a bracket after a space starts the next statement.
        while cursor.pos == cursor.last_end and cursor.peek("("):
            span = cursor.span_from(start)
            self._callees.append(found)
            found = Application(found, cursor.items("(", ")", self._expression), span)
            if path := self._path():
                found = Projection(found, path, span)
        return found

    def _path(self) -> list[int]:
        path = []
        while field := self.cursor.match(_FIELD):
            path.append(int(field[1]))
        return path

    def _primary(self) -> Expression:
        cursor, start = self.cursor, self.cursor.pos
        if cursor.peek("%"):
            variable = self.scopes.use()
            if variable.value:
                self._used.append(variable)
            return variable
        if cursor.peek("meta"):
            reference = literals.meta_reference(cursor)
            reference.type = self._types.commented()
            return reference
        if number := cursor.match(literals.NUMBER):
            return Scalar(literals.scalar(number, self._types.commented(), cursor.span_from(start)))
        if name := cursor.match(GLOBAL):
            self._uses_lists |= name[1].startswith("tensor_array")
            return Global(name[1], cursor.span_from(start))
        if cursor.peek("("):
            return self._parenthesised()
        if cursor.peek("{"):
            return self._braced()
        if cursor.peek("fn"):
            return self._lambda(self._braced)
        if cursor.peek("if"):
            return self._conditional()
        word = cursor.require(literals.WORD, "an expression")[0]
        return self._named(word, cursor.span_from(start))

    def _parenthesised(self) -> Expression:
        cursor, start = self.cursor, self.cursor.pos
        cursor.expect("(")
        fields: list[Expression] = []
        while not cursor.accept(")"):
            body = self._body()
            fields.append(body if body.bindings else body.result)
            if len(fields) == 1 and cursor.accept(")"):
                return fields[0]
            if not cursor.accept(",") and not cursor.peek(")"):
                raise cursor.expected("`,` or `)`")
        return Tuple(fields, cursor.span_from(start))

    def _conditional(self) -> Conditional:
        cursor, start = self.cursor, self.cursor.pos
        cursor.expect("if")
        span = cursor.span_from(start)
        cursor.expect("(")
        condition = self._body()
        cursor.expect(")")
        then = self._braced()
        cursor.expect("else")
        return Conditional(
            condition, then, self._body() if cursor.peek("if") else self._braced(), span
        )

    def _named(self, word: str, span: Span) -> Expression:
        cursor = self.cursor
        if word == "match":
            cursor.accept("?")
            for opener in "({":
                if not cursor.peek(opener):
                    raise cursor.expected(f"`{opener}`")
                cursor.skip_balanced()
            self.scopes.note_skipped(cursor.span_from(span.start))
            return refused("`match` on an algebraic data type", span)
        if PRELUDE_CONSTRUCTOR.fullmatch(word):
            if cursor.pos == cursor.last_end and _FIELD_TYPES.match(cursor.text, cursor.pos):
                cursor.skip_balanced()
            self._uses_lists = True
            return Constructor(word, span)
        is_constructor = word in self.constructors or word[0].isupper()
        if is_constructor or word in _REFERENCE_OPERATORS:
            if cursor.pos == cursor.last_end and cursor.peek("("):
                cursor.skip_balanced()
            kind = "an algebraic data type" if is_constructor else "a mutable reference"
            return refused(f"`{word}` works on {kind}, which", span)
        self._operators += 1
        call = Operator(word, [], {}, None, None, span)
        cursor.items("(", ")", lambda: self._argument(call))
        call.type = self._types.commented()
        return call

    def _argument(self, call: Operator) -> None:
        if attribute := self.cursor.match(_ATTRIBUTE):
            self._attribute(call.attributes, attribute)
            return
        operand = self._expression()
        if isinstance(operand, Meta) and operand.kind.endswith("Attrs"):
            call.attribute_object = operand
        else:
            call.operands.append(operand)

    def _attribute(self, attributes: dict[str, RawAttribute], name: re.Match[str]) -> None:
        if name[1] in attributes:
            raise SourceError(
                f"`{name[1]}` is given twice", Span(self.cursor.source, *name.span(1))
            )
        attributes[name[1]] = literals.attribute_value(self.cursor)
