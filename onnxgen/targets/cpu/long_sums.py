"""Adds long sums in two stages, so that they stay accurate on ONNX Runtime's CPU provider.

Its kernels add a whole plane into a few fp32 accumulators. Once these are large, each addend loses
its low bits, and equal addends all lose them in the same direction. An instance norm of a 720x720
picture with a plain background is then right to 46 dB, and to 100 dB if rows are added first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import reduced_axes

# Up to this many addends the fused kernels are kept, since a norm in stages takes 3 times as long.
_LONGEST = 1 << 16
# What combines the results of the first stage.
_SECOND_STAGE = {
    "ReduceMean": "ReduceMean",
    "ReduceSum": "ReduceSum",
    "ReduceSumSquare": "ReduceSum",
}


def _is_long(x: Value, axes: Sequence[int]) -> bool:
    count = product(x.dims[axis] for axis in axes)
    return x.dtype == F32 and isinstance(count, int) and count > _LONGEST


def _in_stages(b: Builder, op: str, x: Value, axes: Sequence[int]) -> Value:
    """Reduce the last of `axes` and then the others. A long last axis is first cut into rows."""
    *others, last = axes
    length = x.dims[last]
    if isinstance(length, int) and length > _LONGEST:
        rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        table = b.reshape(x, [*x.dims[:last], rows, length // rows, *x.dims[last + 1 :]])
        return b.reduce(_SECOND_STAGE[op], b.reduce(op, table, [last + 1], False), axes)
    partial = b.reduce(op, x, [last])
    return b.reduce(_SECOND_STAGE[op], partial, others) if others else partial


def _has_two_stages(x: Value, axes: Sequence[int]) -> bool:
    """Whether `_in_stages` would shorten the sum. It cannot if the only length is a prime."""
    length = x.dims[axes[-1]]
    assert isinstance(length, int)
    is_composite = any(length % n == 0 for n in range(2, math.isqrt(length) + 1))
    return length <= _LONGEST or is_composite


@rule(*_SECOND_STAGE, "GlobalAveragePool")
def reduce_in_stages(b: Builder, node: Node) -> Value | None:
    """Split a long sum or mean."""
    x, is_pool = node[0], node.op == "GlobalAveragePool"
    axes = tuple(range(2, x.rank)) if is_pool else reduced_axes(node)
    if not (axes and _is_long(x, axes) and _has_two_stages(x, axes)):
        return None
    return b.reshape(_in_stages(b, "ReduceMean" if is_pool else node.op, x, axes), node.output.dims)


def _centred_and_deviation(b: Builder, node: Node, axes: Sequence[int]) -> tuple[Value, Value]:
    centred = b.Sub(node[0], _in_stages(b, "ReduceMean", node[0], axes))
    variance = _in_stages(b, "ReduceMean", b.Mul(centred, centred), axes)
    return centred, b.Sqrt(b.Add(variance, node.attrs.get("epsilon", 1e-5)))


@rule("InstanceNormalization")
def decompose_large_instance_norm(b: Builder, node: Node) -> Value | None:
    """Decompose an instance norm of large planes, or of pictures whose size is dynamic."""
    x, scale, offset = node.operands
    axes = range(2, x.rank)
    is_dynamic_picture = x.rank > 3 and not isinstance(product(x.dims[2:]), int)
    if not (_is_long(x, axes) or (is_dynamic_picture and x.dtype == F32)):
        return None
    centred, deviation = _centred_and_deviation(b, node, axes)
    scale, offset = (b.unsqueeze(value, range(1, x.rank - 1)) for value in (scale, offset))
    return b.refine(b.Add(b.Mul(centred, b.Div(scale, deviation)), offset), x.dims)


@rule("LayerNormalization")
def decompose_large_layer_norm(b: Builder, node: Node) -> Value | None:
    """Decompose a layer norm over whole planes, as Core ML's `mvn` layer and group norms give."""
    x = node[0]
    axes = range(x.axis(node.attrs.get("axis", -1)), x.rank)
    if not _is_long(x, axes):
        return None
    y = b.Mul(b.Div(*_centred_and_deviation(b, node, axes)), node[1])
    return b.Add(y, node[2]) if node.optional(2) else y


RULES = [reduce_in_stages, decompose_large_instance_norm, decompose_large_layer_norm]
