"""Cheaper forms for work that image networks do at full resolution."""

from __future__ import annotations

import numpy as np

from onnxgen.analysis.algebra import is_filled_with
from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.convolution import is_pointwise
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import conv_attributes, reduced_axes
from onnxgen.semantics.axes import axis_map
from onnxgen.semantics.evaluation import small_contents

LARGEST_SELECTION = 4096
MOST_CHANNELS_GATHERED = 16


@rule("Conv")
def select_channels(b: Builder, node: Node) -> Value | None:
    """Turn a Conv by rows of the identity, as in Neural Engine models, into a Slice or Gather."""
    weight = small_contents(node[1], LARGEST_SELECTION) if is_pointwise(node) else None
    if weight is None or not weight.size or (node.optional(2) and not is_filled_with(node[2], 0)):
        return None
    rows = weight.reshape(weight.shape[:2])
    picked = rows.argmax(axis=1)
    if not np.array_equal(rows, picked[:, None] == np.arange(rows.shape[1])):
        return None
    if (np.diff(picked) == 1).all():
        return b.slice(node[0], 1, int(picked[0]), int(picked[-1]) + 1)
    return b.Gather(node[0], picked, axis=1)


@rule("Concat")
def reorder_channels(b: Builder, node: Node) -> Value | None:
    """A Concat of single slices in another order, as from BGR to RGB, is one Gather."""
    axis = node.output.axis(node.attrs["axis"])
    parts = [part for operand in node.operands if (part := plain_slice_of(operand))]
    if len(parts) < len(node.inputs) or len({(part.base, part.axis) for part in parts}) > 1:
        return None
    if parts[0].axis != axis or any(part.stop - part.start != 1 for part in parts):
        return None
    if len(parts) > MOST_CHANNELS_GATHERED or axis == node.output.rank - 1:
        return None
    return b.Gather(parts[0].base, [part.start for part in parts], axis=axis)


def _fills_outside(resize: Node) -> bool:
    return bool(resize.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize")


@rule("Conv")
def mix_channels_before_enlarging(b: Builder, node: Node) -> Value | None:
    """Move a 1x1 Conv above a Resize. Its bias commutes, as interpolation weights sum to 1."""
    resize = node[0].made_by("Resize")
    if resize is None or not all(
        user.op == "Conv" and is_pointwise(user) for user in node[0].users
    ):
        return None
    small, large, attrs = resize[0], node[0], resize.attrs
    axes_of_resize = axis_map(resize)
    if axes_of_resize is None or not axes_of_resize.is_parallel(1):
        return None
    if attrs.get("antialias") or not at_most(2 * small.size, large.size):
        return None
    if not at_most(sum(user.output.dims[1] for user in large.users), large.dims[1]):
        return None
    mixed = b.Conv(small, *node.inputs[1:], **node.attrs)
    sizes = resize.optional(3)
    if sizes is not None:
        axes = [large.axis(axis) for axis in attrs.get("axes", range(large.rank))]
        sizes = b.sizes([node.output.dims[axis] for axis in axes])
    with b.at(resize.site):
        result = b.Resize(mixed, resize.optional(1), resize.optional(2), sizes, **attrs)
    return b.refine(result, node.output.dims)


@rule("Add")
def add_before_enlarging(b: Builder, node: Node) -> Value | None:
    """Resize(a) + Resize(b) is Resize(a + b), as interpolation is linear. Common in FPNs."""
    first, second = (value.made_by("Resize") for value in node.operands)
    if not (first and second and first.output.has_one_user and second.output.has_one_user):
        return None
    if (first.attrs, first.inputs[1:], first[0].dims) != (
        second.attrs,
        second.inputs[1:],
        second[0].dims,
    ):
        return None
    # Integers are rounded after interpolating, and a sum in fp16 could overflow.
    if first[0].dtype != F32 or _fills_outside(first) or not at_most(first[0].size, node[0].size):
        return None
    total = b.Add(first[0], second[0])
    with b.at(first.site):
        return b.refine(b.Resize(total, *first.inputs[1:], **first.attrs), node.output.dims)


@rule("ReduceMean", "GlobalAveragePool")
def skip_pool_before_mean(b: Builder, node: Node) -> Value | None:
    """Drop an AveragePool before a global mean, if its windows tile the input exactly."""
    pool, spatial = node[0].made_by("AveragePool"), tuple(range(2, node[0].rank))
    if pool is None or not node[0].has_one_user:
        return None
    if node.op == "ReduceMean" and reduced_axes(node) != spatial:
        return None
    window, attrs = list(pool.attrs["kernel_shape"]), conv_attributes(pool)
    if attrs.strides != window or any(attrs.pads):
        return None
    covered = tuple(count * size for count, size in zip(node[0].dims[2:], window, strict=True))
    if covered != pool[0].dims[2:] or set(attrs.dilations) != {1}:
        return None
    return b.op(node.op, pool[0], *node.inputs[1:], **node.attrs)


BEFORE_ENLARGING = [mix_channels_before_enlarging, add_before_enlarging]
RULES = [select_channels, *BEFORE_ENLARGING, skip_pool_before_mean]
