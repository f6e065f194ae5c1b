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
from onnxgen.recipes.control_flow import branch
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import reduced_axes

# Up to this many addends the fused kernels are kept, which are more than twice as fast.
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


def _moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean of `x`, its deviations from that, and its variance."""
    mean = _in_stages(b, "ReduceMean", x, axes)
    centred = b.Sub(x, mean)
    return mean, centred, _in_stages(b, "ReduceMean", b.Mul(centred, centred), axes)


def _instance_norm_in_stages(b: Builder, node: Node) -> Value:
    x, scale, offset = node.operands
    mean, centred, variance = _moments(b, x, range(2, x.rank))
    if x.dims[0] == 1:  # A batch norm scales and shifts in one pass.
        statistics = (b.reshape(value, [x.dims[1]]) for value in (mean, variance))
        return b.BatchNormalization(x, scale, offset, *statistics, epsilon=_epsilon(node))
    scale, offset = (b.unsqueeze(value, range(1, x.rank - 1)) for value in (scale, offset))
    gain = b.Div(scale, b.Sqrt(b.Add(variance, _epsilon(node))))
    return b.refine(b.Add(b.Mul(centred, gain), offset), x.dims)


def _epsilon(norm: Node) -> float:
    return float(norm.attrs.get("epsilon", 1e-5))


@rule("InstanceNormalization")
def decompose_large_instance_norm(b: Builder, node: Node) -> Value | None:
    """Decompose an instance norm of large planes. For a dynamic picture, decide at run time."""
    x, scale, offset = node.operands
    if _is_long(x, range(2, x.rank)):
        return _instance_norm_in_stages(b, node)
    area = product(x.dims[2:])
    if x.dtype != F32 or x.rank < 4 or isinstance(area, int):
        return None

    def fused() -> list[Value]:
        planes = b.reshape(x, [*x.dims[:2], area])  # At rank 3, this rule leaves it alone.
        return [b.reshape(b.InstanceNormalization(planes, scale, offset, **node.attrs), x.dims)]

    is_large = b.Greater(b.sizes([area]), _LONGEST)
    (y,) = branch(b, is_large, lambda: [_instance_norm_in_stages(b, node)], fused)
    return b.refine(y, x.dims)


@rule("LayerNormalization")
def decompose_large_layer_norm(b: Builder, node: Node) -> Value | None:
    """Decompose a layer norm over whole planes, as Core ML's `mvn` layer and group norms give."""
    x = node[0]
    axes = range(x.axis(node.attrs.get("axis", -1)), x.rank)
    if not _is_long(x, axes):
        return None
    _, centred, variance = _moments(b, x, axes)
    y = b.Mul(b.Div(centred, b.Sqrt(b.Add(variance, _epsilon(node)))), node[1])
    return b.Add(y, node[2]) if node.optional(2) else y


RULES = [reduce_in_stages, decompose_large_instance_norm, decompose_large_layer_norm]
