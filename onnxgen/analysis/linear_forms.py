"""Reads a value as a sum of matrix products and other addends: x @ W + h @ R + bias.

Tensors are taken as matrices whose columns are their last axis of a size other than 1, so
[B, N], [1, B, N] and [B, N, 1, 1] are alike. The form is the same whether gates have a product
each or are slices of one, and whether x and h are concatenated first or multiplied apart.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.ir.dims import Dim, product
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import conv_attributes, slices_of
from onnxgen.semantics.operators import RESHAPES

DEEPEST = 8


@dataclass(frozen=True)
class Pick:
    """The elements of `base` at one index of one axis."""

    base: Value
    axis: int
    index: int


@dataclass(frozen=True)
class Projection:
    """`source @ matrix[inputs, outputs]`. `weight` holds the matrix, or else its transpose.

    PyTorch's decompositions multiply the whole `sequence` first, and each step picks its rows of
    the product. Then `source` is that pick, and only stands for the step's rows of `sequence`.
    """

    source: Value
    weight: Value
    transposed: bool
    inputs: range
    outputs: range
    sequence: Value | None = None


@dataclass(frozen=True)
class Addend:
    """The `columns` of `value`, which is broadcast to `width` columns."""

    value: Value
    width: int
    columns: range

    @property
    def is_bias(self) -> bool:
        return self.value.size in (1, self.width)


@dataclass
class LinearForm:
    projections: list[Projection] = field(default_factory=list)
    addends: list[Addend] = field(default_factory=list)
    # Whether each part of a concatenated input is a source of its own.
    splits_inputs: bool = True


def unreshaped(value: Value) -> Value:
    while node := value.made_by(*RESHAPES):
        value = node[0]
    return value


def pick_of(value: Value) -> Pick | None:
    value = unreshaped(value)
    if (part := plain_slice_of(value)) and part.stop - part.start == 1:
        return _unflipped(Pick(part.base, part.axis, part.start))
    node = value.made_by("Gather")
    if node is None or (index := scalar_of(node[1])) is None or index < 0:
        return None
    return _unflipped(Pick(node[0], node[0].axis(node.attrs.get("axis", 0)), int(index)))


def _unflipped(pick: Pick) -> Pick:
    """Look through a reversal of the picked axis: flip(x)[t] is x[-1 - t]."""
    node, length = pick.base.made_by("Slice"), pick.base.dims[pick.axis]
    if node is None or node[0].dims != pick.base.dims or not isinstance(length, int):
        return pick
    steps = {axis: part.step for axis, part in (slices_of(node) or {}).items()}
    if steps != {pick.axis: -1} or pick.index >= length:
        return pick
    return Pick(node[0], pick.axis, length - 1 - pick.index)


def column_axis(value: Value) -> int | None:
    return next((axis for axis in reversed(range(value.rank)) if value.dims[axis] != 1), None)


def width_of(value: Value) -> Dim:
    axis = column_axis(value)
    return 1 if axis is None else value.dims[axis]


def column_parts(value: Value, width: int) -> list[tuple[Value, range]]:
    """The inputs of a Concat of columns, each with the columns it fills; else `value` alone."""
    value = unreshaped(value)
    node = value.made_by("Concat")
    if not node or width_of(value) != width or value.axis(node.attrs["axis"]) != column_axis(value):
        return [(value, range(width))]
    parts, start = [], 0
    for part in node.operands:
        size = part.dims[node.attrs["axis"]]
        if not isinstance(size, int):
            return [(value, range(width))]
        parts.append((unreshaped(part), range(start, start + size)))
        start += size
    return parts


def linear_form(value: Value, width: int) -> LinearForm:
    form = LinearForm()
    _collect(form, value, width, range(width), DEEPEST)
    return form


def _collect(form: LinearForm, value: Value, width: int, columns: range, depth: int) -> None:
    value = unreshaped(value)
    node = value.node
    if node is None or node.exact_types or not depth or width_of(value) != width:
        form.addends.append(Addend(value, width, columns))
    elif node.op == "Add" and all(_fits(operand, value) for operand in node.operands):
        for operand in node.operands:
            if operand.size == value.size:
                _collect(form, operand, width, columns, depth - 1)
            else:
                form.addends.append(Addend(unreshaped(operand), width, columns))
    elif (part := plain_slice_of(value)) and part.axis == column_axis(part.base) == column_axis(
        value
    ):
        shifted = range(part.start + columns.start, part.start + columns.stop)
        whole = part.base.dims[part.axis]
        assert isinstance(whole, int)
        _collect(form, part.base, whole, shifted, depth - 1)
    elif layer := _layer(node, width):
        count, transposed = layer
        parts = column_parts(node[0], count) if form.splits_inputs else [(node[0], range(count))]
        form.projections += [Projection(x, node[1], transposed, rows, columns) for x, rows in parts]
        if bias := node.optional(2):
            form.addends.append(Addend(unreshaped(bias), width, columns))
    elif picked := _picked_product(value, width, columns, depth - 1):
        form.projections += picked.projections
        form.addends += picked.addends
    else:
        form.addends.append(Addend(value, width, columns))


def _picked_product(value: Value, width: int, columns: range, depth: int) -> LinearForm | None:
    """The form of `value`, if it is some rows of the result of one linear layer."""
    pick = pick_of(value)
    if pick is None or width_of(pick.base) != width or pick.axis == column_axis(pick.base):
        return None
    whole = LinearForm(splits_inputs=False)
    _collect(whole, pick.base, width, columns, depth)
    if len(whole.projections) != 1 or not all(addend.is_bias for addend in whole.addends):
        return None
    (found,) = whole.projections
    picked = replace(found, source=value, sequence=found.source)
    return None if found.sequence else LinearForm([picked], whole.addends)


def _fits(operand: Value, result: Value) -> bool:
    """Whether `operand` is a scalar, a row, or has all the elements of `result`."""
    axis = column_axis(result)
    assert axis is not None
    padded = (1,) * (result.rank - operand.rank) + operand.dims
    return operand.size in (1, result.size) or operand.size == padded[axis] == result.dims[axis]


def _layer(node: Node, width: int) -> tuple[int, bool] | None:
    """For a linear layer with `width` outputs: its inputs, and whether its weight is [out, in]."""
    if node.op not in ("Conv", "Gemm", "MatMul") or not node[1].is_static or node[1].rank < 2:
        return None
    x, shape, bias = node[0], node[1].shape, node.optional(2)
    if node.op == "Conv":
        attrs = conv_attributes(node)
        is_dense = product((*x.dims[2:], *shape[2:], *node.output.dims[2:])) == 1
        is_dense = is_dense and attrs.group == 1 and shape[0] == width
        return (shape[1], True) if is_dense and not any(attrs.pads) else None
    if set(node.attrs) - {"transB"} or product(shape[:-2]) != 1:
        return None
    transposed = bool(node.attrs.get("transB"))
    inputs, outputs = shape[-2:][:: -1 if transposed else 1]
    fits = outputs == width and (bias is None or _fits(bias, node.output))
    return (inputs, transposed) if fits else None
