"""Completes one call from the types of its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from irsource.errors import Diagnostics, located
from irsource.frontend import Port, StoredWeight
from relay2onnx.normalize.legacy_ops import widened
from relay2onnx.program import Block, Call, Operand, TensorType, Untyped, calls_in, leaves
from relay2onnx.repair.attributes import AttributeRepair
from relay2onnx.repair.operand_types import BROADCASTING, infer

TypeOf = Callable[[str], TensorType | None]
_ELEMENTWISE = {*BROADCASTING, "where"}
_JOINING = {"concatenate", "stack"}


def is_incomplete(call: Call) -> bool:
    return bool(call.lost) or any(isinstance(leaf, Untyped) for leaf in leaves(call.operands))


class CallRepair:
    """Completes the calls of one function, which must be given in the order that they run."""

    def __init__(
        self, body: Block, inputs: Mapping[str, Port | None], diagnostics: Diagnostics
    ) -> None:
        calls = calls_in(body)
        self._inputs = inputs
        self._diagnostics = diagnostics
        self._declared = {n: t for c in calls for n, t in zip(c.results, c.types, strict=True)}
        self._declared |= {n: TensorType(p.dtype, p.shape) for n, p in inputs.items() if p}
        # Frontends write a constant part of a shape as `expand_dims(0, axis=0)`.
        self._shape_parts = {
            call.results[0]: call.operands[0]
            for call in calls
            if call.op == "expand_dims"
            and call.operands
            and isinstance(call.operands[0], np.ndarray)
        }
        self._attributes = AttributeRepair(diagnostics)
        for call in calls:
            if call.lost:
                types = [_type_at(operand, self._declared.get) for operand in call.operands]
                self._attributes.note_declared_types(call, types)

    def needs_types(self, call: Call) -> bool:
        """Whether `complete` might change the call."""
        if is_incomplete(call):
            return True
        if call.op not in _ELEMENTWISE and call.op not in _JOINING:
            return False
        operands = list(leaves(call.operands))
        dtypes = {t.dtype.name if (t := _type_at(x, self._declared.get)) else "" for x in operands}
        may_differ = "" in dtypes or len(dtypes) > 1
        return may_differ and any(isinstance(self._literal(x), np.ndarray) for x in operands)

    def complete(self, call: Call, type_of: TypeOf) -> tuple[Call, list[Port]]:
        """Return `call` with all attributes and no `Untyped` operand, and the newly typed inputs.

        `type_of` gives the type of a name among the operands.
        """
        ports: dict[str, Port] = {}
        operands = list(call.operands)

        def type_by_name(name: str) -> TensorType | None:
            port = ports.get(name)
            return TensorType(port.dtype, port.shape) if port else type_of(name)

        def resolved(operand: Operand, position: int) -> Operand:
            if isinstance(operand, tuple):
                return tuple(resolved(item, position) for item in operand)
            if not isinstance(operand, Untyped):
                return operand
            if operand.resolved is None:
                types = [_type_at(other, type_by_name) for other in operands]
                found = infer(call, operand, position, types, self._diagnostics)
                operand.resolved = operand.resolve(found)
            if isinstance(operand.resolved, str) and (port := self._inputs[operand.resolved]):
                ports[port.name] = port
            return operand.resolved

        with located(call.span):
            for position, operand in enumerate(operands):
                operands[position] = resolved(operand, position)
        call = replace(call, operands=tuple(operands))
        if call.op in _ELEMENTWISE:
            call = _with_wide_literal(call, type_by_name)
        elif call.op in _JOINING:
            call = self._with_wide_parts(call, type_by_name)
        if call.lost:
            types = [_type_at(operand, type_by_name) for operand in call.operands]
            call = self._attributes.recover(call, types)
        return call, list(ports.values())

    def _literal(self, operand: Operand) -> Operand | None:
        return self._shape_parts.get(operand) if isinstance(operand, str) else operand

    def _with_wide_parts(self, call: Call, type_of: TypeOf) -> Call:
        """Give the literal parts of a shape the type of a 64-bit part beside them."""
        if len(call.operands) != 1 or not isinstance(parts := call.operands[0], tuple):
            return call
        dtypes = {found.dtype for part in parts if (found := _type_at(part, type_of))}
        if len(dtypes) < 2:
            return call
        widest = max(dtypes, key=lambda dtype: dtype.itemsize)

        def wide(part: Operand) -> Operand:
            literal, found = self._literal(part), _type_at(part, type_of)
            if not isinstance(literal, np.ndarray) or found is None or literal.ndim:
                return part
            return widened(literal, widest).reshape([1] * len(found.shape))

        return replace(call, operands=(tuple(map(wide, parts)),))


def _type_at(operand: Operand, type_of: TypeOf) -> TensorType | None:
    if isinstance(operand, str):
        return type_of(operand)
    stored = operand.weight if isinstance(operand, StoredWeight) else operand
    return None if isinstance(stored, tuple | Untyped) else TensorType(stored.dtype, stored.shape)


def _with_wide_literal(call: Call, type_of: TypeOf) -> Call:
    """Give a literal that has no suffix the type of a 64-bit operand beside it."""
    operands = list(call.operands)
    for own, other in ((-1, -2), (-2, -1)) if len(operands) > 1 else ():
        literal = operands[own]
        if isinstance(literal, np.ndarray) and (beside := _type_at(operands[other], type_of)):
            operands[own] = widened(literal, beside.dtype)
            if operands[own] is not literal:
                return replace(call, operands=tuple(operands))
    return call
