"""How the axes of a node's operands and results correspond, in the manner of einsum's labels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnxgen.ir.graph import Node
from onnxgen.semantics.accessors import integers, listed_axes, pad_amounts, slices_of
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import BROADCASTING, REDUCTIONS, UNARY

Labels = Sequence[int | None]


@dataclass(frozen=True)
class AxisMap:
    """Axes with one label have one index. An axis labelled None cannot change its size.

    The node computes each index of a label alone and alike, unless the label is `crossed`: a
    softmax crosses its axis, and a matrix product the one that it sums over. Inputs that are not
    listed are parameters, such as axes or a bias. Those in `broadcast` may have the size 1.
    """

    inputs: Mapping[int, Labels]
    outputs: Sequence[Labels]
    crossed: Collection[int] = ()
    broadcast: Collection[int] = ()

    def is_parallel(self, label: int | None) -> bool:
        return label is not None and label not in self.crossed


Rule = Callable[[Node], AxisMap | None]
_RULES: dict[str, Rule] = {}
# By operator, the input that lists the axes on which it works.
AXES_INPUT = {**dict.fromkeys(REDUCTIONS, 1), "CumSum": 1, "Pad": 3, "Slice": 3}


def axis_map(node: Node) -> AxisMap | None:
    return _RULES[node.op](node) if node.op in _RULES else None


def axis_rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register the map of these operators. A pseudo-op does so where it is defined."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def axis_of(node: Node) -> int:
    default = 0 if node.op.startswith(("Arg", "Gather", "Scatter", "Split")) else -1
    return node[0].axis(node.attrs.get("axis", default))


def named_axes(node: Node) -> list[int] | None:
    """The axes that the input in `AXES_INPUT` lists, or its default; None if they are unknown."""
    return listed_axes(node, AXES_INPUT[node.op], node[1].shape[0] if node.op == "Slice" else None)


def _same(node: Node, crossed: Iterable[int] = ()) -> AxisMap:
    labels = range(node[0].rank)
    return AxisMap({0: labels}, [labels] * len(node.outputs), set(crossed))


def _broadcasting(node: Node, indices: Sequence[int]) -> AxisMap:
    rank = node.output.rank
    inputs = {index: range(rank - node[index].rank, rank) for index in indices}
    return AxisMap(inputs, [range(rank)], broadcast=indices[node.op == "PRelu" :])


@axis_rule(*UNARY)
def _unary(node: Node) -> AxisMap:
    return _same(node)


@axis_rule(*BROADCASTING)
def _elementwise(node: Node) -> AxisMap:
    return _broadcasting(node, range(len(node.inputs)))


@axis_rule("ConstantOfShape")
def _filled(node: Node) -> AxisMap:
    return _broadcasting(node, [])


def is_expansion(node: Node) -> bool:
    """Whether the node only broadcasts its operand, as a Tile of axes of size 1 does."""
    pairs = zip(node[0].dims, node.output.dims, strict=False) if node.op == "Tile" else None
    return node.op == "Expand" or (pairs is not None and all(old in (1, new) for old, new in pairs))


@axis_rule("Expand", "Tile")
def _repeat(node: Node) -> AxisMap | None:
    if is_expansion(node):
        return _broadcasting(node, [0])
    counts = integers(node[1])
    return None if counts is None else _same(node, (i for i, n in enumerate(counts) if n != 1))


@axis_rule("Transpose")
def _transpose(node: Node) -> AxisMap:
    return AxisMap({0: range(node[0].rank)}, [node.attrs["perm"]])


@axis_rule("QuantizeLinear", "DequantizeLinear")
def _quantize(node: Node) -> AxisMap | None:
    if node[1].size == 1:
        return _same(node)
    return _same(node, [node[0].axis(node.attrs.get("axis", 1))]) if node[1].rank == 1 else None


@axis_rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK", "Split")
def _along_axis(node: Node) -> AxisMap:
    return _same(node, [axis_of(node)])


@axis_rule("LayerNormalization")
def _layer_norm(node: Node) -> AxisMap:
    widest = max(value.rank for value in node.operands[1:])
    return _same(node, range(min(axis_of(node), node[0].rank - widest), node[0].rank))


@axis_rule("CumSum")
def _cumulative(node: Node) -> AxisMap | None:
    axes = named_axes(node)
    return None if axes is None else _same(node, axes)


@axis_rule("Trilu")
def _triangle(node: Node) -> AxisMap:
    return _same(node, [node[0].rank - 2, node[0].rank - 1])


@axis_rule("DFT")
def _fourier(node: Node) -> AxisMap | None:
    axes = listed_axes(node, 2) if node.optional(2) else [node[0].rank - 2]
    return None if axes is None else _same(node, [*axes, node[0].rank - 1])


@axis_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduction(node: Node) -> AxisMap | None:
    axes = named_axes(node) if node.op in REDUCTIONS else [axis_of(node)]
    if not axes:
        return None
    labels = range(node[0].rank)
    result = [None if axis in axes else axis for axis in labels]
    kept = result if node.attrs.get("keepdims", 1) else [a for a in result if a is not None]
    return AxisMap({0: labels}, [kept], axes)


@axis_rule("Concat")
def _concat(node: Node) -> AxisMap:
    """Only the last part may change its size along the axis, as the others would move it."""
    axis, labels = axis_of(node), range(node[0].rank)
    others = [None if label == axis else label for label in labels]
    inputs: dict[int, Labels] = dict.fromkeys(range(len(node.inputs)), others)
    return AxisMap(inputs | {len(node.inputs) - 1: labels}, [labels], [axis])


@axis_rule("Slice")
def _slice(node: Node) -> AxisMap | None:
    if (slices := slices_of(node)) is None:
        return None
    before, after = node[0].dims, node.output.dims
    return _same(node, (a for a, part in slices.items() if part.step != 1 or before[a] != after[a]))


@axis_rule("Pad")
def _pad(node: Node) -> AxisMap | None:
    if (amounts := pad_amounts(node)) is None:
        return None
    return _same(node, (axis for axis, pair in enumerate(amounts) if pair != (0, 0)))


@axis_rule("Resize")
def _resize(node: Node) -> AxisMap | None:
    x, scales = node[0], small_contents(node.optional(2))
    if node.optional(1) or (scales is None and not node.optional(3)):
        return None
    axes = [x.axis(axis) for axis in node.attrs.get("axes", range(x.rank))]
    scaled = [] if scales is None else [a for a, s in zip(axes, scales, strict=False) if s != 1]
    return _same(node, [*scaled, *(a for a in axes if x.dims[a] != node.output.dims[a])])


@axis_rule("MatMul", "MatMulInteger")
def _matmul(node: Node) -> AxisMap | None:
    (a, b, *zero_points), rank = node.operands, node.output.rank
    if any(value.size != 1 for value in zero_points[:1]):  # One for each row of `a`.
        return None
    rows, columns = [rank + 1] * (a.rank > 1), [rank + 2] * (b.rank > 1)
    leading, summed = rank - len(rows) - len(columns), rank
    left, right = (range(leading - max(x.rank - 2, 0), leading) for x in (a, b))
    inputs = {0: [*left, *rows, summed], 1: [*right, summed, *columns]}
    crossed = [summed, *columns * any(value.size != 1 for value in zero_points)]
    return AxisMap(inputs, [[*range(leading), *rows, *columns]], crossed, broadcast=(0, 1))


@axis_rule("Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "SpaceToDepth")
@axis_rule("InstanceNormalization")
def _convolution(node: Node) -> AxisMap:
    labels = [0, None, *range(2, node[0].rank)]
    return AxisMap({0: labels}, [labels], range(2, node[0].rank))


@axis_rule("MaxPool", "AveragePool", "LpPool")
def _pool(node: Node) -> AxisMap | None:
    """MaxPool's second result holds indices into the whole batch."""
    return _same(node, range(2, node[0].rank)) if len(node.outputs) == 1 else None


