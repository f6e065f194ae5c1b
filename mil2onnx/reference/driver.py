"""Runs a program statement by statement, and frees each value after its last use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from irsource.arrays import Array
from irsource.binder import Binder, parameters_of
from irsource.errors import Diagnostic, Diagnostics, SourceError, located
from irsource.frontend import Observer, Port, Site, state_output
from mil2onnx.program import (
    Argument,
    Blob,
    Block,
    Constant,
    Operand,
    Program,
    Statement,
    TensorType,
    Variable,
    site_of,
    walk,
)
from mil2onnx.reference.control_flow import Callee, State
from mil2onnx.reference.lists import TensorList
from mil2onnx.reference.registry import op
from mil2onnx.repair.weight_shapes import shapes_at_use

Value: TypeAlias = Array | TensorList | State

_BINDER = Binder(Array, np.ndarray, np.asarray, lambda array: array)
# NumPy checks the interpreter's operands: sizes and indices that come with the inputs can be wrong.
_OPERAND_ERRORS = (ValueError, IndexError, TypeError, ArithmeticError, MemoryError)
_CHECK_INPUTS = "check the shapes and values of the inputs"
# These only move values that are rounded already, and a state is large.
_MOVE_STATES = {"coreml_update_state", "read_state", "slice_update"}
# Decompressed and widened weights are kept from run to run, up to this size for one program.
KEPT_WEIGHT_BYTES = 2 << 30


class _KeptWeights:
    """The results of a program's constant statements, and the names of those that are fp16."""

    def __init__(self) -> None:
        self.results: dict[Statement, dict[str, Array]] = {}
        self.halves: set[str] = set()
        self._constants: set[str] = set()
        self._bytes = 0

    def offer(self, statement: Statement, values: Mapping[str, Value], halves: set[str]) -> None:
        names = [result.name for result in statement.results]
        # Any other `const` is as cheap to read again, and may hold a file open.
        is_widened = statement.op == "const" and halves.issuperset(names)
        # An operand may be an input, after `--cut-inputs` or `--missing-weights inputs`.
        is_expanded = statement.op.startswith("constexpr_") and self._constants >= set(
            statement.uses()
        )
        if is_expanded or statement.op == "const":
            self._constants.update(names)
        if not (is_widened or is_expanded):
            return
        arrays = {name: np.asarray(values[name]) for name in names}
        size = sum(array.nbytes for array in arrays.values())
        if self._bytes + size <= KEPT_WEIGHT_BYTES:
            self._bytes += size
            self.results[statement] = arrays
            self.halves |= halves.intersection(names)


_kept_weights = WeakKeyDictionary[Program, _KeptWeights]()


def unsupported(program: Program) -> list[Site]:
    """The operators that the interpreter lacks.

    The random operators are among these, since no two runs of them could be compared.
    """
    statements = walk(program.body.statements)
    return [site_of(found) for found in statements if not op.find(found.op, found.opset)]


def run(
    program: Program,
    inputs: Mapping[str, Array],
    diagnostics: Diagnostics,
    *,
    observe: Observer | None = None,
    true_half: bool = False,
) -> dict[str, Array]:
    if lacking := unsupported(program):
        hint = "cut the graph before it with --outputs, or compare with recorded --expected outputs"
        message = "the interpreter has no `{}`, so it is unchecked"
        raise SourceError.of(
            [Diagnostic("error", message.format(s.op), s.span, hint) for s in lacking]
        )
    ports = program.interface.inputs
    given = [_input(port, inputs) for port in ports]
    halves = {port.name for port in ports if port.dtype == np.float16}
    kept = _kept_weights.setdefault(program, _KeptWeights())
    machine = _Machine(diagnostics, halves, true_half, kept)
    with np.errstate(all="ignore"):
        values = machine.call(program.body, given, observe)
        results = dict(zip((output.name for output in program.body.outputs), values, strict=True))
        outputs = {name: _output(name, value, name in halves) for name, value in results.items()}
        for port, value in zip(ports, given, strict=True):
            if isinstance(value, State):
                outputs[state_output(port.name)] = value.contents.astype(port.dtype)
    return outputs


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _input(port: Port, inputs: Mapping[str, Array]) -> Value:
    if port.name not in inputs:
        raise SourceError(f"the input `{port.name}` is missing", hint="give it with --inputs")
    array = np.asarray(inputs[port.name])
    if not _fits(array, port.shape):
        wanted = TensorType(port.dtype.name, port.shape)
        message = f"the input `{port.name}` is a {wanted}, but was given as {list(array.shape)}"
        raise SourceError(message, hint=_CHECK_INPUTS)
    array = _widened(array.astype(port.dtype, copy=False))
    return State(array) if port.kind == "state" else array


def _output(name: str, value: Value, half: bool) -> Array:
    if not isinstance(value, np.ndarray):
        raise SourceError(f"the output `{name}` is no tensor", hint="choose one with --outputs")
    return value.astype(np.float16 if half else value.dtype, order="C")


def _fits(array: Array, shape: Sequence[int | None]) -> bool:
    return array.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    )


