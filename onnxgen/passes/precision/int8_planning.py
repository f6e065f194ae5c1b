"""Finds the matrix products that --quantize int8 takes, and prepares them while they are float.

Each product gets its `Conditioning` as `node.calibration`, which `to_int8` applies later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.precision.groups import LayerGroup
from onnxgen.passes.precision.head_bases import (
    HeadBases,
    outputs_first,
    projection,
    value_projection,
)
from onnxgen.passes.precision.statistics import Moments, Observe, Statistic
from onnxgen.passes.weights.conditioning import (
    Channels,
    fitted_conditioning,
    guessed_channels,
    input_norms,
    plain_conditioning,
)
from onnxgen.passes.weights.gptq import Covariance
from onnxgen.passes.weights.int8_weights import has_own_codes
from onnxgen.passes.weights.matmul_nbits import BlockKernels
from onnxgen.passes.weights.matrices import is_private, layer_of
from onnxgen.passes.weights.selection import KernelChoice

# On so many rows, a covariance takes long to measure, and speech encoders gain nothing from it.
LEAST_ROWS_WITHOUT_GPTQ = 1000


@dataclass(frozen=True)
class BalancedScores:
    """Marks an attention whose queries and keys are fit to be multiplied in int8."""


class _Input:
    """The input of some products that quantize whole rows of it, and what is measured of it."""

    def __init__(self, x: Value, nodes: Sequence[Node]) -> None:
        self.x, self.nodes = x, nodes
        self.plain = plain_conditioning(x)
        self.attended = value_projection(nodes[0]) if len(nodes) == 1 else None
        self.moments = Moments(-1)
        is_long = d.at_least(d.product(x.dims[:-1]), LEAST_ROWS_WITHOUT_GPTQ)
        rotation = self.attended[1] if self.attended else self.plain.rotation
        self.covariance = Covariance(only_mean=is_long, rotation=rotation)

    def condition(self, b: Builder, bases: HeadBases) -> None:
        """Attach the conditioning to the products. After an attention, it goes into the weights."""
        measured = _channels(self.moments)
        channels = measured or guessed_channels(self.x)
        change: tuple[Array | None, Array | None] = None, None
        if self.attended:
            values, size = self.attended
            change = bases.change_values(values, self.nodes[0], size, channels, self._norms(b))
            conditioning = replace(self.plain, rotation=1)
        elif channels and all(is_private(node[1]) for node in self.nodes):
            conditioning = fitted_conditioning(self.x, channels, self._norms(b))
            change = conditioning.center, conditioning.scale
        else:  # A shared weight is stored once, so it cannot be fitted to one of its inputs.
            conditioning, measured = self.plain, None
        if measured and self.covariance.is_usable:
            conditioning = replace(conditioning, covariance=self.covariance.changed(*change))
        for node in self.nodes:
            node.calibration = conditioning

    def _norms(self, b: Builder) -> Array:
        return input_norms([outputs_first(b, node) for node in self.nodes])


def plan_products(
    b: Builder, kernels: BlockKernels | None, attentions: Sequence[Node], observe: Observe | None
) -> list[LayerGroup]:
    """One group for the products of each input, and one for each attention that was balanced.

    `attentions` are those whose scores the target can compute in int8, which needs samples.
    """
    groups, inputs = _layers(b, KernelChoice(b.main, kernels))
    pairs = {node: (projection(node, 0), projection(node, 1)) for node in attentions}
    scores = {node: (q.output, k.output) for node, (q, k) in pairs.items() if q and k}
    moments = {value: Moments(-1) for pair in scores.values() for value in pair}
    wanted: list[tuple[Value, Statistic]] = list(moments.items())
    for found in inputs:
        wanted += [(found.x, found.moments), (found.x, found.covariance)]
    if observe and wanted:
        observe(wanted)
    bases = HeadBases(b)
    for node, pair in scores.items():
        queries, keys = (_channels(moments[value]) for value in pair)
        if queries and keys:
            bases.balance_scores(node, queries, keys)
            node.calibration = BalancedScores()
            groups.append(LayerGroup([node], node[0].size * node[1].dims[2]))
    # Backwards, since the change to an attention's result is made in the weights before it.
    while inputs:
        inputs.pop().condition(b, bases)
    b.main.sort_nodes()
    return groups


def _layers(b: Builder, choice: KernelChoice) -> tuple[list[LayerGroup], list[_Input]]:
    """The products that int8 takes, and the inputs of those whose weights we round by rows.

    The layers in a loop or a branch cannot be observed, so they are only rotated.
    """
    main = set(b.main.nodes)
    readers: dict[Value, list[Node]] = {}
    rounded: dict[Value, list[Node]] = {}
    for node in [node for node in b.main.walk() if node.op in ("Gemm", "MatMul")]:
        layer = layer_of(b, node)
        if layer and (kernel := choice.int8_kernel(layer)):
            readers.setdefault(layer.x, []).append(node)
            if node in main and kernel == "rows" and not has_own_codes(layer.matrix):
                rounded.setdefault(layer.x, []).append(node)
    return list(map(LayerGroup.of, readers.values())), [_Input(*each) for each in rounded.items()]


def _channels(moments: Moments) -> Channels | None:
    return Channels(moments.mean, moments.deviation) if moments.is_usable else None
