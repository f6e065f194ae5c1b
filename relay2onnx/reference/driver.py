"""Walks a program, and keeps each value until its last use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irsource.arrays import Array
from irsource.binder import Binder
from irsource.errors import Diagnostic, Diagnostics, SourceError, located
from irsource.frontend import Observer, Port, Site, StoredWeight
from relay2onnx.program import (
    Block,
    Call,
    If,
    Operand,
    Program,
    Statement,
    Tensor,
    TensorType,
    Untyped,
    While,
    leaves,
    uses,
)
from relay2onnx.reference.registry import op

_BINDER = Binder(Array, np.ndarray, np.asarray, lambda array: array)
# NumPy checks the interpreter's operands: sizes and indices that come with the inputs can be wrong.
_MISFITS = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError)
# The result of these has the element type of their second operand.
_TYPED_BY_SECOND = {"where", "cast_like"}


class _Held(NamedTuple):
    """A value as the interpreter holds it.

    An fp16 tensor is held in fp32. A list of tensors is an array of objects.
    """

    array: Array
    is_half: bool

    @classmethod
    def of(cls, array: Array) -> _Held:
        is_half = array.dtype == np.float16
        return cls(array.astype(np.float32) if is_half else array, is_half)

    @property
    def is_list(self) -> bool:
        return self.array.dtype.kind == "O"

    @property
    def type(self) -> TensorType:
        dtype = np.dtype(np.float16) if self.is_half else self.array.dtype
        return TensorType(dtype, self.array.shape)

    def narrowed(self) -> Array:
        return self.array.astype(self.type.dtype, copy=False)


def unsupported(program: Program) -> list[Site]:
    return [site for site in program.sites() if site.op not in op]


def run(
    program: Program,
    inputs: Mapping[str, Array],
    diagnostics: Diagnostics,
    *,
    observe: Observer | None = None,
    true_half: bool = False,
) -> dict[str, Array]:
    if program.type_errors:
        raise SourceError.of(program.type_errors)
    if sites := unsupported(program):
        hint = "compare with recorded outputs (--expected), or stop before it with --outputs"
        message = "the interpreter lacks `{}`, so it is unchecked"
        raise SourceError.of(
            [Diagnostic("error", message.format(s.op), s.span, hint) for s in sites]
        )
    machine = _Machine(true_half)
    with np.errstate(all="ignore"):
        machine.bind(program.inputs, inputs)
        results = machine.block(program.body, observe)
        return {
            n: np.array(held.narrowed(), order="C")
            for n, held in zip(program.outputs, results, strict=True)
        }


class _Machine:
    def __init__(self, true_half: bool) -> None:
        self._true_half = true_half
        self._values: dict[str, _Held] = {}
        self._last_uses: dict[Block, list[list[str]]] = {}
        # Weights are kept only while a loop runs, which would load them on every turn.
        self._loop_weights: dict[str, _Held] | None = None

    def bind(self, ports: Sequence[Port], inputs: Mapping[str, Array]) -> None:
        for port in ports:
            if port.name not in inputs:
                raise SourceError(
                    f"the input `{port.name}` is not given", hint="add it to --inputs"
                )
            held = _Held.of(np.asarray(inputs[port.name], port.dtype))
            if not (wanted := TensorType(port.dtype, port.shape)).admits(held.type):
                raise SourceError(f"the input `{port.name}` is a {held.type}, not a {wanted}")
            self._values[port.name] = held

    def block(self, block: Block, observe: Observer | None = None) -> list[_Held]:
        if block not in self._last_uses:
            self._last_uses[block] = _last_uses(block)
        for statement, finished in zip(block.statements, self._last_uses[block], strict=True):
            kind = statement.op if isinstance(statement, Call) else type(statement).__name__.lower()
            with located(statement.span, f"`{kind}`"):
                results = self._statement(statement)
            for name, held in zip(statement.results, results, strict=True):
                if name:
                    site = Site(name, kind, statement.span)
                    other = observe(site, held.array) if observe and not held.is_list else None
                    self._values[name] = held if other is None else held._replace(array=other)
            for name in finished:
                del self._values[name]
        return [self._held(result) for result in block.results]

    def _held(self, tensor: Tensor | Untyped) -> _Held:
        if isinstance(tensor, np.ndarray):
            return _Held.of(tensor)
        if not isinstance(tensor, StoredWeight):
            return self._values[tensor if isinstance(tensor, str) else tensor.name]
        kept = {} if self._loop_weights is None else self._loop_weights
        if tensor.name not in kept:
            kept[tensor.name] = _Held.of(tensor.weight.load())
        return kept[tensor.name]

    def _statement(self, statement: Statement) -> list[_Held]:
        if isinstance(statement, If):
            chosen = _truth(self._held(statement.condition))
            return self.block(statement.then if chosen else statement.otherwise)
        return self._call(statement) if isinstance(statement, Call) else self._while(statement)

    def _while(self, loop: While) -> list[_Held]:
        outer = self._loop_weights
        self._loop_weights = {} if outer is None else outer
        state = [self._held(tensor) for tensor in loop.initial]
        while True:
            self._values.update(zip(loop.carried, state, strict=True))
            if not _truth(self.block(loop.condition)[0]):
                self._loop_weights = outer
                return state
            state = self.block(loop.body)

    def _call(self, call: Call) -> list[_Held]:
        operands = [self._held(leaf) for leaf in leaves(call.operands)]
        arrays = (held.narrowed() if call.op == "reinterpret" else held.array for held in operands)
        function = op.find(call.op)
        assert function is not None  # `run` has refused the others.
        arguments = _BINDER.bind(function, _regrouped(call.operands, arrays), call.attributes)
        try:
            computed = function(**arguments or {})
        except _MISFITS as error:
            types = ", ".join(str(held.type) for held in operands[:6])
            raise SourceError(f"cannot be applied to {types}: {error}") from error
        fields = computed if isinstance(computed, list) else [computed]
        if len(fields) != len(call.results):
            raise SourceError(f"it gives {len(fields)} tensors, not {len(call.results)}")
        return [
            self._result(call, i, np.asarray(field), operands) for i, field in enumerate(fields)
        ]

    def _result(self, call: Call, index: int, array: Array, operands: list[_Held]) -> _Held:
        held = _Held.of(array)
        if held.is_list:
            return _Held(array, any(operand.is_half for operand in operands))
        if array.dtype == np.float32 and _gives_half(call, index, operands):
            held = _Held.of(array.astype(np.float16)) if self._true_half else _Held(array, True)
        declared = call.types[index]
        if declared and call.results[index] and not declared.admits(held.type):
            raise SourceError(f"it gives a {held.type}, but the text declares a {declared}")
        return held


def _regrouped(operands: tuple[Operand, ...], arrays: Iterator[Array]) -> list[object]:
    return [_regrouped(one, arrays) if isinstance(one, tuple) else next(arrays) for one in operands]


def _gives_half(call: Call, index: int, operands: list[_Held]) -> bool:
    named = call.attributes.get("out_dtype") or call.attributes.get("dtype")
    # The `dtype` of `topk` is that of its indices.
    is_values = "topk" in call.op and index == 0 and call.attributes.get("ret_type") != "indices"
    if named and not is_values:
        return named == "float16"
    candidates = operands[1:] if call.op in _TYPED_BY_SECOND else operands
    return next((held.is_half for held in candidates if held.array.dtype.kind in "fO"), False)


def _truth(condition: _Held) -> bool:
    if condition.array.size != 1 or condition.array.dtype.kind != "b":
        raise SourceError(f"the condition is a {condition.type}, not one bool")
    return bool(condition.array.item())


def _last_uses(block: Block) -> list[list[str]]:
    """For each statement, the block's own values that nothing after it reads."""
    last: dict[str, int] = {}
    for index, statement in enumerate(block.statements):
        last |= {name: index for name in uses(statement) if isinstance(name, str) and name in last}
        last |= dict.fromkeys(filter(None, statement.results), index)
    kept = {name for name in block.results if isinstance(name, str)}
    finished: list[list[str]] = [[] for _ in block.statements]
    for name in last.keys() - kept:
        finished[last[name]].append(name)
    return finished
