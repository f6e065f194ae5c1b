"""Non-maximum suppression. A box is (centre x, centre y, width, height)."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from mil2onnx.program import PIPELINE_NMS
from mil2onnx.reference.registry import op


def _survivors(
    boxes: Array, scores: Array, iou_limit: float, lowest: float, per_class: bool, most: int
) -> list[int]:
    """The boxes that are kept, best first. A box counts with its best class. -1 is no limit."""
    best, classes = scores.max(-1), scores.argmax(-1)
    sides = np.abs(boxes[:, 2:])
    low, high, areas = boxes[:, :2] - sides / 2, boxes[:, :2] + sides / 2, sides.prod(-1)
    waiting = np.argsort(-best, kind="stable")
    waiting = waiting[best[waiting] >= lowest]
    kept: list[int] = []
    while waiting.size and len(kept) != most:
        first, waiting = waiting[0], waiting[1:]
        kept.append(int(first))
        overlap = np.minimum(high[first], high[waiting]) - np.maximum(low[first], low[waiting])
        shared = np.maximum(overlap, 0).prod(-1)
        covered = shared / (areas[first] + areas[waiting] - shared) > iou_limit
        if per_class:
            covered &= classes[waiting] == classes[first]
        waiting = waiting[~covered]
    return kept


def _rows(table: Array, kept: list[int], count: int, fill: int = 0) -> Array:
    rows = np.full((count, *table.shape[1:]), fill, table.dtype)
    rows[: len(kept)] = table[kept]
    return rows


@op("non_maximum_suppression")
def non_maximum_suppression(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    score_threshold: float,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> list[Array]:
    """Suppress overlapping boxes. Unused rows are zero, and their index is -1."""
    batches = []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        kept = _survivors(
            own_boxes, own_scores, iou_threshold, score_threshold, per_class_suppression, max_boxes
        )
        indices = _rows(np.arange(len(own_boxes), dtype=np.int32), kept, max_boxes, -1)
        chosen = [_rows(table, kept, max_boxes) for table in (own_boxes, own_scores)]
        batches.append((*chosen, indices, np.array(len(kept), np.int32)))
    return [np.stack(column) for column in zip(*batches, strict=True)]


@op("non_maximum_suppression", since=17)
def non_maximum_suppression_boxes_last(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> list[Array]:
    kept_boxes, kept_scores, indices, _ = non_maximum_suppression(
        boxes.mT, scores.mT, iou_threshold, -np.inf, max_boxes, per_class_suppression
    )
    return [kept_boxes.mT, kept_scores.mT, indices]


@op(PIPELINE_NMS)
def pipeline_nms(
    confidence: Array,
    coordinates: Array,
    iou_threshold: float,
    confidence_threshold: float,
    per_class: bool,
    min_boxes: int,
    max_boxes: int,
) -> list[Array]:
    if confidence.ndim != 2 or coordinates.shape != (len(confidence), 4):
        raise ValueError("`confidence` must be [boxes, classes] and `coordinates` [boxes, 4]")
    kept = _survivors(
        coordinates, confidence, iou_threshold, confidence_threshold, per_class, max_boxes
    )
    return [_rows(table, kept, max(len(kept), min_boxes)) for table in (confidence, coordinates)]
