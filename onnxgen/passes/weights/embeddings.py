"""Looks rows up in a table as it is stored, so that only those rows are expanded."""

from __future__ import annotations

import numpy as np

from irsource.packing import unpack_bits
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, I32, U8
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.passes.weights.blocks import Blocks
from onnxgen.recipes import compression
from onnxgen.semantics.compression import PACKED_BITS, PALETTE, SCALED

# A smaller table takes little memory expanded, and is then read by a single node.
LEAST_ELEMENTS = 1 << 18


def is_embedding(node: Node) -> bool:
    """Whether a Gather reads rows of a constant float matrix at positions that vary."""
    table = node[0]
    if node.exact_types or node.output.is_constant or not (table.is_constant and table.is_float):
        return False
    return table.rank == 2 and table.is_static and table.axis(node.attrs.get("axis", 0)) == 0


def is_only_looked_up(table: Value) -> bool:
    """Whether nothing else needs `table` expanded, or the tensor that it is cast from."""
    while cast := table.made_by("Cast"):
        table = cast[0]
    values = [table]
    for value in values:
        for user in value.users:
            if user.op == "Cast":
                values.append(user.output)
            elif user.op != "Gather" or not (is_embedding(user) or user.output.is_constant):
                return False
    return True


def rows_of_blocks(b: Builder, blocks: Blocks, indices: Value, has_kernel: bool) -> Value:
    """Gather rows in fp32, from the same codes that a product with this weight reads."""
    outputs, count, _ = blocks.codes.shape
    flat = b.reshape(indices, [indices.size])
    scales = blocks.per_block(b, blocks.scales)
    with b.exact_types():
        if has_kernel:
            # The kernel gives zeros for an index that is out of range. This Gather fails instead.
            checked = b.Gather(b.arange(outputs), flat)
            inputs = [blocks.codes, checked, b.cast(b.unsqueeze(scales, [2]), F32)]
            attrs = {"bits": blocks.bits, "block_size": blocks.size, "quantize_axis": 2}
            result = (F32, [indices.size, count, blocks.size])
            (y,) = b.append(f"{CONTRIB}GatherBlockQuantized", inputs, [result], attrs)
        else:
            fields = unpack_bits(np.arange(256, dtype=U8), blocks.bits, 2048 // blocks.bits)
            levels = fields.astype(F32).reshape(256, -1) - (1 << blocks.bits - 1)
            y = b.Gather(b.constant(levels), b.cast(b.Gather(blocks.codes, flat), I32))
            y = b.reshape(y, [indices.size, count, blocks.size])
            y = b.Mul(y, b.unsqueeze(b.cast(b.Gather(scales, flat), F32), [2]))
        # The kernel's own zero points are laid out differently from one release to the next.
        if shifts := blocks.shifts(b):
            y = b.Add(y, b.unsqueeze(b.Gather(shifts, flat), [2]))
        width = count * blocks.size // blocks.planes
        if blocks.planes > 1:
            halves = b.reshape(y, [indices.size, blocks.planes, width])
            y = b.reduce("ReduceSum", halves, [1], keepdims=False)
        y = b.reshape(y, [*indices.dims, width])
        return blocks.basis.restore(b, y) if blocks.basis else y


def rows_of_stored(b: Builder, table: Value, indices: Value, planes: BitPlanes) -> Value | None:
    """The rows of an fp16, quantized or palettized table, by standard operators."""
    if not d.at_least(table.size, LEAST_ELEMENTS) or table.weight or not is_only_looked_up(table):
        return None
    flat = b.reshape(indices, [indices.size])
    with b.exact_types():
        rows = stored_rows(b, table, flat, planes)
    return rows and b.reshape(rows, [*indices.dims, *table.dims[1:]])


def stored_rows(b: Builder, table: Value, indices: Value, planes: BitPlanes) -> Value | None:
    """The rows `indices` of a constant matrix, for which no other row is expanded."""
    node, (count, width) = table.node, table.shape
    if node is None or (node.op == "Reshape" and node[0].node is None):
        return b.Gather(table, indices, axis=0)
    if node.op == PACKED_BITS:
        is_aligned = width % 8 == 0 and node.attrs["bits"] < 8 and count > 1
        return planes.unpack(b, node, indices) if is_aligned else None
    if node.op not in ("Cast", SCALED, PALETTE) or node[0].dims != table.dims:
        return None
    if node.op == PALETTE and node[1].dims[1] != 1:
        return None
    if (codes := stored_rows(b, node[0], indices, planes)) is None:
        return None
    if node.op == "Cast":
        return b.cast(codes, table.dtype)
    parameters = [_parameter_rows(b, value, indices, count) for value in node.operands[1:]]
    if node.op == PALETTE:
        return compression.palette(b, codes, parameters[0])
    return compression.scaled(b, codes, *parameters)


def _parameter_rows(b: Builder, parameter: Value, indices: Value, count: int) -> Value:
    """The scales or the palette of each row that is looked up."""
    groups = parameter.shape[0]
    if groups == 1:
        return parameter
    if groups < count:
        indices = b.Gather(b.Div(b.arange(count), count // groups), indices)
    return b.Gather(parameter, indices, axis=0)
