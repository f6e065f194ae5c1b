"""Anchor boxes and their decoding. A proposal's box includes the pixels at both its corners."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.registry import op
from relay2onnx.reference.sorting import order_of
from relay2onnx.reference.vision.nms import greedy_selection, to_top


@op("vision.multibox_prior")
def multibox_prior(
    x: Array,
    *,
    sizes: list[float] | None = None,
    ratios: list[float] | None = None,
    steps: list[float] | None = None,
    offsets: list[float] | None = None,
    clip: bool = False,
) -> Array:
    """The anchor boxes of SSD.

    Each size with a ratio of 1, then the first size with each ratio after the first.
    """
    height, width = x.shape[2:]
    sizes, roots = sizes or [1.0], np.sqrt((ratios or [1.0])[1:])
    sides = [(size, size) for size in sizes] + [(sizes[0] * r, sizes[0] / r) for r in roots]
    reach = np.array(sides) * [height / width, 1] / 2
    ys, xs = (
        (np.arange(count) + offset) * (step if step > 0 else 1 / count)
        for count, step, offset in zip(
            (height, width), steps or [-1, -1], offsets or [0.5, 0.5], strict=True
        )
    )
    centers = np.stack(np.meshgrid(xs, ys), -1)[:, :, None]
    boxes = np.concatenate([centers - reach, centers + reach], -1).reshape(1, -1, 4)
    return np.asarray(boxes.clip(0, 1) if clip else boxes, np.float32)


@op("vision.multibox_transform_loc")
def multibox_transform_loc(
    cls_prob: Array,
    loc_pred: Array,
    anchors: Array,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    variances: list[float] | None = None,
    keep_background: bool = False,
) -> list[Array]:
    """Decode SSD's predictions into rows of class, score and box.

    TVM leaves the rows after the valid ones unset; here they hold -1.
    """
    first = 0 if keep_background else 1
    scores = cls_prob[:, first:].max(1)
    classes = np.where(scores < threshold, 0, cls_prob[:, first:].argmax(1) + first)
    deltas = loc_pred.reshape(*scores.shape, 4) * np.array(
        variances or [0.1, 0.1, 0.2, 0.2], loc_pred.dtype
    )
    low, high = anchors[0, :, :2], anchors[0, :, 2:]
    centers = deltas[..., :2] * (high - low) + (low + high) / 2
    reach = np.exp(deltas[..., 2:]) * (high - low) / 2
    boxes = np.concatenate([centers - reach, centers + reach], -1)
    rows = np.dstack([classes - first, scores, boxes.clip(0, 1) if clip else boxes])
    valid = classes >= first
    return [np.stack(list(map(to_top, rows, valid))).astype(loc_pred.dtype), valid.sum(1, np.int32)]


def _anchors(scales: list[float], ratios: list[float], stride: int, grid: tuple[int, ...]) -> Array:
    """Corners `[H, W, anchors, 4]`, with x before y."""
    sides = []
    for ratio in ratios:
        width = math.floor(math.sqrt(stride**2 // ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sides += [(width * scale, height * scale) for scale in scales]
    reach = (np.array(sides) - 1) / 2
    centers = np.moveaxis(np.indices(grid)[::-1], 0, -1)[:, :, None] * stride + (stride - 1) / 2
    return np.concatenate([centers - reach, centers + reach], -1).astype(np.float32)


def _regressed(anchors: Array, deltas: Array) -> Array:
    sides = anchors[..., 2:] - anchors[..., :2] + 1
    centers = deltas[..., :2] * sides + (anchors[..., :2] + (sides - 1) / 2)
    reach = (np.exp(deltas[..., 2:]) * sides - 1) / 2
    return np.concatenate([centers - reach, centers + reach], -1)


@op("vision.proposal")
def proposal(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    *,
    scales: list[float] | None = None,
    ratios: list[float] | None = None,
    feature_stride: int = 16,
    threshold: float = 0.7,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    rpn_min_size: int = 16,
    iou_loss: bool = False,
) -> Array:
    """Propose regions, as rows of image index and box. Where too few survive, they are repeated."""
    grid = cls_prob.shape[2:]
    anchors = _anchors(scales or [4, 8, 16, 32], ratios or [0.5, 1, 2], feature_stride, grid)
    rows, columns = np.indices(grid)
    result = np.empty((len(cls_prob), rpn_post_nms_top_n, 5), bbox_pred.dtype)
    for image, (height, width, zoom) in enumerate(im_info):
        deltas = np.moveaxis(bbox_pred[image], 0, -1).reshape(anchors.shape)
        boxes = anchors + deltas if iou_loss else _regressed(anchors, deltas)
        boxes = np.maximum(np.minimum(boxes, np.array([width, height] * 2) - 1), 0)
        least = zoom * rpn_min_size
        is_small = (boxes[..., 2:] - boxes[..., :2] + 1 < least).any(-1)
        boxes[is_small] += np.array([-0.5, -0.5, 0.5, 0.5], boxes.dtype) * least
        is_outside = (rows >= height // feature_stride) | (columns >= width // feature_stride)
        foreground = np.moveaxis(cls_prob[image, anchors.shape[2] :], 0, -1)
        scores = np.where(is_small | is_outside[..., None], -1, foreground)

        order = order_of(scores.ravel(), ascending=False)
        best = boxes.reshape(-1, 4)[order[: rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]]
        exclusive = best + np.array([0, 0, 1, 1], best.dtype)
        kept = best[greedy_selection(exclusive, threshold, rpn_post_nms_top_n)]
        result[image, :, 0] = image
        result[image, :, 1:] = np.resize(kept, (rpn_post_nms_top_n, 4))
    return result.reshape(-1, 5)
