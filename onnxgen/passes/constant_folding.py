"""Constant folding, where it does not make the file larger.

ONNX Runtime folds the rest (a widening Cast, a palette lookup) when it loads the model.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from irsource.arrays import Array, DType
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import RULES as COMPUTABLE
from onnxgen.semantics.evaluation import compute
from onnxgen.semantics.operators import RESHAPES, VIEWS

# A node costs about this much in the file, so a smaller result is always stored.
NODE_BYTES = 256
# Results up to this size are computed now; larger ones while they are written.
EAGER_BYTES = 1 << 14
# Nothing larger is computed while converting, which bounds its memory.
LARGEST_BYTES = 64 << 20
MOST_SHARERS = 16
# Deferred operations recurse, so their depth is limited. ONNX Runtime folds what is deeper.
DEEPEST_DEFERRAL = 16


@dataclass(frozen=True)
class _Deferred:
    """Computes a weight when it is loaded."""

    op: str
    operands: list[Weight | None]
    attrs: dict[str, Any]
    dtype: DType
    depth: int

    def __call__(self) -> Array:
        loaded = {weight: weight.load() for weight in set(self.operands) if weight}
        arrays = [loaded[weight] if weight else None for weight in self.operands]
        return compute(self.op, arrays, self.attrs, self.dtype)


def _depth(weight: Weight | None) -> int:
    return weight.load.depth if weight and isinstance(weight.load, _Deferred) else 0


def _share(operand: Value) -> int:
    """The bytes that folding frees: the operand's size if all its users fold, else 0."""
    users = operand.users if len(operand.uses) <= MOST_SHARERS else []
    if not users or not all(user.outputs and user.output.is_constant for user in users):
        return 0
    if len(users) > 1 and any(user.op != "Slice" or not user.output.is_static for user in users):
        return 0
    return operand.nbytes


def _fits(node: Node) -> bool:
    size = node.output.nbytes
    if node.op == "Slice":  # Slices fold if together they are no larger than the operand.
        return size <= NODE_BYTES or (_share(node[0]) > 0 and _slices_fit(node[0]))
    return size <= NODE_BYTES + sum(map(_share, set(node.operands)))


def _slices_fit(whole: Value) -> bool:
    return sum(user.output.nbytes for user in whole.users) <= whole.nbytes


@rule(*COMPUTABLE)
def store_constant(b: Builder, node: Node) -> Value | None:
    result = node.output
    weights = [value.weight if value else None for value in node.inputs]
    if not result.is_static or any(value.weight is None for value in node.operands):
        return None
    is_free = node.op in RESHAPES
    if (result.nbytes > LARGEST_BYTES and not is_free) or not _fits(node):
        return None
    load = _Deferred(node.op, weights, node.attrs, result.dtype, 1 + max(map(_depth, weights)))
    if result.nbytes <= EAGER_BYTES:
        return b.constant(np.array(load()))
    if load.depth > DEEPEST_DEFERRAL:
        return None
    return b.weight(Weight(result.dtype, result.shape, load))


@rule(*VIEWS, "Slice")
def rearrange_before_widening(b: Builder, node: Node) -> Value | None:
    """Move a view or Slice above a widening Cast, so that it folds into the fp16 weight."""
    cast = node[0].made_by("Cast")
    if cast is None or cast[0].weight is None or not node.output.is_constant:
        return None
    if cast[0].dtype.itemsize >= node.output.dtype.itemsize:
        return None
    return b.cast(b.op(node.op, cast[0], *node.inputs[1:], **node.attrs), node.output.dtype)


@rule(*COMPUTABLE)
def store_small_constant(b: Builder, node: Node) -> Value | None:
    """Fold scalars and shapes early, as patterns compare them by identity."""
    is_small = (
        node.output.is_constant and node.output.is_static and node.output.nbytes <= NODE_BYTES
    )
    if not is_small or any(value.weight is None for value in node.operands):
        return None
    return b.constant(np.array(b.known(node.output)))


RULES = [store_constant, rearrange_before_widening]
