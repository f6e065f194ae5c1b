"""Walks a normalised program and calls the lowering of each operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irsource.binder import FAILED, Binder
from irsource.errors import SourceError, suggest
from irsource.frontend import Port, Site, StoredWeight
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import differ
from onnxgen.ir.graph import Value
from relay2onnx.lower import control_flow, edited_types
from relay2onnx.lower.control_flow import Result
from relay2onnx.lower.qnn.zero_points import fuse_zero_point
from relay2onnx.lower.registry import op
from relay2onnx.lower.tensor_list import TensorList
from relay2onnx.program import (
    Block,
    Call,
    If,
    Operand,
    Program,
    Statement,
    TensorType,
    Untyped,
    While,
    blocks_of,
)


class Abandoned(Exception):
    """A statement cannot be built, for a reason that has been reported."""


def lower(program: Program, b: Builder) -> dict[str, Value]:
    """Add the program to `b` and return its outputs by name. Raises every problem at once."""
    if program.type_errors:
        raise SourceError.of(program.type_errors)
    walker = Walker(b, program.inputs)
    results = walker.block(program.body)
    b.diagnostics.raise_errors()
    b.main.inputs = [_tensor(walker.values[port.name]) for port in program.inputs]
    return dict(zip(program.outputs, map(_tensor, results), strict=True))


def unsupported(program: Program) -> list[Site]:
    return [site for site in program.sites() if site.op not in op]


def type_of(result: Result) -> TensorType:
    value = result.data if isinstance(result, TensorList) else result
    return TensorType(value.dtype, tuple(n if isinstance(n, int) else None for n in value.dims))


def _tensor(value: Result) -> Value:
    if isinstance(value, TensorList):
        raise SourceError("a list is used where a tensor is needed")
    return value


def _whole(values: list[Result]) -> list[Result]:
    if any(value is FAILED for value in values):
        raise Abandoned
    return values


def _subject(statement: Statement) -> str:
    if isinstance(statement, Call):
        return statement.op
    return "if" if isinstance(statement, If) else "while"


class Walker:
    def __init__(self, b: Builder, inputs: Sequence[Port]) -> None:
        self.b = b
        self.values: dict[str, Result] = {}
        self.weights: dict[str, Value] = {}
        self.definitions: dict[str, Call] = {}
        self.walked: set[Block] = set()
        self.binder = Binder(Value, Value, b.constant, b.known, skip=1)
        self.add_inputs(inputs)

    def add_inputs(self, ports: Sequence[Port]) -> None:
        for port in ports:
            if port.name not in self.values:
                self.values[port.name] = self.b.input(port.name, port.dtype, port.shape)

    def value(self, operand: Operand) -> Any:
        """A value, FAILED, or a list of those."""
        if isinstance(operand, str):
            return self.values.get(operand, FAILED)
        if isinstance(operand, tuple):
            return [self.value(field) for field in operand]
        if isinstance(operand, Untyped):
            return FAILED
        if not isinstance(operand, StoredWeight):
            return self.b.constant(operand)
        if operand.name not in self.weights:
            self.weights[operand.name] = self.b.weight(operand.weight)
            self.b.label(self.weights[operand.name], operand.name)
        return self.weights[operand.name]

    def block(self, block: Block) -> list[Result]:
        self.walked.add(block)
        for statement in block.statements:
            self.statement(statement)
        return [self.value(result) for result in block.results]

    def statement(self, statement: Statement) -> None:
        subject = _subject(statement)
        site = Site(next(filter(None, statement.results), ""), subject, statement.span)
        results = [FAILED] * len(statement.results)
        with self.b.at(site), self.b.diagnostics.collecting(site.span, f"`{subject}`"):
            try:
                results = self.results_of(statement)
            except Abandoned:
                self.check_blocks(statement)
        for name, value in zip(statement.results, results, strict=False):
            if name:
                self.values[name] = value
                if isinstance(value, Value):
                    self.b.label(value, name)

    def results_of(self, statement: Statement) -> list[Result]:
        if isinstance(statement, Call):
            self.definitions |= {name: statement for name in statement.results if name}
            return self.call(fuse_zero_point(statement, self.definitions))
        if isinstance(statement, While):
            return self.loop(statement)
        return control_flow.branch(
            self.b,
            _tensor(_whole([self.value(statement.condition)])[0]),
            lambda: _whole(self.block(statement.then)),
            lambda: _whole(self.block(statement.otherwise)),
        )

    def check_blocks(self, statement: Statement) -> None:
        """Go on listing problems in the blocks of a statement that cannot be built."""
        for block in blocks_of(statement):
            if block not in self.walked:
                self.block(block)

    def loop(self, loop: While) -> list[Result]:
        def run(block: Block, carried: Sequence[Result]) -> list[Result]:
            self.values.update(zip(loop.carried, carried, strict=True))
            return _whole(self.block(block))

        return control_flow.loop(
            self.b,
            _whole([self.value(tensor) for tensor in loop.initial]),
            lambda carried: _tensor(run(loop.condition, carried)[0]),
            lambda carried: run(loop.body, carried),
        )

    def call(self, call: Call) -> list[Result]:
        function = op.find(call.op)
        if function is None:
            raise SourceError(
                f"the operator `{call.op}` is not supported",
                call.span,
                hint=suggest(call.op, op, "operators"),
            )
        arguments = self.binder.bind(function, self.value(call.operands), call.attributes)
        if arguments is None:
            raise Abandoned
        with edited_types.hinted(call.op):
            made = function(self.b, **arguments)
        if isinstance(made, Value) and call.op in edited_types.OPERATORS:
            edited_types.check_constant_shapes(self.b, call.op, self.value(call.operands), made)
        if isinstance(made, TensorList):
            return [made]
        return [*self.checked(call, [made] if isinstance(made, Value) else list(made))]

    def checked(self, call: Call, results: list[Value]) -> list[Value]:
        if any(call.results[len(results) :]):
            raise SourceError(f"it has only {len(results)} results, but a later one is used")
        for name, value, declared in zip(call.results, results, call.types, strict=False):
            if name and declared:
                self.check_type(value, declared)
        return results

    def check_type(self, value: Value, declared: TensorType) -> None:
        pairs = zip(declared.shape, value.dims, strict=False)
        if (value.dtype, value.rank) != (declared.dtype, len(declared.shape)) or any(
            size is not None and differ(size, found) for size, found in pairs
        ):
            raise SourceError(
                f"the result is {type_of(value)}, but the text declares {declared}",
                hint=f"check --input-shape and the weights; {edited_types.HINT}",
            )
        edited_types.check_declared(self.b, value, declared.shape)
        # A value that the operator only passed on may also be used where this type does not hold.
        if value.label is None:
            self.b.refine(value, declared.shape)
