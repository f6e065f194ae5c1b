"""Undoes the 16-bit narrowing of token ids, sizes and indices that coremltools inserts.

From iOS 17 on it casts the int32 operands of `gather`, `squeeze` and `topk` to 16 bits, and asks
`topk` for 16-bit indices, whatever their range. The model's author never meant them to wrap.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mil2onnx.program import Block, Constant, Ref, Statement, TensorType, Variable, walk
from mil2onnx.traversal import literal_of, map_statements, producers, prune

_NARROW = ("int16", "uint16")
_INT32 = Constant(np.array("int32"), "string")
# The argument that names the type of an operator's last result.
_TYPE_ARGUMENTS = {
    "cast": "dtype",
    "reduce_argmax": "output_dtype",
    "reduce_argmin": "output_dtype",
    "topk": "output_indices_dtype",
}
# The first result of these holds elements of `x`, and their other operands may be int32.
_SELECTIONS = {
    *("gather", "gather_along_axis", "gather_nd", "slice_by_index", "slice_by_size", "topk"),
    *("expand_dims", "identity", "reshape", "reverse", "squeeze", "tile", "transpose"),
}


def widen_integers(body: Block) -> Block:
    """Compute each such value in int32, unless an output or an operator needs its 16-bit type."""
    defined = producers(body)
    if not any(_narrows(statement, defined) for statement in defined.values()):
        return body
    exact = _needing_exact_type(body)
    wide: set[str] = set()

    def widen(statement: Statement) -> Statement:
        x = statement.arguments.get("x")
        if statement.op in _SELECTIONS and isinstance(x, Ref) and x.name in wide:
            wide.update(result.name for result in statement.results[:1])
        if _narrows(statement, defined) and statement.results[-1].name not in exact:
            wide.add(statement.results[-1].name)
            arguments = {**statement.arguments, _TYPE_ARGUMENTS[statement.op]: _INT32}
            statement = replace(statement, arguments=arguments)
        if wide.isdisjoint(result.name for result in statement.results):
            return statement
        results = (_as_int32(r) if r.name in wide else r for r in statement.results)
        return replace(statement, results=tuple(results))

    return prune(map_statements(body, widen))


def _narrows(statement: Statement, defined: Mapping[str, Statement]) -> bool:
    if statement.op not in _TYPE_ARGUMENTS or not statement.results:
        return False
    if statement.op == "topk" and len(statement.results) == 1:  # It returns no indices.
        return False
    dtype = literal_of(statement.arguments.get(_TYPE_ARGUMENTS[statement.op]), defined)
    return dtype is not None and str(dtype) in _NARROW


def _needing_exact_type(body: Block) -> set[str]:
    """The values whose element type is seen from outside, or must match that of another value."""
    exact = {output.name for output in body.outputs}
    statements = list(walk(body.statements))
    for statement in statements:
        exact.update(output.name for block in statement.blocks for output in block.outputs)
    for statement in reversed(statements):
        for name, operand in statement.operands():
            if statement.op in _SELECTIONS:
                is_needed = name == "x" and any(r.name in exact for r in statement.results[:1])
            else:
                is_needed = statement.op not in _TYPE_ARGUMENTS and not name.endswith("indices")
            if is_needed and isinstance(operand, Ref):
                exact.add(operand.name)
    return exact


def _as_int32(variable: Variable) -> Variable:
    if isinstance(variable.type, TensorType) and variable.type.element in _NARROW:
        return replace(variable, type=replace(variable.type, element="int32"))
    return variable
