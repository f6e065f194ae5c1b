"""Walks a program's statements, binds each to its lowering and checks the declared types."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from irsource.binder import FAILED, Binder, parameters_of
from irsource.errors import SourceError
from irsource.frontend import Site, state_output
from irsource.packing import pack_bits
from irsource.weights import Weight
from mil2onnx.lower.control_flow import Nested, State
from mil2onnx.lower.inputs import add_inputs
from mil2onnx.lower.registry import op
from mil2onnx.program import (
    Block,
    Constant,
    ListType,
    Operand,
    Program,
    Ref,
    Statement,
    Variable,
    site_of,
    walk,
)
from mil2onnx.repair.weight_shapes import shapes_at_use
from onnxgen.building.builder import Builder
from onnxgen.building.emitter import EAGER_ELEMENTS
from onnxgen.ir.dims import differ, show
from onnxgen.ir.dtypes import F16, F32, STRING
from onnxgen.ir.graph import Value
from onnxgen.recipes.compression import stored

# A name stands for a Value, an array of strings, or FAILED.
Scope = MutableMapping[str, Any]


class _BlockFailed(Exception):
    """A nested block has no results. Its errors are already recorded."""


def lower(program: Program, b: Builder) -> dict[str, Value]:
    """Add the program's inputs and operators to `b`, and return its outputs by name."""
    ports = program.interface.inputs
    inputs = add_inputs(b, ports)
    states = {
        port.name: State(value)
        for port, value in zip(ports, inputs, strict=True)
        if port.kind == "state"
    }
    results = _Lowering(b, states).block(program.body, {}, inputs)
    b.diagnostics.raise_errors()
    outputs = {ref.name: value for ref, value in zip(program.body.outputs, results, strict=True)}
    return outputs | {state_output(name): state.value for name, state in states.items()}


def unsupported(program: Program) -> list[Site]:
    statements = walk(program.body.statements)
    return [site_of(found) for found in statements if op.find(found.op, found.opset) is None]


@op("const")
def const(b: Builder, val: object) -> object:
    return val


class _Lowering:
    def __init__(self, b: Builder, states: dict[str, State]) -> None:
        self.b = b
        self.states = states
        self.weights: dict[Weight, Value] = {}
        self.literals: dict[Hashable, Value] = {}
        self.binder = Binder(Value, Value, b.constant, b.known, skip=1)

    def block(self, block: Block, outer: Scope, arguments: Sequence[Value]) -> list[Value]:
        if len(arguments) != len(block.parameters):
            raise SourceError(
                f"a block takes {len(block.parameters)} values, but is given {len(arguments)}"
            )
        names = (parameter.name for parameter in block.parameters)
        scope: Scope = ChainMap(dict(zip(names, arguments, strict=True)), outer)
        for statement in block.statements:
            if value := self._repeated_literal(statement):
                scope[statement.results[0].name] = value
                continue
            scope.update({result.name: FAILED for result in statement.results})
            with (
                self.b.at(site_of(statement)),
                self.b.diagnostics.collecting(statement.span, statement.subject),
            ):
                self._statement(statement, scope)
        results = [scope[output.name] for output in block.outputs]
        return [self.b.constant(r) if isinstance(r, np.ndarray) else r for r in results]

    def _repeated_literal(self, statement: Statement) -> Value | None:
        """The value of an earlier, identical `const`, if there is one. Most statements are such."""
        return self.literals.get(key) if (key := _literal_key(statement)) else None

    def _statement(self, statement: Statement, scope: Scope) -> None:
        function = _function_for(statement)
        statement = statement.without_annotations(parameters_of(function, 1))
        try:
            arguments = self.binder.bind(function, (), self._arguments(statement, scope))
            if arguments is None:
                raise _BlockFailed
            returned = function(self.b, **arguments)
        except _BlockFailed:
            for block in statement.blocks:
                self.block(block, scope, [FAILED] * len(block.parameters))
            return
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(results) != len(statement.results):
            raise SourceError(
                f"has {len(results)} result(s), but {len(statement.results)} are declared"
            )
        for variable, result in zip(statement.results, results, strict=True):
            if isinstance(result, Value):
                result = as_declared(self.b, statement, variable, result)
                self.b.label(result, variable.name)
                if (key := _literal_key(statement)) and result.weight and not result.label:
                    self.literals[key] = result
            scope[variable.name] = result

    def _arguments(self, statement: Statement, scope: Scope) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            name: [self._operand(member, scope) for member in argument]
            if isinstance(argument, tuple)
            else self._operand(argument, scope)
            for name, argument in statement.arguments.items()
        }
        if statement.op in ("read_state", "write_state") and (state := self._state(statement)):
            arguments["input"] = state
        if statement.blocks:
            arguments["blocks"] = [self._nested(block, scope) for block in statement.blocks]
        if statement.unshaped and not any(value is FAILED for value in arguments.values()):
            arguments |= self._reshaped(statement, arguments)
        return arguments

    def _operand(self, operand: Operand, scope: Scope) -> Any:
        if isinstance(operand, Ref):
            return scope[operand.name]
        if not isinstance(operand, Constant):
            return self._stored(operand.weight)
        array, bits = operand.array, operand.bits
        if array.dtype.kind == "U":
            return array
        if bits and array.size > EAGER_ELEMENTS:
            packed = partial(pack_bits, array, bits)
            return self._stored(replace(Weight.of(array), bits=bits, packed=packed))
        return self.b.constant(array)

    def _stored(self, weight: Weight) -> Value:
        """The initializer of a blob, which is stored once however many statements name it."""
        if weight not in self.weights:
            with self.b.inside(self.b.main):
                self.weights[weight] = stored(self.b, weight)
        return self.weights[weight]

    def _state(self, statement: Statement) -> State | None:
        target = statement.arguments.get("input")
        return self.states.get(target.name) if isinstance(target, Ref) else None

    def _nested(self, block: Block, scope: Scope) -> Nested:
        def build(arguments: Sequence[Value]) -> list[Value]:
            results = self.block(block, scope, arguments)
            if any(result is FAILED for result in results):
                raise _BlockFailed
            return results

        writes = (found for found in walk(block.statements) if found.op == "write_state")
        return Nested(build, tuple(state for state in map(self._state, writes) if state))

    def _reshaped(self, statement: Statement, arguments: dict[str, Any]) -> dict[str, Value]:
        """The operands whose shapes the text has lost, in the shapes that this use implies."""
        values = {
            name: self.b.constant(found) if isinstance(found, np.ndarray) else found
            for name, found in arguments.items()
            if isinstance(found, Value | np.ndarray)
        }
        shapes = {
            name: [size if isinstance(size, int) else None for size in value.dims]
            for name, value in values.items()
        }
        recovered = shapes_at_use(statement, shapes, lambda name: self.b.known(values[name]))
        return {name: self.b.reshape(values[name], shape) for name, shape in recovered.items()}


