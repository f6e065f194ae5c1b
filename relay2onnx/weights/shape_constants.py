"""Finds the values that decide a shape or an attribute, for which no random value will do."""

from __future__ import annotations

from collections.abc import Collection

from relay2onnx.program import (
    Block,
    Call,
    If,
    Operand,
    Statement,
    While,
    names_in,
    value_operands,
    walk,
)
from relay2onnx.repair.operand_types import BROADCASTING

REARRANGING = {
    *("reshape", "transpose", "expand_dims", "squeeze", "cast", "broadcast_to", "copy", "split"),
    *("layout_transform", "strided_slice", "concatenate", "stack", "tile", "repeat"),
}
_SIZE_ARITHMETIC = {
    *REARRANGING,
    *(BROADCASTING - {"less", "less_equal", "greater", "greater_equal"}),
    *("floor", "ceil", "round", "trunc", "cast_like", "clip", "where", "take", "gather"),
}
# The operand that holds the shape of the result.
_SHAPE_OPERANDS = {
    "dyn.reshape": 1,
    "dyn.broadcast_to": 1,
    "dyn.full": 1,
    "collapse_sum_to": 1,
    "dyn.zeros": 0,
    "dyn.ones": 0,
}
# Outside `dyn.*`, the operands that hold a size, a count or a threshold.
_ATTRIBUTE_OPERANDS = {
    "arange": slice(0, None),
    "unravel_index": slice(1, None),
    "sparse_reshape": slice(1, None),
    "sparse_fill_empty_rows": slice(2, 3),
    "vision.get_valid_counts": slice(1, None),
    "vision.non_max_suppression": slice(3, None),
    "vision.all_class_non_max_suppression": slice(2, None),
}


def shape_deciders(block: Block, inputs: Collection[str]) -> dict[str, tuple[int, ...]]:
    """The values that decide a shape, an attribute or a branch, with their contents if declared.

    A size that is found in the data, such as a count of detections, depends on every weight before
    it. So among values that depend on the inputs' elements, only plain arithmetic is traced back.
    """
    statements = list(walk(block))
    from_data: set[str | None] = set(inputs)
    for statement in statements:
        if isinstance(statement, While):
            from_data.update(statement.carried, statement.results)
        elif isinstance(statement, If) or from_data & {*names_in(value_operands(statement))}:
            from_data.update(statement.results)

    deciders: set[str | None] = set()
    declared: dict[str, tuple[int, ...]] = {}
    for statement in statements:
        if isinstance(statement, Call):
            deciders.update(names_in(_attribute_operands(statement)))
            declared |= _declared_contents(statement)
        elif isinstance(statement, If):
            deciders.update(names_in([statement.condition]))
        else:
            deciders.update(names_in(statement.condition.results))

    sources = _sources(statements, from_data)
    pending = list(deciders)
    while pending:
        new = set(names_in(sources.get(pending.pop(), ()))) - deciders
        deciders |= new
        pending += new
    return {name: declared.get(name, ()) for name in deciders if name}


def _sources(
    statements: list[Statement], from_data: set[str | None]
) -> dict[str | None, tuple[Operand, ...]]:
    """For each value that may be a size, the operands that it is computed from."""
    sources: dict[str | None, tuple[Operand, ...]] = {}
    for statement in statements:
        if isinstance(statement, If):
            branches = zip(statement.then.results, statement.otherwise.results, strict=True)
            sources |= zip(statement.results, branches, strict=True)
        elif isinstance(statement, While):
            turns = list(zip(statement.initial, statement.body.results, strict=True))
            sources |= zip(statement.carried, turns, strict=True)
            sources |= zip(statement.results, turns, strict=True)
        elif statement.op in _SIZE_ARITHMETIC or from_data.isdisjoint(statement.results):
            sources |= dict.fromkeys(statement.results, value_operands(statement))
    return sources


def _attribute_operands(call: Call) -> tuple[Operand, ...]:
    if call.op in _SHAPE_OPERANDS:
        return call.operands[_SHAPE_OPERANDS[call.op] :]
    if call.op.startswith("dyn."):
        return call.operands[1:]
    return call.operands[_ATTRIBUTE_OPERANDS.get(call.op, slice(0))]


def _declared_contents(call: Call) -> dict[str, tuple[int, ...]]:
    """The contents of an operand that holds the result's shape, if the text declares that shape."""
    if call.op not in _SHAPE_OPERANDS or call.types[0] is None:
        return {}
    sizes = tuple(size for size in call.types[0].shape if size is not None)
    is_static = sizes == call.types[0].shape
    return dict.fromkeys(names_in(_attribute_operands(call)), sizes) if is_static else {}
