"""Evaluates a function symbolically: calls are inlined, and lets and tuples are flattened."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from irsource.errors import SourceError, located, suggest
from irsource.limits import MAX_NESTING
from irsource.source import Span
from relay2onnx.normalize.legacy_ops import widened
from relay2onnx.normalize.loops import Loop
from relay2onnx.normalize.operators import ANNOTATIONS, OperatorReader
from relay2onnx.normalize.prelude import Prelude, accepts, builtin_kind
from relay2onnx.normalize.statements import Emitter, OverLimit
from relay2onnx.normalize.values import (
    Builtin,
    Closure,
    Frame,
    RecursiveCall,
    RecursiveIf,
    StaticList,
    Value,
    as_operand,
    recursive_calls,
    refuse_recursion,
    tensors,
)
from relay2onnx.program import Operand, TensorType, Untyped
from relay2onnx.text import syntax
from relay2onnx.text.syntax import Expression, Function, Refused, Type, Variable


class Inliner:
    """Inlines a function and all that it calls.

    `named` holds the value of each name in the text, for `--outputs`.
    """

    def __init__(
        self,
        functions: Mapping[str, Function | Refused],
        out: Emitter,
        operators: OperatorReader,
        constant: Callable[[syntax.Meta], Operand],
    ) -> None:
        self._functions = functions
        self._out = out
        self._operators = operators
        self._constant = constant
        self._closures: dict[Function, Closure] = {}
        self._active: list[Closure] = []
        self._depth = 0
        self.prelude = Prelude(out, self._call)
        self.named: dict[str, Value | SourceError] = {}

    def run(self, function: Function, arguments: list[Value]) -> Value | SourceError:
        try:
            return self._apply(self._global(function), arguments, "%result", function.span)
        except OverLimit:
            raise
        except SourceError as error:
            return error

    def _global(self, function: Function) -> Closure:
        return self._closures.setdefault(function, Closure(function, Frame(None)))

    def _evaluate(self, expression: Expression, frame: Frame, name: str) -> Value:
        self._out.spend()
        if isinstance(expression, Variable) and frame.find(expression) is not None:
            return self._read(expression, frame)
        if self._depth > MAX_NESTING:
            raise OverLimit(
                f"calls and expressions are nested deeper than the limit of {MAX_NESTING} levels",
                self._active[-1].function.span,
            )
        self._depth += 1
        try:
            return self._compound(expression, frame, name)
        finally:
            self._depth -= 1

    def _compound(self, expression: Expression, frame: Frame, name: str) -> Value:
        match expression:
            case syntax.Operator():
                values = self._each(expression.operands, frame, name)
                if expression.name in ANNOTATIONS and len(values) == 1:
                    return values[0]
                operands = [as_operand(value, expression.span) for value in values]
                return self._operators.emit(expression, operands, name)
            case syntax.Application(callee, arguments, span):
                function = self._evaluate(callee, frame, name)
                if isinstance(function, StaticList) and not arguments:  # `Nil()`
                    return function
                return self._call(function, self._each(arguments, frame, name), name, span)
            case syntax.Meta():
                return self._constant(expression)
            case syntax.Scalar(array):
                return array
            case Function():
                return Closure(expression, frame)
            case syntax.Tuple(fields, span):
                whole = tuple(self._each(fields, frame, name))
                self._measure(whole, span)
                return whole
            case syntax.Projection(inner, path, span):
                return field_of(self._evaluate(inner, frame, name), path, span)
            case syntax.Conditional():
                return self._conditional(expression, frame, name)
            case syntax.Body():
                return self._body(expression, frame, name)
            case syntax.Constructor("Nil"):
                return StaticList(())
            case syntax.Constructor(called, span):
                return Builtin(called, span)
            case syntax.Global(called, span) if builtin_kind(called):
                return Builtin(called, span)
            case syntax.Global(called, span):
                return self._global(find_function(self._functions, called, span))
            case Variable():
                return self._read(expression, frame)
            case Refused(error):
                raise error.with_traceback(None)

    def _call(self, function: Value, arguments: list[Value], name: str, span: Span) -> Value:
        if isinstance(function, Builtin):
            if accepts(function, arguments):
                value = self.prelude.call(function, arguments, name, span)
                if isinstance(value, StaticList):
                    self._measure(value, span)
                return value
            function = self._global(find_function(self._functions, function.name, function.span))
        if not isinstance(function, Closure):
            raise SourceError("this is called, but it is not a known function", span)
        return self._apply(function, arguments, name, span)

    def _each(self, expressions: list[Expression], frame: Frame, name: str) -> list[Value]:
        return [self._evaluate(expression, frame, f"{name}.part") for expression in expressions]

    def _measure(self, value: Value, span: Span, depth: int = 0) -> None:
        """Apply the limits to a tuple: `%1 = (%0, %0)` doubles its size with every line."""
        self._out.spend()
        if depth > MAX_NESTING:
            raise OverLimit(f"tuples are nested deeper than the limit of {MAX_NESTING}", span)
        value = value.items if isinstance(value, StaticList) else value
        for item in value if isinstance(value, tuple) else ():
            self._measure(item, span, depth + 1)

    def _body(self, body: syntax.Body, frame: Frame, name: str) -> Value:
        for variable in body.bindings:
            self._bind(variable, frame, name if variable is body.result else variable.name)
        return self._evaluate(body.result, frame, name)

    def _bind(self, variable: Variable, frame: Frame, name: str) -> None:
        value: Value | SourceError
        try:
            if variable.value is None:
                raise SourceError(f"`{variable.name}` is used outside its function", variable.span)
            name = variable.name if len(self._active) == 1 else name
            value = _typed(self._evaluate(variable.value, frame, name), variable.type)
        except OverLimit:
            raise
        except SourceError as error:
            value = error
        frame.values[variable] = value
        if len(self._active) == 1 or variable.name not in self.named:
            self.named[variable.name] = value

    def _read(self, variable: Variable, frame: Frame) -> Value:
        value = frame.find(variable)
        if value is None:
            self._bind_shared_node(variable, frame)
            value = frame.values[variable]
        if isinstance(value, SourceError):
            raise value.with_traceback(None)
        return value

    def _bind_shared_node(self, variable: Variable, frame: Frame) -> None:
        """Evaluate a node that was printed in another block, along with its operands."""
        missing, pending = {variable}, [variable]
        while pending:
            for needed in pending.pop().needs:
                if needed not in missing and frame.find(needed) is None:
                    missing.add(needed)
                    pending.append(needed)
        for node in sorted(missing, key=lambda node: node.span.start):
            self._bind(node, frame, node.name)

    def _conditional(self, conditional: syntax.Conditional, frame: Frame, name: str) -> Value:
        span = conditional.span
        condition = self._evaluate(conditional.condition, frame, f"{name}.condition")
        if isinstance(condition, tuple):
            raise SourceError("the condition of `if` is a tuple", span)
        then = self._out.apart(lambda: self._body(conditional.then, Frame(frame), f"{name}.then"))
        otherwise = self._out.apart(
            lambda: self._body(conditional.otherwise, Frame(frame), f"{name}.else")
        )
        return self._out.choose(
            RecursiveIf(tensors(condition, span)[0], then, otherwise, span), name
        )

    def _apply(self, closure: Closure, arguments: list[Value], name: str, span: Span) -> Value:
        function = closure.function
        if len(arguments) != len(function.parameters):
            raise SourceError(
                f"the function takes {len(function.parameters)} arguments, "
                f"but is given {len(arguments)}",
                span,
            )
        arguments = [_typed(a, p.type) for a, p in zip(arguments, function.parameters, strict=True)]
        if closure in self._active:
            return RecursiveCall(closure, arguments, span)

        def inline(given: list[Value]) -> Value:
            frame = Frame(closure.frame, dict(zip(function.parameters, given, strict=True)))
            return self._body(function.body, frame, name)

        mark, known = self._out.mark(), len(self.named)
        self._active.append(closure)
        try:
            value = inline(arguments)
            if all(call.closure is not closure for call in recursive_calls(value)):
                return value
            self._out.undo(mark)
            with located(span):
                value = Loop(self._out, closure, inline, function.span).emit(arguments, name)
            while len(self.named) > known:  # --outputs cannot name a value inside a loop.
                self.named.popitem()
            return value
        finally:
            self._active.pop()


def find_function(
    functions: Mapping[str, Function | Refused], name: str, span: Span | None = None
) -> Function:
    if name not in functions:
        hint = suggest(name, functions, "functions")
        raise SourceError(f"there is no function `@{name}`", span, hint=hint)
    found = functions[name]
    if isinstance(found, Refused):
        raise found.error.with_traceback(None)
    return found


def field_of(value: Value, path: list[int], span: Span | None) -> Value:
    for index in path:
        refuse_recursion(value)
        if not isinstance(value, tuple):
            raise SourceError(
                f"this takes field {index} of a value that is not a tuple",
                span,
                hint="if an operator gives that value, it may be one that is not supported",
            )
        if index >= len(value):
            raise SourceError(f"this takes field {index} of a tuple of {len(value)}", span)
        value = value[index]
    return value


def _typed(value: Value, declared: Type | None) -> Value:
    """Apply a declared type to a value.

    A declaration may be the only place that has the type of a literal or a lost constant.
    """
    if isinstance(value, tuple) and isinstance(declared, tuple) and len(value) == len(declared):
        return tuple(map(_typed, value, declared))
    if isinstance(declared, TensorType):
        if isinstance(value, np.ndarray):
            return widened(value, declared.dtype)
        if isinstance(value, Untyped) and not value.declared and None not in declared.shape:
            value.declared = declared
    return value
