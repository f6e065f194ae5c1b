"""Anchor boxes and their decoding, for SSD and for region proposal networks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.indexing import take_rows
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import op
from relay2onnx.lower.vision.nms import compacted, counted, ranked, survivors


def _points(b: Builder, xs: Value, ys: Value) -> Value:
    """A grid of points `[H, W, 1, 2]`, with x before y."""
    shape = [ys.dims[0], xs.dims[0], 1, 1]
    planes = b.unsqueeze(xs, [1, 2]), b.unsqueeze(ys, [1, 2, 3])
    return b.concat([b.expand(plane, shape) for plane in planes], 3)


def _halves(b: Builder, boxes: Value) -> tuple[Value, Value]:
    return b.slice(boxes, -1, 0, 2), b.slice(boxes, -1, 2, 4)


def _around(b: Builder, centres: Value, reach: Value) -> Value:
    return b.concat([b.Sub(centres, reach), b.Add(centres, reach)], -1)


def _check_positive(**lists: Sequence[float]) -> None:
    for name, numbers in lists.items():
        if min(numbers) <= 0:
            raise SourceError(f"`{name}` must be positive, but is {list(numbers)}")


@op("vision.multibox_prior")
def multibox_prior(
    b: Builder,
    data: Value,
    *,
    sizes: list[float] | None = None,
    ratios: list[float] | None = None,
    steps: list[float] | None = None,
    offsets: list[float] | None = None,
    clip: bool = False,
) -> Value:
    height, width = Image.of(None, 2).enter(b, data).dims[2:]
    sizes, ratios = sizes or [1.0], ratios or [1.0]
    _check_positive(ratios=ratios)
    shapes = [(size, size) for size in sizes]
    shapes += [(sizes[0] * math.sqrt(r), sizes[0] / math.sqrt(r)) for r in ratios[1:]]
    with b.exact_types():
        ys, xs = (
            b.Mul(b.Add(b.arange(n, F32), offset), step if step > 0 else b.Div(1, b.size(n, F32)))
            for n, step, offset in zip(
                (height, width), steps or [-1, -1], offsets or [0.5, 0.5], strict=True
            )
        )
        aspect = b.Div(b.sizes([height, 1], F32), b.sizes([width, 1], F32))
        boxes = _around(b, _points(b, xs, ys), b.Mul(aspect, np.array(shapes) / 2))
        boxes = b.reshape(boxes, [1, height * width * len(shapes), 4])
        return b.Clip(boxes, 0, 1) if clip else boxes


@op("vision.multibox_transform_loc")
def multibox_transform_loc(
    b: Builder,
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    variances: list[float] | None = None,
    keep_background: bool = False,
) -> list[Value]:
    """Decode SSD's predictions into rows of class, score and box.

    TVM leaves the rows after the valid ones unset; here they hold -1.
    """
    batch, _, count = cls_prob.dims
    candidates = b.swap_last_axes(cls_prob if keep_background else b.slice(cls_prob, 1, 1))
    score = b.reduce("ReduceMax", candidates, [2])
    label = b.cast(b.ArgMax(candidates, axis=2), score.dtype)
    keep = b.GreaterOrEqual(score, threshold)
    if keep_background:
        label, keep = b.Where(keep, label, 0), b.Or(keep, b.constant(True))
    deltas = b.Mul(b.reshape(loc_pred, [batch, count, 4]), variances or [0.1, 0.1, 0.2, 0.2])
    (moves, growth), (low, high) = _halves(b, deltas), _halves(b, anchor)
    sides = b.Sub(high, low)
    centres = b.Add(b.Mul(moves, sides), b.Div(b.Add(low, high), 2))
    boxes = _around(b, centres, b.Div(b.Mul(b.Exp(growth), sides), 2))
    rows = b.concat([label, score, b.Clip(boxes, 0, 1) if clip else boxes], 2)
    keep = b.squeeze(keep, [2])
    return [compacted(b, keep, rows, -1), counted(b, keep)]


def _anchor_sides(scales: Sequence[float], ratios: Sequence[float], base: int) -> list[list[float]]:
    sides = []
    for ratio in ratios:
        width = math.floor(math.sqrt(math.floor(base * base / ratio)) + 0.5)
        sides += [[width * scale, math.floor(width * ratio + 0.5) * scale] for scale in scales]
    return sides


def _proposed_boxes(
    b: Builder, deltas: Value, cells: Value, sides: Value, stride: int, iou_loss: bool
) -> Value:
    """Boxes `[B, H, W, anchors, 4]`, whose corners are both inside them."""
    centres = b.Add(b.Mul(cells, stride), (stride - 1) / 2)
    if iou_loss:
        return b.Add(_around(b, centres, b.Mul(b.Sub(sides, 1), 0.5)), deltas)
    moves, growth = _halves(b, deltas)
    reach = b.Mul(b.Sub(b.Mul(b.Exp(growth), sides), 1), 0.5)
    return _around(b, b.Add(b.Mul(moves, sides), centres), reach)


def _best_proposals(
    b: Builder, boxes: Value, scores: Value, threshold: float, before: int, after: int
) -> Value:
    """The best `after` proposals of each image, as rows of image index and box.

    Where too few survive, they are repeated.
    """
    batch, count = scores.dims
    count = d.minimum(count, before) if before > 0 else count
    boxes = take_rows(b, boxes, ranked(b, scores, count)[1])
    order = b.expand(b.Neg(b.arange(count, F32)), [batch, 1, count])
    kept = survivors(b, b.Add(boxes, [0, 0, 1, 1]), order, b.constant(threshold), after)
    kept = b.squeeze(kept, [1])
    cycle = b.Mod(b.arange(after), b.cast(counted(b, kept, keepdims=True), I64))
    chosen = take_rows(b, compacted(b, kept, boxes, 0), cycle)
    images = b.expand(b.unsqueeze(b.arange(batch, F32), [1, 2]), [batch, after, 1])
    return b.reshape(b.concat([images, chosen], 2), [batch * after, 5])


@op("vision.proposal")
def proposal(
    b: Builder,
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    *,
    scales: list[float] | None = None,
    ratios: list[float] | None = None,
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: int = 16,
    iou_loss: bool = False,
) -> Value:
    scales, ratios = scales or [4.0, 8.0, 16.0, 32.0], ratios or [0.5, 1.0, 2.0]
    _check_positive(ratios=ratios, feature_stride=[feature_stride])
    batch, _, height, width = cls_prob.dims
    anchors = len(scales) * len(ratios)
    with b.exact_types():
        info = b.reshape(b.cast(im_info, F32), [batch, 1, 1, 1, 3])
        extent, least = b.Gather(info, [1, 0], axis=4), b.Mul(b.slice(info, 4, 2), rpn_min_size)
        cells = _points(b, b.arange(width, F32), b.arange(height, F32))
        deltas = b.move_axis(b.cast(bbox_pred, F32), 1, 3)
        deltas = b.reshape(deltas, [batch, height, width, anchors, 4])
        sides = b.constant(_anchor_sides(scales, ratios, feature_stride), F32)
        boxes = _proposed_boxes(b, deltas, cells, sides, feature_stride, iou_loss)
        boxes = b.Max(b.Min(boxes, b.Sub(b.concat([extent, extent], 4), 1)), 0)
        low, high = _halves(b, boxes)
        is_small = b.Less(b.reduce("ReduceMin", b.Add(b.Sub(high, low), 1), [4]), least)
        boxes = b.Where(is_small, b.Add(boxes, b.Mul(least, [-0.5, -0.5, 0.5, 0.5])), boxes)
        beyond = b.GreaterOrEqual(b.cast(cells, I32), b.cast(b.Div(extent, feature_stride), I32))
        is_void = b.Or(is_small, b.Greater(counted(b, beyond, keepdims=True), 0))
        scores = b.move_axis(b.slice(b.cast(cls_prob, F32), 1, anchors), 1, 3)
        scores = b.Where(b.squeeze(is_void, [4]), -1, scores)
        total = height * width * anchors
        boxes, scores = b.reshape(boxes, [batch, total, 4]), b.reshape(scores, [batch, total])
        rows = _best_proposals(b, boxes, scores, threshold, rpn_pre_nms_top_n, rpn_post_nms_top_n)
    return b.cast(rows, bbox_pred.dtype)
