"""Non-maximum suppression. A box's score is its highest, and its class is where that lies."""

from __future__ import annotations

import math

import numpy as np

from irsource.errors import SourceError
from mil2onnx.lower.registry import op
from mil2onnx.program import PIPELINE_NMS
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, differ, maximum, minimum, show
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.indexing import take_rows

LOWEST = float(np.finfo(np.float32).min)


@op("non_maximum_suppression")
def counted(
    b: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: Value,
    score_threshold: Value,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> list[Value]:
    chosen = _survivors(
        b, boxes, scores, iou_threshold, score_threshold, max_boxes, per_class_suppression
    )
    rows = [_rows(b, table, chosen) for table in (boxes, scores)]
    return [*rows, b.cast(chosen, I32), b.cast(_count(b, chosen), I32)]


@op("non_maximum_suppression", since=17)
def boxes_last(
    b: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: Value,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> list[Value]:
    boxes, scores = b.swap_last_axes(boxes), b.swap_last_axes(scores)
    boxes, scores, indices, _ = counted(
        b, boxes, scores, iou_threshold, b.constant(LOWEST), max_boxes, per_class_suppression
    )
    return [b.swap_last_axes(boxes), b.swap_last_axes(scores), indices]


@op(PIPELINE_NMS)
def pipeline_stage(
    b: Builder,
    confidence: Value,
    coordinates: Value,
    iou_threshold: Value,
    confidence_threshold: Value,
    per_class: bool,
    min_boxes: int,
    max_boxes: int,
) -> list[Value]:
    scores, boxes = b.unsqueeze(confidence, [0]), b.unsqueeze(coordinates, [0])
    most = boxes.dims[1] if max_boxes < 0 else max_boxes
    chosen = _survivors(b, boxes, scores, iou_threshold, confidence_threshold, most, per_class)
    length = b.Max(_count(b, chosen), max(min_boxes, 0))
    chosen = b.Slice(_padded(b, chosen, maximum(most, min_boxes)), [0], length, [1])
    return [b.squeeze(_rows(b, table, chosen), [0]) for table in (scores, boxes)]


def _survivors(
    b: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: Value,
    score_threshold: Value,
    most: Dim,
    per_class: bool,
) -> Value:
    """The indices `[batch, most]` of the boxes that stay, best first, and then -1."""
    wanted = (*scores.dims[:2], 4)
    if boxes.rank != 3 or scores.rank != 3 or any(map(differ, boxes.dims, wanted)):
        raise SourceError(f"boxes {show(boxes.dims)} do not fit scores {show(scores.dims)}")
    scores = b.cast(scores, F32)
    best = b.reduce("ReduceMax", scores, [2], keepdims=False)
    # ONNX drops a score that equals its threshold, and MIL keeps it.
    passes = b.GreaterOrEqual(best, b.reshape(b.cast(score_threshold, F32), []))
    candidates = b.unsqueeze(b.Where(passes, best, -math.inf), [1])
    if per_class:
        classes = b.unsqueeze(b.ArgMax(scores, axis=2, keepdims=0), [1])
        is_own = b.Equal(classes, b.unsqueeze(b.arange(scores.dims[2]), [1]))
        candidates = b.Where(is_own, candidates, -math.inf)
    overlap = b.Clip(b.reshape(b.cast(iou_threshold, F32), [1]), 0, 1)
    # To ONNX Runtime, a box with a negative width or height overlaps nothing.
    boxes = b.cast(boxes, F32)
    boxes = b.Max(boxes, b.Mul(boxes, np.array([1, 1, -1, -1], np.float32)))
    kept = b.NonMaxSuppression(
        boxes, candidates, b.sizes([most]), overlap, [LOWEST], center_point_box=1
    )
    places = b.Gather(kept, [0, 2], axis=1)
    ranking = b.ScatterND(b.full(best.dims, -math.inf, F32), places, b.GatherND(best, places))
    top, indices = b.multi("TopK", ranking, b.sizes([minimum(most, best.dims[1])]), outputs=2)
    return _padded(b, b.Where(b.Greater(top, -math.inf), indices, -1), most)


def _padded(b: Builder, chosen: Value, length: Dim) -> Value:
    if chosen.dims[1] == length:
        return chosen
    return b.refine(b.Pad(chosen, [0, 0, 0, length - chosen.dims[1]], -1), [None, length])


def _count(b: Builder, chosen: Value) -> Value:
    return b.reduce("ReduceSum", b.cast(b.Greater(chosen, -1), I64), [1], keepdims=False)


def _rows(b: Builder, table: Value, chosen: Value) -> Value:
    """Gather rows by index. The index -1 reads a row of zeros that is added at the end."""
    return take_rows(b, b.Pad(table, [0, 0, 0, 0, 1, 0]), chosen)
