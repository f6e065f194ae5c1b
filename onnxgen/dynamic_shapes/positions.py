"""Proves that an index into a sequence picks a real token, however short the sequence is.

CLIP pools at `ids.argmax()`, and decoders at `mask.sum() - 1`.
"""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from onnxgen.dynamic_shapes.guesses import is_mask
from onnxgen.ir.dtypes import BOOL
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics import evaluation
from onnxgen.semantics.operators import ELEMENTWISE, VIEWS

_LONGEST_CHAIN = 24


def _uncast(value: Value) -> Value:
    while value.dtype != BOOL and (cast := value.made_by("Cast")):
        value = cast[0]
    return value


def is_largest_token(node: Node) -> bool:
    """Whether this is an ArgMax of token ids, which never picks padding as no id is below 0."""
    ids = _uncast(node[0])
    is_first = node.op == "ArgMax" and not node.attrs.get("select_last_index")
    return is_first and ids.node is None and ids.dtype.kind in "iu"


def is_token_count(node: Node) -> bool:
    """Whether this sums flags, which counts tokens if they are 1 there and 0 at the padding."""
    flags = _uncast(node[0])
    is_flags = flags.dtype == BOOL or (flags.node is None and is_mask(flags))
    return node.op == "ReduceSum" and is_flags


def picks_real_tokens(node: Node, axis: int, length: int, origins: dict[Value, int]) -> bool:
    """Whether a Gather or GatherND reads only real tokens along `axis`.

    `origins` has the values that are a real token's position plus 0 or 1. The indices may be
    constant, or follow from one of them: then each position is tried.
    """
    chain, found = _chain(node[1], origins)
    if chain is None or len(found) > 1:
        return False
    for position in range(length if found else 1):
        arrays = {x: np.full(x.shape, position + origins[x], x.dtype) for x in found}
        for step in chain:
            operands = [_array(x, arrays) if x else None for x in step.inputs]
            arrays[step.output] = evaluation.compute(
                step.op, operands, step.attrs, step.output.dtype
            )
        indices = _array(node[1], arrays)
        if node.op == "GatherND":
            indices = indices[..., axis - node.attrs.get("batch_dims", 0)]
        if not ((indices >= 0) & (indices <= position)).all():
            return False
    return True


def _array(value: Value, arrays: dict[Value, Array]) -> Array:
    if value not in arrays:
        arrays[value] = np.asarray(evaluation.contents(value))
    return arrays[value]


def _chain(indices: Value, origins: dict[Value, int]) -> tuple[list[Node] | None, set[Value]]:
    """The nodes from `origins` and constants to `indices`, in order, and the origins used."""
    order: dict[Node, None] = {}
    found = set()

    def visit(value: Value, depth: int) -> bool:
        node = value.node
        if value in origins and value.is_static:
            found.add(value)
        elif not value.is_constant and node not in order:
            is_plain = node and node.op in (*ELEMENTWISE, *VIEWS, "Concat", "Expand")
            if not (node and is_plain and node.op in evaluation.RULES and depth < _LONGEST_CHAIN):
                return False
            if not all(visit(operand, depth + 1) for operand in node.operands):
                return False
            order[node] = None
        return True

    return (list(order) if visit(indices, 0) else None), found
