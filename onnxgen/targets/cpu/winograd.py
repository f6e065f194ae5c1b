"""Computes wide 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the products.

The image is held as one row of channels for each pixel. A Gather collects overlapping tiles of
6x6 pixels, which are transformed, multiplied by the transformed weights, and transformed back to
4x4 results. Those stay in the order of their tiles, which the next layer's Gather undoes for
nothing. The weights and the indices are computed as the model loads, so the file does not grow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.algebra import scalar_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I32
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.rewriting.rules import Rule, rule
from onnxgen.semantics.accessors import conv_attributes
from onnxgen.semantics.evaluation import contents
from onnxgen.semantics.operators import ELEMENTWISE, VIEWS
from onnxgen.semantics.quantization import QUANTIZE, ROUND_AWAY
from onnxgen.targets.cpu.channel_padding import is_plain_convolution
from onnxgen.targets.cpu.feed_forward import CHANNELS_FIRST, CHANNELS_LAST

# The transforms of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
WEIGHT_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
RESULT_SIDE, TILE_SIDE = OUTPUT_TRANSFORM.shape
POINTS = TILE_SIDE**2
# The output transform adds this point once to every result of a tile, so it can carry the bias.
BIAS_POINT = TILE_SIDE + 1

# Costs in multiplications of the direct kernel, fitted to AVX-512, where Winograd gains least:
# to move and transform one channel of a tile, and to read one transformed weight.
CHANNEL_COST = 3000
WEIGHT_COST = 25
LEAST_GAIN = 1.4
# The transformed weights take four times the memory. A model gets at most this much of them.
MOST_WEIGHT_BYTES = 256 << 20
# A larger image is computed in bands of about this many tiles, which stay in the cache.
BAND_TILES = 200
# How many scales, shifts and clamps may lie between a layer and the rounding of its result.
LONGEST_REQUANTIZATION = 8

_ROUNDINGS = ("Ceil", "Equal", "Floor", "Round", "Sign", QUANTIZE, ROUND_AWAY)
_KEEP_ZERO = ("Elu", "Gelu", "HardSwish", "LeakyRelu", "Relu", "Tanh")
_PER_PIXEL = (*_KEEP_ZERO, "Add", "Clip", "HardSigmoid", "Mul", "Sigmoid")
# An index so far below zero that its sum with any other is negative too.
_OUTSIDE = -(2**29)


@dataclass(frozen=True)
class Pixels:
    """An image as `table` [rows, batch, channels]. Pixel (i, j) is row `down[i] + across[j]`."""

    table: Value
    down: tuple[int, ...]
    across: tuple[int, ...]
    # Whether the last row holds zeros, which then serve as the next layer's padding.
    ends_with_zeros: bool


def rules() -> list[Rule]:
    """The rules for one graph. They share what they know of the images that they have tiled."""
    tiled: dict[Value, Pixels] = {}
    weight_bytes = 0

    def as_image(b: Builder, pixels: Pixels) -> Value:
        image = _image_of(b, pixels)
        tiled[image] = pixels
        return image

    @rule("Conv")
    def convolve_by_winograd(b: Builder, node: Node) -> Value | None:
        nonlocal weight_bytes
        if not _is_3x3(node) or _gain(node) < LEAST_GAIN or _is_rounded(node.output):
            return None
        needed = node[1].nbytes // 9 * POINTS
        if weight_bytes + needed > MOST_WEIGHT_BYTES or _counts(node[1]):
            return None
        weight_bytes += needed
        pixels = tiled[node[0]] if node[0] in tiled else _pixels_of(b, node[0])
        return as_image(b, _convolved(b, node, pixels))

    @rule(*_PER_PIXEL)
    def keep_tile_order(b: Builder, node: Node) -> Value | None:
        """Apply an activation or a residual sum to the tables, so that they need no reordering."""
        images = [x for x in node.operands if scalar_of(x) is None or x.rank > 3]
        if not images or any(x not in tiled or x.dims != node.output.dims for x in images):
            return None
        parts = [tiled[x] for x in images]  # Images of one size have one order of tiles.
        inputs = [tiled[x].table if x in images else x for x in node.inputs]
        table = b.op(node.op, *inputs, **node.attrs)
        has_zeros = _keeps_zeros(node, parts)
        return as_image(b, replace(parts[0], table=table, ends_with_zeros=has_zeros))

    return [convolve_by_winograd, keep_tile_order]


def _keeps_zeros(node: Node, parts: list[Pixels]) -> bool:
    zeros = [part.ends_with_zeros for part in parts]
    if node.op == "Mul":
        return any(zeros)
    if node.op == "Add":
        return zeros == [True, True]
    if node.op == "Clip":
        bounds = (scalar_of(x) if x else 0 for x in (node.optional(1), node.optional(2)))
        low, high = (math.nan if bound is None else bound for bound in bounds)
        return zeros[0] and low <= 0 <= high
    return zeros[0] and node.op in _KEEP_ZERO


def _is_3x3(node: Node) -> bool:
    """Whether this is a dense fp32 layer of 3x3 taps and stride 1, on an image of a static size."""
    if not is_plain_convolution(node) or node[0].dtype != F32 or node[1].dims[2:] != (3, 3):
        return False
    attrs = conv_attributes(node)
    is_static = all(isinstance(size, int) for size in (*node[0].dims[1:], *node[1].dims))
    return is_static and {*attrs.strides, *attrs.dilations} == {1} and not attrs.pads_to_same_size


def _is_rounded(value: Value, depth: int = LONGEST_REQUANTIZATION) -> bool:
    """Whether the source rounds the value to whole numbers, or tests it for one.

    Sums of quantized operands are exact in the direct kernel, and often tie. Any error in the
    transforms would break such a tie at random.
    """
    return any(
        user.op in _ROUNDINGS
        or (user.op == "Cast" and not user.output.is_float)
        or (user.op in ELEMENTWISE | VIEWS and depth > 0 and _is_rounded(user.output, depth - 1))
        for user in value.users
    )


def _counts(weight: Value) -> bool:
    """Whether the weights are whole numbers or of one sign, as those that count or average a mask.

    A partial convolution divides by that count, or tests it for zero. Where the direct kernel
    gives exactly zero, the transforms leave a trace of the rest of the tile.
    """
    array = contents(weight)
    return (
        array is None or not array.min() < 0 < array.max() or np.array_equal(array, array.round())
    )


def _result_size(node: Node) -> tuple[int, int]:
    height, width = node.output.dims[2:]
    assert isinstance(height, int) and isinstance(width, int)
    return height, width


def _bands(node: Node) -> tuple[int, int, int]:
    """How many bands cover the result, and the rows and columns of tiles in each."""
    rows, columns = (math.ceil(size / RESULT_SIDE) for size in _result_size(node))
    if rows * columns <= 2 * BAND_TILES:
        return 1, rows, columns
    most = max(BAND_TILES // columns, 1)
    # The last band is computed in full, so take the height that wastes the fewest rows.
    height = min(range(most, most // 2, -1), key=lambda height: -rows % height)
    return math.ceil(rows / height), height, columns


def _gain(node: Node) -> float:
    """The counted work of the direct kernel over that of Winograd's, for one image."""
    outputs, inputs = node[1].shape[:2]
    direct = 9 * inputs * outputs * math.prod(_result_size(node))
    bands, rows, columns = _bands(node)
    tiles = bands * rows * columns
    products = POINTS * inputs * outputs * (tiles + bands * WEIGHT_COST)
    return direct / max(products + CHANNEL_COST * tiles * (inputs + outputs), 1)