def _literal_key(statement: Statement) -> Hashable | None:
    if statement.op != "const" or len(statement.results) != 1 or len(statement.arguments) != 1:
        return None
    literal = statement.arguments.get("val")
    return (literal, statement.results[0].type) if isinstance(literal, Constant) else None


def _function_for(statement: Statement) -> Callable[..., Any]:
    if function := op.find(statement.op, statement.opset):
        return function
    if statement.op in op:
        raise SourceError(
            f"this operator needs ios{min(op.versions(statement.op))}, "
            f"but the function is for ios{statement.opset}",
            hint="correct the opset in the function's header",
        )
    close = get_close_matches(statement.op[:200], list(op), n=1, cutoff=0.75)
    raise SourceError(
        f"unknown operator `{statement.op}`",
        statement.span,
        hint=f"did you mean `{close[0]}`?" if close else "cut the model before it with --outputs",
    )


def as_declared(b: Builder, statement: Statement, variable: Variable, value: Value) -> Value:
    """Check a result against its declared type, and take sizes that only the declaration knows."""
    declared = variable.type
    if isinstance(declared, ListType):
        return value
    if declared.shape == value.dims and declared.dtype is value.dtype:
        return value
    dtype = STRING if declared.element == "string" else declared.dtype
    shape = (None,) * value.rank if declared.shape is None else declared.shape
    shape_fits = len(shape) == value.rank and not any(
        size is not None and differ(size, found)
        for size, found in zip(shape, value.dims, strict=True)
    )
    dtype_fits = dtype is None or dtype == value.dtype
    if shape_fits and dtype_fits:
        return b.refine(value, shape)
    message = f"is declared as {declared}, but its result is {value.dtype} {show(value.dims)}"
    if dtype_fits and statement.op == "cast":
        b.warn(f"{statement.subject} {message}", "a cast keeps the shape, so the result's is used")
        return value
    # For ios15 coremltools turns an fp16 input into fp32, and leaves its users' types as they were.
    if shape_fits and statement.opset == 15 and (declared.element, value.dtype) == ("fp16", F32):
        b.warn(f"{statement.subject} {message}", "the result is cast to fp16")
        return b.refine(b.cast(value, F16), shape)
    raise SourceError(message, hint="check its arguments, and any shape given with --input-shape")
