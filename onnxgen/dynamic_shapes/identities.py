"""Rewrites indexing that only copies whole axes, as its constant indices would keep them static.

PyTorch's `mask[:, :, :, :n] = ...` is exported as a scatter, and `mask[rows, columns]` as a gather.
"""

from __future__ import annotations

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.slice_update import SLICE_UPDATE, append_slice_update, written_bounds
from onnxgen.recipes.slicing import Bounds
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents

_LARGEST = 1 << 22


def _numbered(b: Builder, x: Value) -> Value | None:
    """A constant of the shape of `x`, which holds each element's position."""
    if x.is_constant or not isinstance(x.size, int) or not 0 < x.size <= _LARGEST:
        return None
    return b.constant(np.arange(x.size).reshape(x.shape))


@rule("Gather", "GatherElements", "GatherND")
def broadcast_instead_of_gathering(b: Builder, node: Node) -> Value | None:
    x, result = node[0], node.output
    if not (node[1].is_constant and x.is_static and result.is_static) or result.size == 0:
        return None
    numbers = _numbered(b, x) if np.prod(result.shape) >= np.prod(x.shape) else None
    picked = numbers and small_contents(b.op(node.op, numbers, node[1], **node.attrs), _LARGEST)
    if not isinstance(picked, np.ndarray):
        return None
    for axis in range(picked.ndim):
        if (picked == picked.take([0], axis)).all():
            picked = picked.take([0], axis)
    if not np.array_equal(picked.ravel(), np.arange(np.prod(x.shape))):
        return None
    return b.expand(b.reshape(x, picked.shape), result.dims)


@rule("ScatterElements")
def drop_overwritten_data(b: Builder, node: Node) -> Value | None:
    indices = small_contents(node[1], _LARGEST)
    if (
        indices is None
        or node[1].dims != node[0].dims
        or node.attrs.get("reduction", "none") != "none"
    ):
        return None
    along = np.moveaxis(indices, node.attrs.get("axis", 0), -1)
    return node[2] if (along == np.arange(along.shape[-1])).all() else None


@rule(SLICE_UPDATE)
def write_whole_axes_to_the_end(b: Builder, node: Node) -> Value | None:
    """Leave the end of a whole axis open: `0:1` of a batch of 1 becomes `0:`."""
    cuts = written_bounds(node)
    pairs = zip(cuts, node[0].dims, strict=True)
    opened = [Bounds() if cut.is_whole(size) else cut for cut, size in pairs]
    return None if opened == cuts else append_slice_update(b, node[0], node[1], opened)


RULES = [broadcast_instead_of_gathering, drop_overwritten_data, write_whole_axes_to_the_end]
