"""Repairs the shapes that coremltools declares wrongly for `select` and `squeeze`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from mil2onnx.program import Argument, Block, Constant, Ref, Statement, TensorType, walk
from mil2onnx.traversal import literal_of, map_statements, producers, variables

Shape = tuple[int | None, ...]


def repair_declared_shapes(body: Block) -> Block:
    """Drop each wrong declaration, and those that were worked out from it."""
    if not any(statement.op in ("select", "squeeze") for statement in walk(body.statements)):
        return body
    shapes = {
        variable.name: variable.type.shape
        for variable in variables(body)
        if isinstance(variable.type, TensorType) and variable.type.shape is not None
    }
    defined = producers(body)
    wrong = _after_understated_selects(body, shapes) | _after_sliced_squeezes(body, shapes, defined)

    def repair(statement: Statement) -> Statement:
        if wrong.isdisjoint(result.name for result in statement.results):
            return _with_declared_axes(statement, shapes, defined)
        results = tuple(
            replace(result, type=TensorType(result.type.element))
            if isinstance(result.type, TensorType)
            else result
            for result in statement.results
        )
        return replace(statement, results=results)

    return map_statements(body, repair)


def _shape_of(argument: Argument | None, shapes: Mapping[str, Shape]) -> Shape | None:
    return shapes.get(argument.name) if isinstance(argument, Ref) else None


def _after_understated_selects(body: Block, shapes: Mapping[str, Shape]) -> set[str]:
    """The results of a `select` whose declared shape ignores a larger condition.

    What is computed from those and from constants alone is wrongly declared too.
    """
    constants: set[str] = set()
    wrong: set[str] = set()
    for statement in walk(body.statements):
        names = {result.name for result in statement.results}
        varying = set(statement.uses()) - constants
        if not varying:
            constants |= names
        elif varying <= wrong or _has_larger_condition(statement, shapes):
            wrong |= names
    return wrong


def _has_larger_condition(statement: Statement, shapes: Mapping[str, Shape]) -> bool:
    if statement.op != "select" or not statement.results:
        return False
    given = _shape_of(statement.arguments.get("cond"), shapes)
    declared = shapes.get(statement.results[0].name)
    if given is None or declared is None:
        return False
    sizes = zip_longest(given[::-1], declared[::-1], fillvalue=1)
    return len(given) > len(declared) or any(a != 1 and z == 1 for a, z in sizes)


def _after_sliced_squeezes(
    body: Block, shapes: Mapping[str, Shape], defined: Mapping[str, Statement]
) -> set[str]:
    """The results of a `squeeze` after a slice with computed bounds, and what follows from them.

    coremltools knows no size of such a slice, not even a 1, so it declares that the axis stays.
    """
    sliced: set[str] = set()
    wrong: set[str] = set()
    for statement in walk(body.statements):
        names = {result.name for result in statement.results}
        dynamic = {name for name in statement.uses() if None in shapes.get(name, ())}
        is_sliced = bool(dynamic) and dynamic <= sliced
        if is_sliced or _has_computed_bounds(statement, defined):
            sliced |= names
        # The rank of a reshape does not depend on that of its operand.
        follows = statement.op != "reshape" and not wrong.isdisjoint(statement.uses())
        if follows or (statement.op == "squeeze" and is_sliced):
            wrong |= names
    return wrong


def _has_computed_bounds(statement: Statement, defined: Mapping[str, Statement]) -> bool:
    if statement.op not in ("slice_by_index", "slice_by_size"):
        return False
    bounds = (operand for name, operand in statement.operands() if name != "x")
    return any(literal_of(bound, defined) is None for bound in bounds)


def _with_declared_axes(
    statement: Statement, shapes: Mapping[str, Shape], defined: Mapping[str, Statement]
) -> Statement:
    """Take the dynamic axes off the list of a `squeeze` whose declaration keeps them.

    Such an axis may have any size, and the rank of an ONNX value cannot depend on that.
    """
    if statement.op != "squeeze" or not statement.results:
        return statement
    shape = _shape_of(statement.arguments.get("x"), shapes)
    declared = shapes.get(statement.results[0].name)
    if shape is None or declared is None or None not in shape:
        return statement
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if "axes" in statement.arguments:
        axes = literal_of(statement.arguments["axes"], defined)
        if axes is None:
            return statement
        listed = axes.reshape(-1).tolist()
        ones = [axis for axis in ones if axis in listed or axis - len(shape) in listed]
    if len(declared) != len(shape) - len(ones):
        return statement
    static_axes = Constant(np.array(ones, np.int32), "int32")
    return replace(statement, arguments={**statement.arguments, "axes": static_axes})
