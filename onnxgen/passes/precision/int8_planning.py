"""Finds the matrix products that --quantize int8 takes, and prepares them while they are float.

Each product gets its `Conditioning` as `node.calibration`, which `to_int8` applies later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.precision.groups import LayerGroup
from onnxgen.passes.precision.head_bases import HeadBases, projection, value_projection
from onnxgen.passes.precision.statistics import Moments, Observe
from onnxgen.passes.weights.conditioning import (
    Channels,
    fitted_conditioning,
    guessed_channels,
    input_norms,
    plain_conditioning,
)
from onnxgen.passes.weights.int8_weights import has_own_codes
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.passes.weights.matrices import Layer, is_private, layer_of
from onnxgen.passes.weights.selection import KernelChoice


@dataclass(frozen=True)
class BalancedScores:
    """Marks an attention whose queries and keys are fit to be multiplied in int8."""


@dataclass
class _Readers:
    """The products that read one input, and those of them that quantize whole rows of it."""

    nodes: list[Node] = field(default_factory=list)
    by_rows: dict[Node, Layer] = field(default_factory=dict)


def plan_products(
    b: Builder, kernels: BlockKernels | None, attentions: Sequence[Node], observe: Observe | None
) -> list[LayerGroup]:
    """One group for the products of each input, and one for each attention that was balanced.

    `attentions` are those whose scores the target can compute in int8, which needs samples.
    """
    main = set(b.main.nodes)
    readers = _readers(b, KernelChoice(b.main, kernels))
    # The layers in a loop or a branch cannot be observed, so they are only rotated.
    fitted = {x: found.by_rows for x, found in readers.items() if main & found.by_rows.keys()}
    pairs = {node: (projection(node, 0), projection(node, 1)) for node in attentions}
    scores = {node: (q.output, k.output) for node, (q, k) in pairs.items() if q and k}
    wanted = [*fitted, *(value for pair in scores.values() for value in pair)]
    measured = _measured(wanted, observe)
    bases = HeadBases(b)
    groups = [LayerGroup.of(found.nodes) for found in readers.values()]
    for node, (queries, keys) in scores.items():
        if queries in measured and keys in measured:
            bases.balance_scores(node, measured[queries], measured[keys])
            node.calibration = BalancedScores()
            groups.append(LayerGroup([node], node[0].size * node[1].dims[2]))
    # Backwards, since the change to an attention's result is made in the weights before it.
    for x, layers in reversed(fitted.items()):
        _condition(b, x, list(layers), measured.get(x) or guessed_channels(x), bases)
    b.main.sort_nodes()
    return groups


def _readers(b: Builder, choice: KernelChoice) -> dict[Value, _Readers]:
    readers: dict[Value, _Readers] = {}
    for node in [node for node in b.main.walk() if node.op in ("Gemm", "MatMul")]:
        layer = layer_of(b, node)
        if layer and (kernel := choice.int8_kernel(layer)):
            found = readers.setdefault(layer.x, _Readers())
            found.nodes.append(node)
            if kernel == "rows" and not has_own_codes(layer.matrix):
                found.by_rows[node] = layer
    return readers


def _measured(values: Sequence[Value], observe: Observe | None) -> dict[Value, Channels]:
    if observe is None or not values:
        return {}
    moments = {value: Moments(-1) for value in values}
    observe(list(moments.items()))
    return {
        value: Channels(found.mean, found.deviation, True)
        for value, found in moments.items()
        if found.is_usable
    }


def _condition(
    b: Builder, x: Value, nodes: Sequence[Node], channels: Channels | None, bases: HeadBases
) -> None:
    conditioning = plain_conditioning(x)
    attended = value_projection(nodes[0]) if len(nodes) == 1 else None
    if attended:
        bases.change_values(attended[0], nodes[0], attended[1], channels, _norms(b, nodes))
        conditioning = replace(conditioning, rotation=1)
    elif channels and all(is_private(node[1]) for node in nodes):
        conditioning = fitted_conditioning(x, channels, _norms(b, nodes))
    for node in nodes:
        node.calibration = conditioning


def _norms(b: Builder, nodes: Sequence[Node]) -> Array:
    weights = [n[1] if n.attrs.get("transB") else b.swap_last_axes(n[1]) for n in nodes]
    return input_norms(weights)