def _pixels_of(b: Builder, image: Value) -> Pixels:
    batch, channels, height, width = image.dims
    assert isinstance(height, int) and isinstance(width, int)
    table = b.reshape(b.transpose(image, CHANNELS_LAST), [batch, height * width, channels])
    down = tuple(range(0, height * width, width))
    return Pixels(_swap_leading_axes(b, table), down, tuple(range(width)), ends_with_zeros=False)


def _image_of(b: Builder, pixels: Pixels) -> Value:
    _, batch, channels = pixels.table.dims
    index = b.Add(b.constant(np.reshape(pixels.down, (-1, 1)), I32), b.constant(pixels.across, I32))
    table = _swap_leading_axes(b, b.Gather(pixels.table, b.reshape(index, [-1])))
    return b.transpose(b.reshape(table, [batch, *index.dims, channels]), CHANNELS_FIRST)


def _swap_leading_axes(b: Builder, x: Value) -> Value:
    first, second, channels = x.dims
    if 1 in (first, second):
        return b.reshape(x, [second, first, channels])
    return b.transpose(x, [1, 0, 2])


def _convolved(b: Builder, node: Node, x: Pixels) -> Pixels:
    bands, rows, columns = _bands(node)
    _, batch, channels = x.table.dims
    table = x.table
    if not x.ends_with_zeros:
        table = b.concat([table, b.full([1, batch, channels], 0, F32)], 0)
    top, left = conv_attributes(node).pads[:2]
    down = _tile_taps(x.down, top, bands * rows).reshape(bands, rows, TILE_SIDE)
    across = _tile_taps(x.across, left, columns)
    sums = b.Add(
        b.constant(down.transpose(0, 2, 1)[:, :, None, :, None], I32),
        b.constant(across.T[:, None, :], I32),
    )
    index = b.reshape(b.Max(sums, -1), [bands, POINTS * rows * columns])
    weights = _transformed_weights(b, node[1])
    if bands == 1:
        result = _band(b, b.Gather(table, b.squeeze(index, [0])), weights, node.optional(2))
    else:
        with b.inside(Graph()) as body:
            body.inputs = [b.fresh(I32, index.dims[1:])]
            band = _band(b, b.Gather(table, body.inputs[0]), weights, node.optional(2))
            body.set_outputs([band])
        types = [(F32, [bands, *band.dims])]
        (result,) = b.append("Scan", [index], types, {"body": body, "num_scan_inputs": 1})
    # Each band holds its pixels by their place in the tile, and then the zeros.
    places, tiles = RESULT_SIDE**2 + 1, rows * columns
    height, width = _result_size(node)
    tile_row, i = np.divmod(np.arange(height), RESULT_SIDE)
    tile_column, j = np.divmod(np.arange(width), RESULT_SIDE)
    down = (tile_row // rows * places + i * RESULT_SIDE) * tiles + tile_row % rows * columns
    table = b.reshape(result, [bands * places * tiles, batch, node.output.dims[1]])
    return Pixels(table, tuple(down), tuple(j * tiles + tile_column), ends_with_zeros=True)


def _tile_taps(positions: tuple[int, ...], pad: int, count: int) -> Array:
    """The `positions` that each of `count` tiles reads along one axis, as [count, 6]."""
    taps = RESULT_SIDE * np.arange(count)[:, None] + np.arange(TILE_SIDE) - pad
    is_inside = (taps >= 0) & (taps < len(positions))
    return np.where(is_inside, np.take(positions, taps, mode="clip"), _OUTSIDE)


def _transformed_weights(b: Builder, weight: Value) -> list[Value]:
    """One matrix [inputs, outputs] for each point of a tile."""
    outputs, inputs = weight.shape[:2]
    taps = b.reshape(b.transpose(weight, [2, 3, 1, 0]), [9, inputs * outputs])
    points = b.MatMul(b.constant(np.kron(WEIGHT_TRANSFORM, WEIGHT_TRANSFORM), F32), taps)
    return _by_point(b, b.reshape(points, [POINTS * inputs, outputs]))


def _by_point(b: Builder, x: Value) -> list[Value]:
    return b.multi("Split", x, outputs=POINTS, num_outputs=POINTS)


def _band(b: Builder, tiles: Value, weights: list[Value], bias: Value | None) -> Value:
    """From [36 * tiles, batch, inputs] to [17, tiles * batch * outputs]: 16 results, then zeros."""
    count, inputs = tiles.dims[0] // POINTS * tiles.dims[1], tiles.dims[2]
    transform = b.constant(INPUT_TRANSFORM, F32)
    x = b.MatMul(transform, b.reshape(tiles, [TILE_SIDE, TILE_SIDE * count * inputs]))
    x = b.MatMul(transform, b.reshape(x, [TILE_SIDE, TILE_SIDE, count * inputs]))
    # The runtime packs the weights of 36 products at load, but those of a batched one on each run.
    parts = _by_point(b, b.reshape(x, [POINTS * count, inputs]))
    products = [
        b.Gemm(b.refine(part, [count, inputs]), weight, bias if point == BIAS_POINT else None)
        for point, (part, weight) in enumerate(zip(parts, weights, strict=True))
    ]
    y = b.concat(products, 0)
    back = np.pad(np.kron(OUTPUT_TRANSFORM, OUTPUT_TRANSFORM), [(0, 1), (0, 0)])
    return b.MatMul(b.constant(back, F32), b.reshape(y, [POINTS, count * y.dims[-1]]))
