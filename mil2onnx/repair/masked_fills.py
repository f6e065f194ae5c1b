"""Restores the finite value of `masked_fill(mask, finfo.min)`, which fp16 rounds to an infinity.

Left padding hides every key from some queries. Their softmax is then NaN, which the next layer
spreads to the real tokens. The text cannot show whether the author wrote an infinity, so the value
changes only where that is harmless: where nothing but softmaxes see it, and no NaN is looked for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from irsource.errors import Diagnostics
from mil2onnx.program import Block, Operand, Ref, Statement, walk
from mil2onnx.repair.infinite_masks import (
    ELEMENT_ARGUMENTS,
    LARGEST,
    Use,
    clamped,
    constants_of,
    contents_of,
)
from mil2onnx.traversal import map_operands, producers, prune

# The arguments through which a masked score stays masked, and those in which it ends.
_CARRIERS = {**ELEMENT_ARGUMENTS, "sub": ("x",), "add": ("x", "y"), "concat": ("values",)}
_SOFTMAXES = {("softmax", "x"), ("scaled_dot_product_attention", "attn_mask")}

Users = Mapping[str, Sequence[tuple[Statement, str]]]


def make_fills_finite(body: Block, diagnostics: Diagnostics) -> Block:
    statements = list(walk(body.statements))
    if not any(s.op == op for s in statements for op, _ in _SOFTMAXES) or any(
        map(_finds_nan, statements)
    ):
        return body
    defined = producers(body)
    fills = list(_infinite_fills(body, defined))
    if not fills:
        return body
    users = defaultdict[str, list[tuple[Statement, str]]](list)
    for statement in statements:
        for argument, operand in statement.operands():
            if isinstance(operand, Ref):
                users[operand.name].append((statement, argument))
    blocks = (body, *(block for statement in statements for block in statement.blocks))
    leaving = {output.name for block in blocks for output in block.outputs}
    fills = [(fill, uses) for fill, uses in fills if _ends_in_softmax(fill, users, leaving)]
    if not fills:
        return body
    diagnostics.warn(
        f"{fills[0][0].subject} masks with minus infinity, which gives NaN where a whole row is "
        f"masked, so the lowest fp16 number ({-LARGEST:.0f}) is used in such masks",
        fills[0][0].span,
        hint="nothing to do: rows that keep a key are the same, and padding no longer gives NaN",
    )
    finite = {(user, name): clamped(constant) for _, uses in fills for user, name, constant in uses}

    def clamp(statement: Statement, name: str, operand: Operand) -> Operand:
        return finite.get((statement, name)) or operand

    return prune(map_operands(body, clamp))


def _finds_nan(statement: Statement) -> bool:
    """Whether it compares a value with itself, as `isnan` and `nan_to_num` do."""
    names = [operand.name for _, operand in statement.operands() if isinstance(operand, Ref)]
    return statement.op in ("equal", "not_equal") and len(names) == 2 and names[0] == names[1]


def _infinite_fills(
    body: Block, defined: Mapping[str, Statement]
) -> Iterator[tuple[Statement, list[Use]]]:
    """Each statement that may mask a whole row with minus infinity, and its constants for that.

    A constant mask that leaves a key in each row, as a causal one does, stays as it is.
    """
    varying = {parameter.name for parameter in body.parameters}
    for statement in body.statements:
        if statement.op != "shape" and not varying.isdisjoint(statement.uses()):
            varying.update(result.name for result in statement.results)
        condition = statement.arguments.get("cond")
        is_fill = isinstance(condition, Ref) and condition.name in varying
        names = ("a", "b") if is_fill else ("x", "y") if statement.op == "add" else ()
        uses = (use for name in names for use in constants_of(statement, name, defined) or ())
        if found := [use for use in uses if (is_fill or use[0] is statement) and _hides_a_row(use)]:
            yield statement, found


def _hides_a_row(use: Use) -> bool:
    array = contents_of(use[2])
    return array is not None and bool(np.isneginf(np.atleast_1d(array)).all(axis=-1).any())


def _ends_in_softmax(fill: Statement, users: Users, leaving: set[str]) -> bool:
    pending, seen = [fill], {fill}
    while pending:
        for result in pending.pop().results:
            if result.name in leaving:
                return False
            for user, argument in users.get(result.name, ()):
                if (user.op, argument) in _SOFTMAXES or user.op == "shape" or user in seen:
                    continue
                if argument not in _CARRIERS.get(user.op, ()):
                    return False
                seen.add(user)
                pending.append(user)
    return True
