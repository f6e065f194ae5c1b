"""The model's inputs, with a symbol for each dynamic size."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.frontend import Port
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value


def add_inputs(b: Builder, ports: Sequence[Port]) -> list[Value]:
    """Add the model's inputs to the graph.

    Inputs share a symbol where their enumerated shapes agree, entry by entry.

    Two axes of one input never do, so that a model listed with square sizes takes others too.
    """
    shared: dict[tuple[tuple[int, ...], int], Dim] = {}
    values = []
    for port in ports:
        columns = list(zip(*port.enumerated or (), strict=True))
        dims: list[Dim] = []
        for axis, size in enumerate(port.shape):
            if size is not None:
                dims.append(size)
            elif columns:
                key = (columns[axis], columns[:axis].count(columns[axis]))
                dims.append(shared.setdefault(key, b.symbols.new(min(1, *columns[axis]))))
            else:
                lowest = port.ranges[axis][0] if port.ranges else 1
                dims.append(b.symbols.new(int(lowest > 0)))
        values.append(b.input(port.name, port.dtype, dims))
    b.main.states += [port.name for port in ports if port.kind == "state"]
    return values
