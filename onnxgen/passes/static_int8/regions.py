"""Finds the nodes that can compute on uint8 codes, and the runs of them for which that pays."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from onnxgen.analysis.affine import affine_node
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.passes.integer.activations import move_codes, only_copies
from onnxgen.passes.precision.groups import multiplications
from onnxgen.recipes.quantization import is_fused_wrongly
from onnxgen.semantics.accessors import conv_attributes, reduced_axes

LAYERS = frozenset({"BatchNormalization", "Conv"})
# ONNX Runtime fuses each of these with a DequantizeLinear before and a QuantizeLinear after it.
KERNELS = frozenset({"Add", "AveragePool", "Concat", "LeakyRelu", "Mul", "Sigmoid"})
GLOBAL_POOLS = frozenset({"GlobalAveragePool", "ReduceMean"})

# Costs are in multiplications of the fp32 kernel, for each element of a result. They are those of
# AVX2 without VNNI, where int8 gains least.
CONVERSION_COST = 30
REQUANTIZING_COST = 6
# The share of a dense layer's multiplications that int8 saves, by whether it has whole blocks.
DENSE_SAVING = {True: 0.45, False: 0.25}
GROUPED_COST = 200
# What a depthwise 3x3 layer loses, by whether it has whole blocks. A larger window loses nothing.
DEPTHWISE_COST = {True: 10, False: 30}
# A run of nodes must save this share of its multiplications.
LEAST_SAVING = 0.1
# With a smaller share of the model's work, as in a transformer's stem, convolutions stay in float.
LEAST_SHARE = 0.25
# The size that the count takes for a dynamic dimension.
LIKELY_SIZE = 256


def data_of(node: Node) -> list[Value]:
    """The operands that are quantized when the node computes on codes."""
    is_joined = node.op in ("Add", "Concat", "Mul")
    return [x for x in node.operands if not x.is_constant] if is_joined else [node[0]]


def is_depthwise(node: Node) -> bool:
    if node.op == "BatchNormalization":
        return True
    return node[1].dims[1] == 1 and conv_attributes(node).group == node[1].dims[0] != 1


def is_rescaling(node: Node) -> bool:
    """Whether the node scales, shifts or clamps all elements alike, which needs no kernel."""
    step = affine_node(node.output)
    return step is not None and step.map.is_per_tensor and not step.rounds


def is_copy(node: Node) -> bool:
    return node.op in move_codes.roots and (node.op != "Resize" or only_copies(node))


def gated_by(gate: Node) -> Node | None:
    """The product of a hard swish or a SiLU, if nothing else reads its input or its gate."""
    if gate.op not in ("HardSigmoid", "Sigmoid") or not gate.output.has_one_user:
        return None
    product = gate.output.users[0]
    return product if product.op == "Mul" and set(gate[0].users) == {gate, product} else None


def _is_float_activation(node: Node) -> bool:
    if len(node.outputs) != 1 or node.exact_types or node.output.is_constant:
        return False
    return all(x.dtype == F32 for x in (*data_of(node), node.output)) if node.operands else False


def _is_layer(node: Node) -> bool:
    if node.op not in LAYERS or not _is_float_activation(node) or node[0].rank < 3:
        return False
    has_weights = all(x.is_constant and x.is_static and x.size != 0 for x in node.operands[1:])
    # A layer on a single position, as in squeeze-and-excitation, is bound by reading its weights.
    return has_weights and d.product(node.output.dims[2:]) != 1


def _is_global_pool(node: Node) -> bool:
    if node.op not in GLOBAL_POOLS or not _is_float_activation(node) or node[0].rank < 3:
        return False
    return node.op != "ReduceMean" or reduced_axes(node) == tuple(range(2, node[0].rank))


def _carries_codes(node: Node) -> bool:
    """Whether a node other than a layer can take codes and give codes."""
    if not _is_float_activation(node):
        return False
    if is_rescaling(node):
        return True
    if node.op == "HardSigmoid":
        return gated_by(node) is not None
    if node.op in KERNELS:
        return len(data_of(node)) == len(node.operands) and not is_fused_wrongly(node)
    return is_copy(node)


def integer_nodes(graph: Graph, layers: Collection[Node]) -> list[Node]:
    """The `layers` and the nodes that pass codes from one of them to another, in order."""
    needed = set(layers)
    for node in reversed(graph.nodes):
        if node.alive and _carries_codes(node) and not needed.isdisjoint(node.output.users):
            needed.add(node)
    found: dict[Node, None] = {}
    for node in graph.nodes:
        if node in layers or (node in needed and any(x.node in found for x in data_of(node))):
            found[node] = None
        elif node.alive and _is_global_pool(node) and node[0].node in found:
            # Pooling in float would dequantize the whole tensor for the sake of one side branch.
            found |= {node: None} if not needed.isdisjoint(node[0].users) else {}
    return list(found)


def paying_layers(graph: Graph) -> list[Node]:
    """The layers of the main graph that are faster in int8, with their conversions counted."""
    candidates = {
        node
        for node in graph.nodes
        if node.alive and _is_layer(node) and _saving(node) > -2 * CONVERSION_COST
    }
    layers = still_paying(graph, candidates)
    return layers if _work(layers) >= LEAST_SHARE * _work(list(graph.walk())) else []


def still_paying(graph: Graph, layers: Collection[Node]) -> list[Node]:
    """Those of `layers` whose runs pay if every other layer is in float, in order."""
    runs = filter(_pays, _runs(integer_nodes(graph, layers)))
    paying = {node for run in runs for node in run}
    return [node for node in graph.nodes if node in layers and node in paying]


def _runs(nodes: Sequence[Node]) -> Iterator[set[Node]]:
    """The connected components."""
    left = set(nodes)
    while left:
        run = [left.pop()]
        for node in run:
            neighbours = left & {*node.output.users, *(x.node for x in data_of(node) if x.node)}
            left -= neighbours
            run += neighbours
        yield set(run)


def _pays(run: set[Node]) -> bool:
    entering = {x for node in run for x in data_of(node) if x.node not in run}
    leaving = {
        node.output
        for node in run
        if any(user not in run and user.op != "Shape" for user in node.output.users)
    }
    saved = sum(_saving(node) * _likely(node.output.size) for node in run if node.op in LAYERS)
    spent = CONVERSION_COST * sum(_likely(x.size) for x in (*entering, *leaving))
    return saved - spent > LEAST_SAVING * _work(run)


def _saving(layer: Node) -> int:
    """What int8 saves on each element of a layer's result. A loss is negative."""
    outputs, *window = layer[1].shape
    terms = _likely(d.product(window))
    if is_depthwise(layer):
        return -DEPTHWISE_COST[outputs % 16 == 0] if terms <= 9 else 0
    if conv_attributes(layer).group != 1:
        return round(DENSE_SAVING[True] * terms) - GROUPED_COST
    has_whole_blocks = window[0] % 4 == 0 and outputs % 8 == 0
    return round(DENSE_SAVING[has_whole_blocks] * terms) - REQUANTIZING_COST


def _work(nodes: Collection[Node]) -> int:
    return sum(_likely(multiplications(node)) for node in nodes)


def _likely(size: d.Dim) -> int:
    return d.evaluate(size, {atom.text: LIKELY_SIZE for atom in d.symbols_in(size)})
