"""Canonicalizes attention masks for the matcher."""

from __future__ import annotations

import numpy as np

from onnxgen.analysis.algebra import affine_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import BOOL
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import LARGEST_MASK_READ
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import MASK_LEVEL, REPEATS, VIEWS
from onnxgen.semantics.shape_rules import broadcast_dims


def _unrepeated(b: Builder, x: Value) -> Value:
    """A constant with each axis along which it repeats cut to size 1; any other `x` as it is."""
    if filler := x.made_by("ConstantOfShape"):
        return b.scalar(np.asarray(filler.attrs.get("value", 0)).item(), x)
    array = small_contents(x, LARGEST_MASK_READ)
    if array is None or array.size < 2 or array.dtype.kind not in "bf":
        return x
    bits = array.view(f"u{array.itemsize}")
    for axis in range(x.rank):
        if (bits == bits.take([0], axis)).all():
            bits = bits.take([0], axis)
    return x if bits.size == array.size else b.constant(bits.view(array.dtype))


@rule("Where")
def shrink_repeated_choices(b: Builder, node: Node) -> Value | None:
    """Shrink a constant condition or fill that an exporter broadcast to the size of the scores."""
    if node.output.is_constant:
        return None
    for index, operand in enumerate(node.operands):
        operands = [*node.operands[:index], _unrepeated(b, operand), *node.operands[index + 1 :]]
        dims = tuple(broadcast_dims(*(x.dims for x in operands)))
        if operands[index] is not operand and dims == node.output.dims:
            return b.Where(*operands)
    return None


def _holds_flags(x: Value) -> bool:
    """Whether every element is known to be 0 or 1."""
    while not x.is_constant and (node := x.made_by(*VIEWS, *REPEATS, "Slice", "Cast", "Trilu")):
        x = node[0]
    if x.dtype == BOOL:
        return True
    array = small_contents(x, LARGEST_MASK_READ)
    return array is not None and bool(((array == 0) | (array == 1)).all())


def _value_where_unset(term: Value, flags: Value) -> float | None:
    """The number n, if `term` is n * (1 - flags)."""
    found = affine_of(term)
    if found.value is flags:
        return found.offset if found.scale == -found.offset else None
    terms, known = (small_contents(x, LARGEST_MASK_READ) for x in (term, flags))
    if terms is None or known is None:
        return None
    number = float(terms.min(initial=0) or terms.max(initial=0))
    return number if (terms == np.where(known, 0, number)).all() else None


@rule("Add", "Sub")
def fill_instead_of_multiplying(b: Builder, node: Node) -> Value | None:
    """Turn scores * flags - 1e4 * (1 - flags), the mask of the first GPTs, into a Where."""
    for side in (0, 1) if node.op == "Add" else (0,):
        masked, term = node[side].made_by("Mul"), node[1 - side]
        if masked is None or node.output.is_constant or not node.output.is_float:
            continue
        for scores, flags in masked.operands, masked.operands[::-1]:
            is_mask = flags.dims == term.dims and flags.size != 1 and _holds_flags(flags)
            number = _value_where_unset(term, flags) if is_mask else None
            fill = (number or 0) * (1 if node.op == "Add" else -1)
            if -np.inf < fill <= MASK_LEVEL:
                return b.Where(b.cast(flags, BOOL), scores, b.scalar(fill, scores))
    return None


RULES = [shrink_repeated_choices, fill_instead_of_multiplying]
