"""Weights in the layout of MatMulNBits: unsigned codes, in blocks along the inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from irsource.arrays import Array
from irsource.packing import pack_bits
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows, derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.matrices import Matrix, code_bits
from onnxgen.passes.weights.rounding import Basis, inverse_gains, rounded_blocks

# Block sizes are powers of two. The CPU kernel goes on to 256, but CUDA's for one row stops here.
SMALLEST_BLOCK = 16
LARGEST_BLOCK = 128
# With int8 activations, each block of the input gets one scale too, so blocks must be short.
QUANTIZED_BLOCK = 64


@dataclass(frozen=True)
class Blocks:
    """The weight `(codes - offsets) * scales`, with codes packed as [outputs, blocks, bytes].

    Scales and offsets have a row for each output, and a column for each block or just one.
    Without offsets, zero is the middle code. `zero_points` are the offsets packed like codes, if
    they all are codes. With two `planes`, each row holds the high halves of 8-bit codes and then
    the low halves, and is multiplied with the input twice over. A weight that we quantized
    ourselves is scaled and rotated first, as its `basis` says.
    """

    bits: int
    codes: Value
    scales: Value
    offsets: Value | None = None
    zero_points: Value | None = None
    planes: int = 1
    basis: Basis | None = None

    @property
    def size(self) -> int:
        return self.codes.shape[2] * 8 // self.bits

    def per_block(self, b: Builder, parameter: Value) -> Value:
        return b.expand(parameter, self.codes.dims[:2])

    def shifts(self, b: Builder) -> Value | None:
        """What must be added to each block if the offsets are taken to be the middle code."""
        if self.offsets is None:
            return None
        differences = b.Sub(1 << self.bits - 1, self.offsets)
        return self.per_block(b, b.Mul(differences, b.cast(self.scales, F32)))


def block_size(length: int, largest: int = LARGEST_BLOCK) -> int | None:
    """The largest block that the kernels take and that divides `length`."""
    size = math.gcd(length, largest)
    return size if size >= SMALLEST_BLOCK else None


def _source_block(matrix: Matrix) -> int:
    """How many neighboring inputs share a scale in the source."""
    source = matrix.source
    assert source.node is not None
    axis = [axis for axis, size in enumerate(source.shape) if size != 1][not matrix.transposed]
    return source.shape[axis] // source.node[1].shape[axis]


def obstacle(matrix: Matrix) -> str | None:
    """Why the source's own codes cannot feed the kernels, if they cannot."""
    is_direct = matrix.source.node is not None and matrix.source.node.exact_types
    if (bits := code_bits(matrix.source)) is None:
        return "no kernel computes exactly with a palette or a pruned weight"
    if not is_direct:
        return "the weight is rearranged between its blocks and the product"
    if bits not in (4, 8):
        return f"the kernel is fast only with 4 or 8 bits, and the weight has {bits}"
    if block_size(length := _source_block(matrix)) is None:
        return (
            f"the kernel needs a multiple of {SMALLEST_BLOCK} inputs for each scale, "
            f"and the weight has {length}"
        )
    return None


