"""Non-maximum suppression. TVM's results have fixed sizes, so selections are kept as masks."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.indexing import take_rows
from relay2onnx.lower.registry import op


def ranked(b: Builder, keys: Value, count: Dim | None = None) -> list[Value]:
    """The largest keys along the last axis and their indices. Equal keys keep their order."""
    return b.multi("TopK", keys, [keys.dims[-1] if count is None else count], outputs=2)


def _filled(b: Builder, keep: Value, table: Value, fill: float) -> Value:
    return b.Where(b.unsqueeze(keep, range(2, table.rank)), table, fill)


def compacted(b: Builder, keep: Value, table: Value, fill: float) -> Value:
    """Move the rows to keep to the top of each batch, and set the others to `fill`."""
    flags, order = ranked(b, b.cast(keep, I32))
    return _filled(b, b.Greater(flags, 0), take_rows(b, table, order), fill)


def counted(b: Builder, mask: Value, keepdims: bool = False) -> Value:
    return b.reduce("ReduceSum", b.cast(mask, I32), [-1], keepdims)


def survivors(b: Builder, boxes: Value, scores: Value, overlap: Value, limit: Dim) -> Value:
    """A mask, shaped like `scores` [B, classes, N], of the boxes that survive suppression.

    A score of -inf rules a box out. So does an IoU above `overlap` with a better survivor.
    """
    chosen = b.NonMaxSuppression(
        b.cast(boxes, F32),
        b.cast(scores, F32),
        [limit],
        b.reshape(b.Clip(overlap, 0, 1), [1]),
        [-np.inf],
    )
    marks = b.ScatterND(b.full(scores.dims, 0, I32), chosen, b.full(chosen.dims[:1], 1, I32))
    return b.Greater(marks, 0)


def _just_below(b: Builder, threshold: Value) -> Value:
    """The previous fp32 number: TVM suppresses at the threshold, and ONNX only above it."""
    return b.Mul(threshold, 1 - 2**-24)


def _field(b: Builder, rows: Value, index: int) -> Value:
    if index < 0 or d.at_least(index, rows.dims[2]):
        raise SourceError(f"rows of {rows.dims[2]} numbers have no field {index}")
    return b.Gather(rows, index, axis=2)


@op("vision.get_valid_counts")
def get_valid_counts(
    b: Builder,
    data: Value,
    threshold: Value | None = None,
    *,
    id_index: int = 0,
    score_index: int = 1,
) -> list[Value]:
    """Count the boxes whose score passes the threshold, and move them to the top.

    Releases before 0.8 leave out a threshold of 0.
    """
    require_rank(3, data=data)
    least = b.cast(threshold, data.dtype) if threshold else 0.0
    keep = b.Greater(_field(b, data, score_index), least)
    if id_index >= 0:
        keep = b.And(keep, b.GreaterOrEqual(_field(b, data, id_index), 0))
    positions = b.expand(b.arange(data.dims[1], I32), keep.dims)
    return [counted(b, keep), compacted(b, keep, data, -1), compacted(b, keep, positions, -1)]


def _overlaps(b: Builder, first: Value, second: Value) -> Value:
    """The IoU of boxes that broadcast together. Corners may come in either order."""
    corners = [(b.slice(box, -1, 0, 2), b.slice(box, -1, 2, 4)) for box in (first, second)]
    lows, highs = ([b.op(how, *pair) for pair in corners] for how in ("Min", "Max"))

    def area(low: Value, high: Value) -> Value:
        return b.reduce("ReduceProd", b.Max(b.Sub(high, low), 0), [-1], keepdims=False)

    shared = area(b.Max(*lows), b.Min(*highs))
    union = b.Sub(b.Add(*map(area, lows, highs)), shared)
    return b.Where(b.Greater(union, 0), b.Div(shared, union), 0)


def _covered(b: Builder, boxes: Value, asked: Value, kept: Value, threshold: Value) -> Value:
    """Which of the few boxes in `asked` overlap an earlier one in `kept`."""
    places = b.swap_last_axes(b.NonZero(asked))
    batches, positions = b.Gather(places, 0, axis=1), b.slice(places, 1, 1, 2)
    own = b.GatherElements(
        b.Gather(boxes, batches),
        b.expand(b.unsqueeze(positions, [2]), [places.dims[0], 1, 4]),
        axis=1,
    )
    rivals = b.And(b.Gather(kept, batches), b.Less(b.arange(boxes.dims[1]), positions))
    hits = b.And(rivals, b.GreaterOrEqual(_overlaps(b, own, b.Gather(boxes, batches)), threshold))
    return b.Greater(b.ScatterND(b.full(asked.dims, 0, I32), places, counted(b, hits)), 0)


def _kept(
    b: Builder, boxes: Value, entered: Value, ids: Value | None, across: bool, threshold: Value
) -> Value:
    """Which of the sorted boxes survive. One with a negative id suppresses no other."""
    count = boxes.dims[1]
    active = entered if ids is None else b.And(entered, b.GreaterOrEqual(ids, 0))
    members = b.unsqueeze(active, [1])
    if ids is not None and not across:
        classes = b.Unique(b.concat([b.reshape(ids, [-1]), b.constant([0.0])], 0))
        members = b.And(members, b.Equal(b.unsqueeze(ids, [1]), b.unsqueeze(classes, [1])))
    scores = b.Where(members, b.Neg(b.arange(count, F32)), -np.inf)
    by_class = survivors(b, boxes, scores, _just_below(b, threshold), count)
    kept = b.Greater(counted(b, b.swap_last_axes(by_class)), 0)
    if ids is None:
        return kept
    passive = b.Xor(entered, active)
    if across:
        passive = b.Xor(passive, _covered(b, boxes, passive, kept, threshold))
    return b.Or(kept, passive)


def _within(b: Builder, kept: Value, limit: Value) -> Value:
    """A mask of the places before which fewer than `limit` were kept, along the last axis."""
    return b.Less(b.CumSum(b.cast(kept, I64), b.constant(-1), exclusive=True), limit)


def _number(b: Builder, x: Value, dtype: np.dtype[np.generic]) -> Value:
    return b.reshape(b.cast(x, dtype), [])


@op("vision.non_max_suppression")
def non_max_suppression(
    b: Builder,
    data: Value,
    valid_count: Value,
    indices: Value,
    max_output_size: Value,
    iou_threshold: Value,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Value | list[Value]:
    """Suppress the boxes that overlap a better one.

    Boxes whose score is not positive pass untested. A threshold of 0 turns everything off.
    """
    require_rank(3, data=data)
    with b.exact_types():
        table, position = b.cast(data, F32), b.arange(data.dims[1])
        threshold, limit = _number(b, iou_threshold, F32), _number(b, max_output_size, I64)
        is_off = b.LessOrEqual(threshold, 0)
        valid = b.Less(position, b.unsqueeze(b.cast(valid_count, I64), [1]))
        keys = b.Where(valid, b.Where(is_off, 0, _field(b, table, score_index)), -np.inf)
        _, order = ranked(b, keys)
        rows = take_rows(b, table, order)
        present = b.And(valid, b.Less(position, top_k)) if top_k > 0 else valid
        entered = b.And(present, b.Greater(_field(b, rows, score_index), 0))
        boxes = b.reshape(b.slice(rows, 2, coord_start, coord_start + 4), [*rows.dims[:2], 4])
        ids = _field(b, rows, id_index) if id_index >= 0 else None
        kept = _kept(b, boxes, entered, ids, force_suppress, threshold)
        has_room = b.Or(b.Less(limit, 0), _within(b, kept, limit))
        stays = b.And(b.Or(kept, b.Xor(present, entered)), has_room)
        stays = b.Or(stays, b.And(is_off, valid))
    if return_indices:
        require_rank(2, indices=indices)
        found = take_rows(b, b.cast(indices, I32), order)
        stays = b.And(stays, b.GreaterOrEqual(found, 0))
        return [compacted(b, stays, found, -1), counted(b, stays, keepdims=True)]
    rows = _filled(b, stays, take_rows(b, data, order), -1)
    if invalid_to_bottom:
        return compacted(b, b.GreaterOrEqual(_field(b, rows, 0), 0), rows, -1)
    return rows


def _index_table(b: Builder, order: Value) -> Value:
    """Batch, class and box for each element of `order` [B, classes, N], along a new last axis."""
    batches = b.unsqueeze(b.arange(order.dims[0]), [1, 2])
    classes = b.unsqueeze(b.arange(order.dims[1]), [1])
    return b.concat(
        [b.unsqueeze(b.expand(v, order.dims), [3]) for v in (batches, classes, order)], 3
    )


@op("vision.all_class_non_max_suppression")
def all_class_non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    output_format: Literal["onnx", "tensorflow"] = "onnx",
) -> list[Value]:
    """Suppress overlapping boxes for each class separately.

    TVM never suppresses a score that is not positive, and never selects one of -1 or less.
    """
    require_rank(3, boxes=boxes, scores=scores)
    batch, classes, count = scores.dims
    with b.exact_types():
        scores, threshold = b.cast(scores, F32), _number(b, iou_threshold, F32)
        valid = b.Greater(scores, b.Max(_number(b, score_threshold, F32), -1))
        valid = b.And(valid, b.Greater(threshold, 0))
        entered = b.And(valid, b.Greater(scores, 0))
        kept = survivors(
            b, boxes, b.Where(entered, scores, -np.inf), _just_below(b, threshold), count
        )
        best, order = ranked(b, b.Where(b.Or(kept, b.Xor(valid, entered)), scores, -np.inf))
        limit = _number(b, max_output_boxes_per_class, I64)
        has_room = b.Or(b.LessOrEqual(limit, 0), b.Less(b.arange(count), limit))
        chosen = b.And(b.Greater(best, -np.inf), has_room)
    shape = [1, batch * classes * count] if output_format == "onnx" else [batch, classes * count]
    chosen = b.reshape(chosen, shape)
    table = compacted(b, chosen, b.reshape(_index_table(b, order), [*shape, 3]), 0)
    total = b.cast(counted(b, chosen), I64)
    if output_format == "onnx":
        return [b.squeeze(table, [0]), total]
    return [b.slice(table, 2, 1), compacted(b, chosen, b.reshape(best, shape), 0), total]


@op("vision.regular_non_max_suppression")
def regular_non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> list[Value]:
    """Suppression as in TensorFlow Lite: the best boxes over the last `num_classes` classes."""
    require_rank(3, boxes=boxes, scores=scores)
    batch, count, _ = scores.dims
    with b.exact_types():
        scores = b.swap_last_axes(b.slice(b.cast(scores, F32), 2, -num_classes))
        scores = b.Where(b.GreaterOrEqual(scores, score_threshold), scores, -np.inf)
        sides = b.Sub(b.slice(boxes, 2, 2, 4), b.slice(boxes, 2, 0, 2))
        upright = b.Where(b.Greater(b.reduce("ReduceMin", sides, [2]), 0), boxes, 0)
        kept = survivors(b, upright, scores, b.constant(iou_threshold), max_detections_per_class)
        flat = b.reshape(b.Where(kept, scores, -np.inf), [batch, num_classes * count])
        best, order = ranked(b, b.Pad(flat, [0, max_detections], -np.inf, [1]), max_detections)
        found = b.Greater(best, -np.inf)
        return [
            _filled(b, found, take_rows(b, b.cast(boxes, F32), b.Mod(order, count)), 0),
            _filled(b, found, b.cast(b.Div(order, count), F32), 0),
            _filled(b, found, best, 0),
            counted(b, found),
        ]