class _Machine:
    """Executes blocks. `halves` names the values that are fp16 in the source."""

    def __init__(
        self, diagnostics: Diagnostics, halves: set[str], true_half: bool, kept: _KeptWeights
    ) -> None:
        self._kept = kept
        self._diagnostics = diagnostics
        self._halves = halves
        self._true_half = true_half
        self._values: dict[str, Value] = {}
        self._expiries: dict[Block, dict[Statement, list[str]]] = {}

    def call(
        self, block: Block, arguments: Sequence[Value], observe: Observer | None = None
    ) -> list[Value]:
        names = [parameter.name for parameter in block.parameters]
        self._values.update(zip(names, arguments, strict=True))
        if block not in self._expiries:
            self._expiries[block] = _expiries(block)
        for statement in block.statements:
            if weights := self._kept.results.get(statement):
                self._values.update(weights)
                self._halves.update(self._kept.halves.intersection(weights))
            else:
                with located(statement.span, statement.subject):
                    self._execute(statement)
                self._kept.offer(statement, self._values, self._halves)
            for result in statement.results if observe and statement.op != "const" else ():
                if observe and isinstance(value := self._values[result.name], np.ndarray):
                    other = observe(Site(result.name, statement.op, statement.span), value)
                    self._values[result.name] = value if other is None else other
            for name in self._expiries[block].get(statement, ()):
                del self._values[name]
        return [self._values[output.name] for output in block.outputs]

    def _execute(self, statement: Statement) -> None:
        function = op.find(statement.op, statement.opset)
        assert function, "`run` has checked every operator"
        statement = statement.without_annotations(parameters_of(function, 0))
        try:
            bound = _BINDER.bind(function, (), self._arguments(statement))
            returned = function(**bound or {})
        except _OPERAND_ERRORS as error:
            raise SourceError(f"cannot be computed: {error}", hint=_CHECK_INPUTS) from error
        values = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(values) != len(statement.results):
            raise SourceError(f"has {len(values)} results, not {len(statement.results)}")
        for result, value in zip(statement.results, values, strict=True):
            is_tensor = not isinstance(value, TensorList | State)
            typed = self._typed(statement, result, np.asarray(value)) if is_tensor else value
            self._values[result.name] = typed

    def _arguments(self, statement: Statement) -> dict[str, object]:
        arguments = {name: self._argument(found) for name, found in statement.arguments.items()}
        if statement.unshaped:
            tensors = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
            shapes = {name: tensor.shape for name, tensor in tensors.items()}
            for name, shape in shapes_at_use(statement, shapes, tensors.get).items():
                arguments[name] = tensors[name].reshape(shape)
        if statement.blocks:
            arguments["blocks"] = [Callee(partial(self.call, block)) for block in statement.blocks]
        return arguments

    def _argument(self, argument: Argument) -> object:
        if isinstance(argument, tuple):
            return [self._argument(operand) for operand in argument]
        if isinstance(argument, Constant):
            return _widened(argument.array)
        if isinstance(argument, Blob):
            return _widened(argument.weight.load())
        return self._values[argument.name]

    def _typed(self, statement: Statement, result: Variable, array: Array) -> Array:
        declared = result.type if isinstance(result.type, TensorType) else TensorType()
        self._check(statement, declared, array)
        if declared.dtype is not None and statement.op != "cast" and array.dtype.kind != "U":
            carried = np.dtype(np.float32) if declared.element == "fp16" else declared.dtype
            array = array.astype(carried, copy=False)
        elif array.dtype.kind == "f" and declared.element != "fp64":
            array = array.astype(np.float32, copy=False)
        element = None if statement.op == "cast" else declared.element
        if array.dtype.kind == "f" and (element or self._implied_element(statement)) == "fp16":
            self._halves.add(result.name)
            is_rounded = self._true_half and statement.op not in _MOVE_STATES
            if is_rounded or statement.op.startswith("constexpr_"):
                array = array.astype(np.float16).astype(np.float32)
        return array

    def _check(self, statement: Statement, declared: TensorType, array: Array) -> None:
        if declared.shape is None or _fits(array, declared.shape):
            return
        message = f"is declared as {declared}, but its shape is {list(array.shape)}"
        if statement.op != "cast":
            raise SourceError(message, hint=_CHECK_INPUTS)
        self._diagnostics.warn(f"{statement.subject} {message}", statement.span)

    def _implied_element(self, statement: Statement) -> str | None:
        """The element type of a result that has no declared type.

        Without a declared type, a result is fp16 if it is cast to that or computed from that.
        """
        for name in ("dtype", "output_dtype"):
            if name in statement.arguments:
                return str(self._argument(statement.arguments[name]))
        main = [operand for name, operand in statement.operands() if name == "x"]
        operands = main or [operand for _, operand in statement.operands()]
        return "fp16" if any(map(self._is_half, operands)) else None

    def _is_half(self, operand: Operand) -> bool:
        if isinstance(operand, Blob):
            return operand.type.element == "fp16"
        return (
            operand.element == "fp16"
            if isinstance(operand, Constant)
            else operand.name in self._halves
        )


def _expiries(block: Block) -> dict[Statement, list[str]]:
    """For each statement, the block's own values that nothing needs after it."""
    last: dict[str, Statement] = {}
    for statement in block.statements:
        last.update({name: statement for name in statement.uses() if name in last})
        last.update({result.name: statement for result in statement.results})
    for output in block.outputs:
        last.pop(output.name, None)
    expiries: dict[Statement, list[str]] = {}
    for name, statement in last.items():
        expiries.setdefault(statement, []).append(name)
    return expiries
