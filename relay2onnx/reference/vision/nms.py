"""Non-maximum suppression. Results keep their full size; -1 marks an unused row."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.registry import op
from relay2onnx.reference.sorting import order_of


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box is any two opposite corners."""
    corners = np.concatenate([box[None], others]).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)
    sides = np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:])
    shared = np.maximum(sides, 0).prod(1)
    union = areas[0] + areas[1:] - shared
    return np.where(union > 0, shared / union, 0)


def to_top(rows: Array, wanted: Array) -> Array:
    result = np.full_like(rows, -1)
    result[: wanted.sum()] = rows[wanted]
    return result


@op("vision.get_valid_counts")
def get_valid_counts(
    x: Array, threshold: Array | None = None, *, id_index: int = 0, score_index: int = 1
) -> list[Array]:
    valid = x[..., score_index] > (0 if threshold is None else threshold)
    if id_index >= 0:
        valid &= x[..., id_index] >= 0
    positions = np.arange(x.shape[1], dtype=np.int32)
    return [
        valid.sum(1, np.int32),
        np.stack(list(map(to_top, x, valid))),
        np.stack([to_top(positions, wanted) for wanted in valid]),
    ]


def _survivors(
    boxes: Array, scores: Array, classes: Array, rivals: Array, limit: int, threshold: float
) -> Array:
    """A mask of the boxes that survive suppression.

    A box whose score is not positive stays, but suppresses none; nor does a negative class.
    """
    alive = np.ones(len(boxes), bool)
    kept = 0
    for index in range(len(boxes)):
        if kept == limit:
            alive[index:] = False
            break
        if not (alive[index] and scores[index] > 0):
            continue
        kept += 1
        if classes[index] >= 0:
            later = slice(index + 1, None)
            is_rival = (rivals[later] == rivals[index]) & (scores[later] > 0)
            alive[later] &= ~(is_rival & (_overlaps(boxes[index], boxes[later]) >= threshold))
    return alive


@op("vision.non_max_suppression")
def non_max_suppression(
    x: Array,
    valid_counts: list[int],
    indices: Array,
    max_output_size: int,
    iou_threshold: float,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Array | list[Array]:
    result, chosen = np.full_like(x, -1), np.full(x.shape[:2], -1, np.int32)
    for batch, count in enumerate(valid_counts):
        order = np.arange(count)
        alive = np.ones(count, bool)
        if iou_threshold > 0:
            order = order_of(x[batch, :count, score_index], ascending=False)
            order = order[:top_k] if top_k > 0 else order
            rows = x[batch, order]
            classes = rows[:, id_index] if id_index >= 0 else np.zeros(len(rows))
            rivals = np.zeros(len(rows)) if force_suppress else classes
            boxes, scores = rows[:, coord_start : coord_start + 4], rows[:, score_index]
            alive = _survivors(boxes, scores, classes, rivals, max_output_size, iou_threshold)
        result[batch, np.flatnonzero(alive)] = x[batch, order[alive]]
        chosen[batch, np.flatnonzero(alive)] = indices[batch, order[alive]]
    if return_indices:
        found = chosen >= 0
        return [np.stack(list(map(to_top, chosen, found))), found.sum(1, np.int32, keepdims=True)]
    return (
        np.stack([to_top(rows, rows[:, 0] >= 0) for rows in result])
        if invalid_to_bottom
        else result
    )


def _select(boxes: Array, scores: Array, limit: int, overlap: float, least_score: float) -> Array:
    order = order_of(scores, ascending=False)
    order = order[scores[order] > max(least_score, -1.0)][: None if overlap > 0 else 0]
    same = np.zeros(len(order))
    alive = _survivors(boxes[order], scores[order], same, same, -1, overlap)
    return np.asarray(order[alive][: limit if limit > 0 else None])


@op("vision.all_class_non_max_suppression")
def all_class_non_max_suppression(
    boxes: Array,
    scores: Array,
    limit: int,
    overlap: float,
    least_score: float,
    *,
    output_format: Literal["onnx", "tensorflow"] = "onnx",
) -> list[Array]:
    """Suppress overlapping boxes for each class separately. Unused rows are zeros."""
    batches, classes, count = scores.shape
    found = [
        (batch, kind, box)
        for batch, kind in np.ndindex(batches, classes)
        for box in _select(boxes[batch], scores[batch, kind], limit, overlap, least_score)
    ]
    rows = np.array(found, np.int64).reshape(-1, 3)
    if output_format == "onnx":
        return [
            np.pad(rows, [(0, scores.size - len(rows)), (0, 0)]),
            np.array([len(rows)], np.int64),
        ]
    totals = np.bincount(rows[:, 0], minlength=batches).astype(np.int64)
    used = np.arange(classes * count) < totals[:, None]
    pairs, best = np.zeros((*used.shape, 2), np.int64), np.zeros(used.shape, scores.dtype)
    pairs[used], best[used] = rows[:, 1:], scores[tuple(rows.T)]
    return [pairs, best, totals]


def greedy_selection(boxes: Array, threshold: float, limit: int) -> Array:
    """Positions of up to `limit` sorted boxes whose IoU with each other is at most `threshold`."""
    is_upright = (boxes[:, 2:] > boxes[:, :2]).all(1, keepdims=True)
    boxes = np.where(is_upright, boxes, 0)  # An inverted box overlaps nothing.
    remaining, chosen = np.arange(len(boxes)), list[int]()
    while len(remaining) and len(chosen) < limit:
        chosen.append(remaining[0])
        rest = remaining[1:]
        remaining = rest[~(_overlaps(boxes[remaining[0]], boxes[rest]) > threshold)]
    return np.array(chosen, np.int64)


@op("vision.regular_non_max_suppression")
def regular_non_max_suppression(
    boxes: Array,
    scores: Array,
    *,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> list[Array]:
    """Boxes, classes, scores and counts, as in TensorFlow Lite. Unused rows are zeros."""
    table = np.zeros((len(boxes), max_detections, 6), np.float32)
    counts = np.zeros(len(boxes), np.int32)
    for batch, corners in enumerate(boxes):
        found = []
        for kind, column in enumerate(scores[batch, :, -num_classes:].T):
            order = order_of(column, ascending=False)
            order = order[column[order] >= score_threshold]
            kept = order[greedy_selection(corners[order], iou_threshold, max_detections_per_class)]
            found += [(*corners[box], kind, column[box]) for box in kept]
        rows = np.array(found, np.float32).reshape(-1, 6)
        rows = rows[order_of(rows[:, 5], ascending=False)[:max_detections]]
        table[batch, : len(rows)], counts[batch] = rows, len(rows)
    return [table[..., :4], table[..., 4], table[..., 5], counts]