@axis_rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_axes(node: Node) -> AxisMap:
    rank = node[0].rank
    return AxisMap({0: range(rank)}, [[0, 1, *[None] * (rank - 2)]], range(2, rank))


@axis_rule("BatchNormalization", "LRN")
def _per_channel(node: Node) -> AxisMap | None:
    return None if node.attrs.get("training_mode") else _same(node, [1])


@axis_rule("GridSample")
def _grid_sample(node: Node) -> AxisMap:
    labels = [0, *[None] * (node[0].rank - 1)]
    return AxisMap({0: labels, 1: labels}, [labels])


@axis_rule("RNN", "GRU", "LSTM")
def _recurrent(node: Node) -> AxisMap | None:
    if node.attrs.get("layout"):
        return None
    time, batch = 0, 1
    state: Labels = [None, batch, None]
    inputs: dict[int, Labels] = {0: [time, batch, None], 4: [batch], 5: state, 6: state}
    outputs: list[Labels] = [[time, None, batch, None], state, state]
    given = {index: labels for index, labels in inputs.items() if node.optional(index)}
    return AxisMap(given, outputs[: len(node.outputs)], [time])


@axis_rule("Gather")
def _gather(node: Node) -> AxisMap:
    axis, rank = axis_of(node), node[0].rank
    indices = range(rank, rank + node[1].rank)
    result = [*range(axis), *indices, *range(axis + 1, rank)]
    return AxisMap({0: range(rank), 1: indices}, [result], [axis])


@axis_rule("GatherElements", "ScatterElements")
def _by_element(node: Node) -> AxisMap:
    """The indices may be smaller than the data along any axis."""
    axis, data, indices = axis_of(node), node[0].dims, node[1].dims
    shared = [i if i != axis and size == indices[i] else None for i, size in enumerate(data)]
    if node.op == "ScatterElements":
        return AxisMap({0: shared, 1: shared, 2: shared}, [shared])
    own = [axis if i == axis else label for i, label in enumerate(shared)]
    return AxisMap({0: shared, 1: own}, [own])


@axis_rule("GatherND", "ScatterND")
def _by_coordinates(node: Node) -> AxisMap | None:
    rank, depth, batch = node[0].rank, node[1].dims[-1], node.attrs.get("batch_dims", 0)
    if not isinstance(depth, int):
        return None
    trailing = range(batch + depth, rank)
    if node.op == "ScatterND":
        data, unlabelled = [*[None] * depth, *trailing], [None] * (node[1].rank - 1)
        return AxisMap({0: data, 1: [*unlabelled, None], 2: [*unlabelled, *trailing]}, [data])
    picks = [*range(batch), *range(rank, rank + node[1].rank - 1 - batch)]
    indexed = range(batch, batch + depth)
    return AxisMap({0: range(rank), 1: [*picks, None]}, [[*picks, *trailing]], indexed)
