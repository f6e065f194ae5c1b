"""Keeps convolutions in ONNX Runtime's blocked CPU layout, which needs whole blocks of channels.

With 12 channels it computes 16 anyway, but converts the tensor back to NCHW before each Concat,
pool or next convolution. Padding the channels in the graph avoids those conversions.
"""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.algebra import scalar_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import conv_attributes

# The block of AVX2. That of AVX-512 is 16, but padding 24 channels to 32 would cost on AVX2.
BLOCK = 8
LARGEST_REGION = 24
# These treat each channel alone, and give finite numbers for the zeros of the padding.
PER_CHANNEL_ARITHMETIC = frozenset(
    {"Add", "Mul", "Relu", "Gelu", "Sigmoid", "HardSigmoid", "Tanh", "Clip", "LeakyRelu"}
)
_PER_CHANNEL = PER_CHANNEL_ARITHMETIC | {"MaxPool", "AveragePool", "Resize"}


def is_plain_convolution(node: Node) -> bool:
    has_weights = node.op == "Conv" and all(value.is_constant for value in node.operands[1:])
    return has_weights and conv_attributes(node).group == 1 and node[0].rank == 4


def _carried(node: Node) -> list[Value] | None:
    """The operands whose channels pass through `node`; None if it cannot carry padding."""
    if len(node.outputs) != 1:
        return None
    if node.op == "Concat":
        return node.operands if node.attrs["axis"] == 1 else None
    if node.op not in _PER_CHANNEL or (node.op == "Resize" and not node.optional(2)):
        return None
    if node.op in ("Add", "Mul"):
        carried = [value for value in node.operands if scalar_of(value) is None]
    else:
        carried = [node[0]]
    return carried if all(x.dims[1:2] == node.output.dims[1:2] for x in carried) else None


def _wants_padding(start: Value) -> bool:
    """Whether the region around `start` begins and ends at convolutions, so needs no Slice."""
    region, seen = [start], {start}
    for value in region:
        node = value.node
        if node is None or node.exact_types or value.rank != 4 or len(region) > LARGEST_REGION:
            return False
        linked = [] if is_plain_convolution(node) else _carried(node)
        if linked is None or not isinstance(value.dims[1], int) or value.dims[1] <= BLOCK:
            return False
        for user in value.users:
            if not is_plain_convolution(user) or user.exact_types:
                if value not in (_carried(user) or ()):
                    return False
                linked = [*linked, user.output]
        region += [other for other in dict.fromkeys(linked) if other not in seen]
        seen.update(linked)
    return any(value.dims[1] % BLOCK != 0 for value in region)


def _padded(
    b: Builder, x: Value, done: dict[Value, tuple[Value, Array]]
) -> tuple[Value, Array] | None:
    """`x` with padding, and which of its channels are real."""
    if x in done:
        return done[x]
    node, channels = x.node, x.dims[1]
    assert node is not None and isinstance(channels, int)
    if node.op == "Conv":
        extra = -channels % BLOCK
        inputs: list[Value | None] = [
            node[0],
            *(_with_zeros(b, value, 0, extra) for value in node.operands[1:]),
        ]
        real = np.arange(channels + extra) < channels
    else:
        carried = _carried(node) or []
        parts = {value: part for value in carried if (part := _padded(b, value, done))}
        layouts = [parts[value][1] for value in carried if value in parts]
        if len(layouts) < len(carried):
            return None
        if node.op != "Concat" and not all(np.array_equal(layouts[0], other) for other in layouts):
            return None
        real = np.concatenate(layouts) if node.op == "Concat" else layouts[0]
        inputs = [parts[value][0] if value in parts else value for value in node.inputs]
    with b.at(node.site):
        result = b.op(node.op, *inputs, **node.attrs)
    done[x] = b.refine(result, [x.dims[0], len(real), *x.dims[2:]]), real
    return done[x]


def _with_zeros(b: Builder, value: Value, axis: int, count: int) -> Value:
    dims = [*value.dims[:axis], count, *value.dims[axis + 1 :]]
    return b.concat([value, b.full(dims, 0, value.dtype)], axis) if count else value


@rule("Conv")
def pad_channels(b: Builder, node: Node) -> Value | None:
    """Pad the channels that this Conv reads, back to the convolutions that make them."""
    x = node[0]
    if x.dtype != F32 or not _wants_padding(x):
        return None
    padded = _padded(b, x, {})
    if padded is None or padded[1].all():
        return None
    wide, real = padded
    source = np.where(real, np.cumsum(real) - 1, real.sum())
    weight = b.Gather(_with_zeros(b, node[1], 1, 1), source, axis=1)
    return b.Conv(wide, weight, node.optional(2), **node.attrs)