class BlockStore:
    """Makes the blocks of each source tensor once, however many layers and look-ups share it."""

    def __init__(self, short_blocks: bool) -> None:
        self._largest = QUANTIZED_BLOCK if short_blocks else LARGEST_BLOCK
        self._stored: dict[tuple[Value, bool], Blocks] = {}
        self._bases: dict[tuple[Value, bool], Basis] = {}

    @property
    def sources(self) -> set[Value]:
        return {source for source, _ in self._stored}

    def holds(self, matrix: Matrix) -> bool:
        return matrix.key in self._stored

    def blocks(
        self, b: Builder, matrix: Matrix, planes: int = 1, peers: Sequence[Matrix] = ()
    ) -> Blocks:
        """The source's own codes where they fit, and otherwise its values rounded to 8 bits.

        `peers` are all the weights that read this one's input. They get one basis, so that they can
        be joined. Without them, the weight keeps its basis.
        """
        if not self.holds(matrix):
            made = (
                self._rounded(b, matrix, peers)
                if obstacle(matrix)
                else self._repacked(b, matrix, planes)
            )
            self._stored[matrix.key] = made
        whole = self._stored[matrix.key]
        if not obstacle(matrix):
            # Parameters are nodes, which belong to one graph, so only tensors are kept.
            whole = _with_parameters(b, matrix, whole)
        scales = matrix.rows_of(b, whole.scales)
        if matrix.output_factors:
            scales = b.Mul(b.cast(scales, F32), b.unsqueeze(matrix.output_factors, [1]))
        return replace(
            whole,
            codes=matrix.rows_of(b, whole.codes),
            scales=scales,
            offsets=whole.offsets and matrix.rows_of(b, whole.offsets),
            zero_points=whole.zero_points and matrix.rows_of(b, whole.zero_points),
        )

    def _rounded(self, b: Builder, matrix: Matrix, peers: Sequence[Matrix]) -> Blocks:
        size = block_size(matrix.shape[1], QUANTIZED_BLOCK)
        assert size is not None
        if peers and matrix.key not in self._bases:
            group = {each.key: each.oriented(b, each.source) for each in peers}
            basis = Basis(b.weight(inverse_gains(list(group.values()))), size)
            self._bases = dict.fromkeys(group, basis) | self._bases
        chosen = self._bases.get(matrix.key)
        codes, scales = rounded_blocks(matrix.oriented(b, matrix.source), size, chosen)
        return Blocks(8, b.weight(codes), b.weight(scales), basis=chosen)

    def _repacked(self, b: Builder, matrix: Matrix, planes: int) -> Blocks:
        node, (outputs, inputs) = matrix.source.node, matrix.shape
        width, size = code_bits(matrix.source), block_size(_source_block(matrix), self._largest)
        assert node is not None and width is not None and size is not None
        bits, shift = width // planes, (1 << width - 1) * (node[0].dtype == I8)

        def pack(codes: Array, _: slice) -> Array:
            codes = codes.view(U8) + np.uint8(shift)
            return pack_bits(np.hstack([codes >> 4, codes]) if planes == 2 else codes, bits)

        shape = [outputs, inputs * planes // size, size * bits // 8]
        if width == 4 and node[0].node and not matrix.transposed:
            # The source's bytes are in this order already. Adding 8 flips each top bit.
            flips = np.uint8(shift * 0x11)
            codes = derived_by_rows(node[0].node[0], outputs, U8, shape, lambda x, _: x ^ flips)
        else:
            codes = derived_by_rows(matrix.oriented(b, node[0]), outputs, U8, shape, pack)
        blocks = _with_parameters(b, matrix, Blocks(bits, b.weight(codes), node[1], planes=planes))
        return replace(blocks, zero_points=_zero_points(b, blocks))


def _with_parameters(b: Builder, matrix: Matrix, blocks: Blocks) -> Blocks:
    """Add the source's scales and offsets, laid out for the blocks."""
    node, (outputs, count, _) = matrix.source.node, blocks.codes.shape
    assert node is not None
    count //= blocks.planes

    def laid_out(parameter: Value) -> Value:
        parameter = matrix.oriented(b, parameter)
        rows, columns = parameter.shape
        wanted = 1 if columns == 1 and blocks.planes == 1 else count
        if (rows, columns) == (outputs, wanted):
            return parameter
        repeated = [rows, outputs // rows, columns, wanted // columns]
        parameter = b.expand(b.reshape(parameter, [rows, 1, columns, 1]), repeated)
        return b.reshape(parameter, [outputs, wanted])

    scales, middle = laid_out(node[1]), 1 << blocks.bits * blocks.planes - 1
    is_signed, given = node[0].dtype == I8, node.optional(2)
    if given is None and is_signed and blocks.planes == 1:
        return replace(blocks, scales=scales, offsets=None)
    offsets = b.cast(laid_out(given), F32) if given else b.full(scales.dims, 0, F32)
    offsets = b.Add(offsets, middle) if is_signed else offsets
    if blocks.planes == 2:
        high, scales = b.Floor(b.Div(offsets, 16)), b.cast(scales, F32)
        offsets = b.concat([high, b.Sub(offsets, b.Mul(high, 16))], 1)
        scales = b.concat([b.Mul(scales, 16), scales], 1)
    return replace(blocks, scales=scales, offsets=offsets)


def _zero_points(b: Builder, blocks: Blocks) -> Value | None:
    if blocks.offsets is None or (offsets := b.known(blocks.offsets)) is None:
        return None
    if not np.array_equal(offsets, np.rint(offsets).clip(0, (1 << blocks.bits) - 1)):
        return None
    (outputs, count, _), bits = blocks.codes.shape, blocks.bits
    spare = -count % (8 // bits)  # Each row starts on a byte.
    shape = [outputs, (count + spare) * bits // 8]

    def pack(points: Array) -> Array:
        return pack_bits(np.pad(points, [(0, 0), (0, spare)]), bits).reshape(shape)

    return b.weight(derived_weight(blocks.per_block(b, blocks.offsets), U8, shape, pack))
