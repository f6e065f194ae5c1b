"""Matches attention: MatMul(Q, K), scales and masks, Softmax, and MatMul with V."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from onnxgen.analysis.algebra import affine_step, scalar_of
from onnxgen.analysis.view_tracing import advance
from onnxgen.analysis.views import Factor, View, size_of
from onnxgen.ir.dims import Dim, product
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Declined
from onnxgen.semantics.operators import VIEWS

LONGEST_PATH = 14
# Adding an ordinary score to this does not change it.
ABSORBING = -1e12
# A node, and which of its inputs carries the scores.
Hop = tuple[Node, int]


@dataclass(frozen=True)
class Bias:
    """An additive mask, `scale * max(value, floor)`, on scores that have the layout `view`."""

    value: Value
    scale: float
    view: View
    floor: float = -math.inf


@dataclass(frozen=True)
class Fill:
    """A masked fill: scores stay where `condition == keep_when`, and become `number` elsewhere."""

    condition: Value
    keep_when: bool
    number: float
    view: View


@dataclass(frozen=True)
class Gain:
    """A tensor that multiplies or divides the unmasked scores, such as a scale for each head."""

    op: str
    value: Value
    view: View


@dataclass
class Match:
    """A matched attention, whose scores are the output of the MatMul `first`.

    view: the layout of the scores as they enter the second MatMul.
    side: which input of the second MatMul holds the probabilities.
    keys_last: the scores are [queries, keys], not [keys, queries].
    masks: scaled to their values at the Softmax.
    zeroed: a Fill that is repeated after the Softmax, with 0.
    unmasked_sizes: by factor path, a symbolic size before a mask was broadcast against it.
    """

    first: Node
    view: View
    side: int
    scale: float = 1.0
    keys_last: bool = True
    gains: list[Gain] = field(default_factory=list)
    masks: list[Bias | Fill] = field(default_factory=list)
    zeroed: Fill | None = None
    unmasked_sizes: dict[tuple[float, ...], Dim] = field(default_factory=dict)

    def rescale(self, factor: float) -> None:
        self.scale *= factor
        self.masks = [
            replace(mask, scale=mask.scale * factor)
            if isinstance(mask, Bias)
            else Fill(mask.condition, mask.keep_when, mask.number * factor, mask.view)
            for mask in self.masks
        ]

    def undo_broadcasts(self) -> None:
        """Restore the original sizes, once a reshape proves that no mask enlarged the scores."""

        def restored(view: View) -> View:
            sizes = self.unmasked_sizes
            return View(
                tuple(
                    tuple(f._replace(size=sizes.get(f.path, f.size)) for f in axis)
                    for axis in view.axes
                )
            )

        used = [gain.view for gain in self.gains] + [mask.view for mask in self.masks]
        views = [restored(view) for view in (self.view, *used)]
        sizes = {product(view.dims) for view in views}
        if sizes == {self.first.output.size} and 1 not in self.unmasked_sizes.values():
            self.gains = [replace(gain, view=restored(gain.view)) for gain in self.gains]
            self.masks = [replace(mask, view=restored(mask.view)) for mask in self.masks]
            self.view, self.unmasked_sizes = views[0], {}


def _score_inputs(node: Node) -> list[int]:
    """The inputs through which scores may pass."""
    if node.exact_types:
        return []
    if step := affine_step(node):
        return [node.inputs.index(step.value)]
    if node.op == "Where":
        return [side for side in (1, 2) if scalar_of(node[3 - side]) is not None]
    if node.op == "Max" and len(node.inputs) == 2:
        floors = [scalar_of(node[1 - side]) or 0 for side in (0, 1)]
        return [side for side in (0, 1) if floors[side] <= ABSORBING]
    if node.op in ("Add", "Mul"):
        return [0, 1]
    return [0] if node.op in ("Sub", "Div", *VIEWS) else []


def _path(value: Value, goal: str, residual: bool = True) -> tuple[Node, list[Hop]] | None:
    """The nearest `goal` node upstream of `value`, and the path from it to `value`."""
    pending: list[tuple[Value, list[Hop]]] = [(value, [])]
    for current, hops in pending:
        node = current.node
        if node is None or len(hops) > LONGEST_PATH or len(pending) > 4 * LONGEST_PATH:
            continue
        if current.made_by(goal):
            return node, hops
        is_gain = node.op in ("Mul", "Div") and not affine_step(node)
        if residual or not (is_gain or node.op in ("Add", "Sub")):
            pending += [(node[index], [(node, index), *hops]) for index in _score_inputs(node)]
    return None


def find_attention(second: Node) -> Match | Declined | None:
    """The attention that ends in the product `second`; None if no softmax feeds it."""
    for side in 0, 1:
        if after := _path(second[side], "Softmax", residual=False):
            return _match(second, side, *after)
    return None


def _match(second: Node, side: int, softmax: Node, after: list[Hop]) -> Match | Declined:
    found = _path(softmax[0], "MatMul")
    if found is None:
        return Declined("the softmax does not follow a product through scales and masks alone")
    first, before = found
    passed = [first, *(node for node, _ in before), softmax, *(node for node, _ in after)]
    if not all(node.output.has_one_user for node in passed) or second[0] is second[1]:
        return Declined("the scores or their softmax have another user")
    if min(operand.rank for operand in (*first.operands, *second.operands)) < 2:
        return Declined("one of its products has a vector operand")
    match = Match(first, View.of(first.output.dims), side)
    for node, index in before:
        if declined := _follow(match, node, index):
            return declined
    rank, keys = first.output.rank, match.view.axes[softmax.attrs.get("axis", -1)]
    if not keys or keys not in (match.view.from_axis(rank - 1), match.view.from_axis(rank - 2)):
        return Declined("the softmax is not over the rows or columns of the first product")
    match.keys_last = keys[0].path[0] == rank - 1
    for node, index in after:
        if declined := _follow_probabilities(match, node, index):
            return declined
    return _check_layout(match) or match


def _follow(match: Match, node: Node, index: int) -> Declined | None:
    """Record in `match` what `node` does to the scores, which are its input `index`."""
    if node.op in VIEWS:
        if match.unmasked_sizes and node.output.size == match.first.output.size:
            match.undo_broadcasts()
        view = advance(match.view, node)
        sizes = [size_of(match.view.from_axis(axis)) for axis in range(match.first.output.rank)]
        if view is None or not view.keeps_axes_of(sizes):
            return Declined("a reshape mixes the axes of the scores")
        if not match.unmasked_sizes.keys() <= {factor.path for factor in view.factors}:
            return Declined("a reshape splits a size that a mask may have changed")
        match.view = view
        return None
    if declined := _follow_broadcast(match, node):
        return declined
    if step := affine_step(node):  # A softmax ignores an offset, but a Fill before it would not.
        if step.offset and any(isinstance(mask, Fill) for mask in match.masks):
            return Declined("a constant is added to masked scores")
        match.rescale(step.scale)
    elif node.op == "Where":
        number = scalar_of(node[3 - index])
        assert number is not None
        match.masks.append(Fill(node[0], index == 1, number, match.view))
    elif node.op == "Max":
        return _follow_floor(match, scalar_of(node[1 - index]) or 0)
    elif node.op in ("Mul", "Div"):
        if match.masks:
            return Declined("a tensor multiplies the scores after a mask")
        match.gains.append(Gain(node.op, node[1 - index], match.view))
    else:
        match.masks.append(Bias(node[1 - index], 1 if node.op == "Add" else -1, match.view))
    return None


def _follow_floor(match: Match, floor: float) -> Declined | None:
    """Move Max(scores + mask, floor) onto the mask: only a mask can reach so low a floor."""
    if floor == -math.inf or not match.masks:
        return None
    mask, *others = match.masks
    if others or not isinstance(mask, Bias) or mask.scale != 1:
        return Declined("the scores are clamped after a mask that is not simply added")
    match.masks = [replace(mask, floor=max(floor, mask.floor))]
    return None


def _follow_broadcast(match: Match, node: Node) -> Declined | None:
    """Track broadcasting: a mask's symbolic size often cannot be proven equal to the scores'."""
    dims = node.output.dims
    view = View(((),) * (len(dims) - len(match.view.axes)) + match.view.axes)
    for axis, (factors, size) in enumerate(zip(view.axes, dims, strict=True)):
        if view.dims[axis] != size:
            if not factors and _is_unit_batch_axis(match, view, axis):
                factors = (Factor(1, (axis,)),)
            if len(factors) != 1:
                return Declined("a mask is larger than the scores")
            match.unmasked_sizes.setdefault(factors[0].path, factors[0].size)
            view = view.with_axis(axis, (Factor(size, factors[0].path),))
    match.view = view
    return None


def _is_unit_batch_axis(match: Match, view: View, axis: int) -> bool:
    """Whether `axis` is also a leading axis of the first product, and of size 1 there."""
    dims = match.first.output.dims
    is_in_place = all(f.path[0] == i for i, factors in enumerate(view.axes) for f in factors)
    return is_in_place and len(view.axes) == len(dims) and axis < len(dims) - 2


def _follow_probabilities(match: Match, node: Node, index: int) -> Declined | None:
    """Record a node after the softmax, which may only rearrange, cast or mask again."""
    if node.op in (*VIEWS, "Cast"):
        return _follow(match, node, index)
    if node.op == "Where" and scalar_of(node[3 - index]) == 0 and match.zeroed is None:
        fills = [mask for mask in match.masks if isinstance(mask, Fill)]
        if [(f.condition, f.keep_when, f.view) for f in fills] == [
            (node[0], index == 1, match.view)
        ]:
            match.zeroed = fills[0]
            return None
    return Declined(f"{node.op} changes the probabilities after the softmax")


def _check_layout(match: Match) -> Declined | None:
    rank, view = match.first.output.rank, match.view
    rows, columns = view.from_axis(rank - 2), view.from_axis(rank - 1)
    queries, keys = (rows, columns) if match.keys_last else (columns, rows)
    wanted = (keys, queries) if match.side else (queries, keys)
    if view.axes[-2:] != wanted or not View(view.axes[:-2]).is_reshape:
        return Declined("the second product does not sum over the axis of the softmax")
    return None
