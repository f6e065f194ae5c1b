"""Measures a convolutional network on the samples, and attaches what was fitted to its nodes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from onnxgen.ir.graph import Graph, Node
from onnxgen.passes.precision.groups import LayerGroup
from onnxgen.passes.precision.statistics import Extremes, Observe
from onnxgen.passes.static_int8.fitting import FittedWeights, Windows, fitted_weights
from onnxgen.passes.static_int8.grids import Grid, grid_of, range_source
from onnxgen.passes.static_int8.regions import (
    LAYERS,
    data_of,
    integer_nodes,
    paying_layers,
    still_paying,
)


@dataclass(frozen=True)
class Fitted:
    """The grids of a node's `data_of` and of its result, and its weights if it is a layer."""

    inputs: list[Grid]
    result: Grid
    weights: FittedWeights | None


def plan_convolutions(graph: Graph, observe: Observe) -> list[LayerGroup]:
    """One group for each layer that can run in an integer kernel and gains by it."""
    windows = {layer: Windows(layer) for layer in paying_layers(graph)}
    if not windows:
        return []
    tensors = {node: [*data_of(node), node.output] for node in integer_nodes(graph, windows)}
    sources = dict.fromkeys(range_source(x) for values in tensors.values() for x in values)
    measured = {source: Extremes() for source in sources}
    observe([*measured.items(), *((layer[0], found) for layer, found in windows.items())])
    groups = []
    for node, values in tensors.items():
        grids = [grid for x in values if (grid := grid_of(x, measured))]
        if len(grids) < len(values):
            continue
        if node not in windows:
            node.calibration = Fitted(grids[:-1], grids[-1], None)
        elif weights := fitted_weights(node, windows[node], *grids):
            node.calibration = Fitted(grids[:-1], grids[-1], weights)
            groups.append(LayerGroup.of([node]))
    return groups


def integer_layers(graph: Graph) -> set[Node]:
    """The calibrated layers that have not been left in float."""
    fitted = (node for node in graph.nodes if isinstance(node.calibration, Fitted))
    return {node for node in fitted if node.op in LAYERS and not node.stays_float}


def stranded_layers(graph: Graph, in_float: Container[Node]) -> set[Node]:
    """The layers that would no longer pay for their conversions, with these others in float."""
    layers = {node for node in integer_layers(graph) if node not in in_float}
    return layers.difference(still_paying(graph, layers))
