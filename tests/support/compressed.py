"""Compressed weights for the builder, each with the dense array that it stands for."""

from dataclasses import dataclass

import numpy as np

from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import CONTRIB
from onnxgen.recipes import compression
from tests.support.graphs import normal


def integers(b, values, bits):
    if bits == 8:
        return b.constant(values)
    fields = (values.astype(np.uint8).reshape(-1, 1) >> np.arange(bits)) & 1
    stream = b.constant(np.packbits(fields, bitorder="little"))
    return compression.unpack(b, stream, bits, values.shape, signed=values.dtype == np.int8)


def spread(blocks, shape):
    return np.kron(blocks, np.ones(np.floor_divide(shape, blocks.shape)))


@dataclass
class Quantized:
    """`offsets` is None, "whole" or "fractional". Call it with a builder for the fp32 value."""

    shape: tuple
    blocks: tuple
    bits: int = 4
    signed: bool = True
    offsets: str | None = None
    dtype: type = np.float32
    seed: int = 0

    def __post_init__(self):
        random = np.random.default_rng(self.seed)
        low = -(2 ** (self.bits - 1)) * self.signed
        kind = np.int8 if self.signed else np.uint8
        self.codes = random.integers(low, low + 2**self.bits, self.shape).astype(kind)
        self.scale = (random.uniform(0.5, 2, self.blocks) / 2**self.bits).astype(self.dtype)
        points = random.uniform(low, low + 2**self.bits - 1, self.blocks)
        self.offset = points.astype(kind if self.offsets == "whole" else self.dtype)
        steps = self.codes - spread(self.offset, self.shape) * bool(self.offsets)
        self.dense = (steps * spread(self.scale, self.shape)).astype(self.dtype).astype(F32)
        self.stored_bytes = self.codes.size * self.bits // 8 + self.scale.nbytes

    def __call__(self, b):
        parameters = [self.scale, self.offset] if self.offsets else [self.scale]
        codes = integers(b, self.codes, self.bits)
        return b.cast(compression.scaled(b, codes, *map(b.constant, parameters)), F32)


@dataclass
class Palettized:
    """`groups` of rows have a palette each."""

    shape: tuple
    bits: int = 4
    groups: int = 1

    def __post_init__(self):
        self.indices = np.random.default_rng(1).integers(0, 2**self.bits, self.shape, np.uint8)
        self.table = normal(self.groups, 2**self.bits, dtype=np.float16)
        rows = self.indices.reshape(self.groups, -1)
        self.dense = np.take_along_axis(self.table, rows, 1).reshape(self.shape).astype(F32)
        self.stored_bytes = self.indices.size * self.bits // 8 + self.table.nbytes

    def __call__(self, b):
        table = self.table.reshape(self.groups, *[1] * (len(self.shape) - 1), -1, 1)
        indices = integers(b, self.indices, self.bits)
        return b.cast(compression.palette(b, indices, b.constant(table)), F32)


def linear(b, x, weight):
    return b.MatMul(x, b.swap_last_axes(weight))


def packed_linear(b, x, w):
    """`x @ w.dense.T` as MatMulNBits. `w` is Quantized to 4 signed bits in blocks of 32."""
    (outputs, inputs), codes = w.shape, (w.codes + 8).astype(np.uint8)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).reshape(outputs, -1, 16)
    attrs = {"K": inputs, "N": outputs, "bits": 4, "block_size": 32}
    operands = [x, b.constant(packed), b.constant(w.scale)]
    return b.append(f"{CONTRIB}MatMulNBits", operands, [(F32, [*x.dims[:-1], outputs])], attrs)[0]


def error(got, expected):
    """The relative L2 error."""
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def nodes(model, op):
    return [node for node in model.compiled.model.graph.node if node.op_type == op]


def attributes(node):
    return {attribute.name: attribute.i for attribute in node.attribute}
