"""Emits the ONNX operator that runs a cell over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from onnxgen.analysis.cells import Cell
from onnxgen.analysis.linear_forms import Addend, Projection
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value

# Gives the value to use in the new node for one of the cell's weights or biases.
Lookup = Callable[[Value], Value]


def recurrent_layer(
    b: Builder,
    cell: Cell,
    state: int,
    inputs: Sequence[Value],
    initial: Sequence[Value],
    lookup: Lookup,
    reverse: bool = False,
) -> list[Value]:
    """All hidden states [T, 1, B, H], then the last hidden state and any last cell state.

    `cell.sources[state]` is the hidden state. `inputs` are the other sources, stacked over time.
    The node is fp32, as the CPU has no other kernel.
    """
    batch, width = cell.hidden.size // cell.width, cell.width
    others = [p for index, p in enumerate(cell.gates[0].projections) if index != state]
    pairs = zip(inputs, others, strict=True)
    x = b.concat([b.reshape(x, [x.dims[0], batch, len(p.inputs)]) for x, p in pairs], 2)
    x = b.cast(x, F32)
    weights, recurrences, biases = [], [], []
    for gate in cell.gates:
        blocks = [_block(b, projection, lookup) for projection in gate.projections]
        recurrences.append(blocks.pop(state))
        weights.append(b.concat(blocks, 1))
        biases.append(_bias(b, gate.addends, cell, lookup))
    if cell.inverts_update:
        for gates in weights, recurrences, biases:
            gates[0] = b.Neg(gates[0])
    biases += [b.full([(len(cell.gates) - 1) * width], 0, F32)]
    biases += [_bias(b, cell.reset_bias or [], cell, lookup)]
    parameters = [b.unsqueeze(b.concat(gates, 0), [0]) for gates in (weights, recurrences, biases)]
    states = [b.cast(b.reshape(value, [1, batch, width]), F32) for value in initial]
    shapes = [(x.dims[0], 1, batch, width), *(value.dims for value in states)]
    attrs = _attributes(cell) | ({"direction": "reverse"} if reverse else {})
    operands = [x, *parameters, None, *states]
    results = b.append(cell.op, operands, [(F32, dims) for dims in shapes], attrs)
    return [b.cast(result, cell.hidden.dtype) for result in results]


def _block(b: Builder, projection: Projection, lookup: Lookup) -> Value:
    """The projection's part of its weight, as [outputs, inputs]."""
    weight, rows, columns = lookup(projection.weight), projection.outputs, projection.inputs
    if projection.transposed:
        matrix = b.reshape(weight, weight.dims[:2])
    else:
        matrix = b.swap_last_axes(b.reshape(weight, weight.dims[-2:]))
    block = b.slice(b.slice(matrix, 0, rows.start, rows.stop), 1, columns.start, columns.stop)
    return b.cast(block, F32)


def _bias(b: Builder, addends: Sequence[Addend], cell: Cell, lookup: Lookup) -> Value:
    vectors = []
    for addend in addends:
        vector = b.expand(b.cast(b.reshape(lookup(addend.value), [-1]), F32), [addend.width])
        vectors.append(b.slice(vector, 0, addend.columns.start, addend.columns.stop))
    return reduce(b.Add, vectors) if vectors else b.full([cell.width], 0, F32)


def _attributes(cell: Cell) -> dict[str, Any]:
    attrs: dict[str, Any] = {
        "hidden_size": cell.width,
        "activations": [node.op for node in cell.activations],
    }
    if hard := [node.attrs for node in cell.activations if node.op == "HardSigmoid"]:
        attrs["activation_alpha"] = [float(given.get("alpha", 0.2)) for given in hard]
        attrs["activation_beta"] = [float(given.get("beta", 0.5)) for given in hard]
    if cell.op == "GRU":
        attrs["linear_before_reset"] = int(cell.reset_bias is not None)
    return attrs
