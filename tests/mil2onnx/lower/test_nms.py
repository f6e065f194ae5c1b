"""Non-maximum suppression on boxes whose overlaps are plain to see."""

import numpy as np
import pytest

from tests.support.mil_programs import check

# Boxes 0 and 1 overlap by 0.6 and are of different classes. The others stand alone.
BOXES = np.float32([[0, 0, 4, 2], [1, 0, 4, 2], [9, 9, 2, 2], [20, 9, 2, 2], [30, 9, 2, 2]])
SCORES = np.float32([[0.75, 0], [0, 0.875], [0.5, 0.25], [0, 0.25], [0.625, 0]])


def rows(table, indices):
    return np.float32([table[index] if index >= 0 else 0 * table[0] for index in indices]).reshape(
        -1, table.shape[1]
    )


@pytest.mark.parametrize("flexible", [(), (5,)])
@pytest.mark.parametrize(
    ("overlap", "least", "per_class", "kept"),
    [
        (0.5, 0.5, False, [1, 4, 2, -1]),
        (0.5, 0.5, True, [1, 0, 4, 2, -1, -1, -1]),
        (0.7, 0.0, False, [1, 0]),
        (0.5, 0.9, True, [-1, -1]),
    ],
)
def test_with_a_score_threshold(flexible, overlap, least, per_class, kept):
    mirrored = [4 - index if index >= 0 else -1 for index in kept]
    expected = [
        np.stack([rows(BOXES, kept)] * 2),
        np.stack([rows(SCORES, kept)] * 2),
        np.int32([kept, mirrored]),
        np.int32([len(kept) - kept.count(-1)] * 2),
    ]
    check(
        "non_maximum_suppression",
        {"boxes": np.stack([BOXES, BOXES[::-1]]), "scores": np.stack([SCORES, SCORES[::-1]])},
        expected,
        opset=15,
        flexible=flexible,
        iou_threshold=overlap,
        score_threshold=least,
        max_boxes=len(kept),
        per_class_suppression=per_class,
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_from_ios17_the_boxes_lie_on_the_last_axis(dtype):
    kept = [1, 4, 2, 3, -1, -1]
    tables = {"boxes": BOXES, "scores": SCORES - 1}
    expected = [rows(table, kept).T[None].astype(dtype) for table in tables.values()]
    inputs = {name: table.T[None].astype(dtype) for name, table in tables.items()}
    arguments = {"iou_threshold": dtype(0.5), "max_boxes": 6}
    check("non_maximum_suppression", inputs, [*expected, np.int32([kept])], **arguments)


@pytest.mark.parametrize(
    ("least", "per_class", "limits", "kept"),
    [
        (0.5, False, (0, -1), [1, 4, 2]),
        (0.5, True, (0, 2), [1, 0]),
        (0.7, False, (7, -1), [1, -1, -1, -1, -1, -1, -1]),
        (0.9, False, (0, -1), []),
    ],
)
def test_pipeline_stage(least, per_class, limits, kept):
    inputs = {
        "confidence": SCORES,
        "coordinates": BOXES,
        "iou_threshold": np.float64([0.5]),
        "confidence_threshold": np.float64([least]),
    }
    arguments = {"per_class": per_class, "min_boxes": limits[0], "max_boxes": limits[1]}
    expected = [rows(SCORES, kept), rows(BOXES, kept)]
    check("pipeline_nms", inputs, expected, flexible=(5,), **arguments)


def test_a_negative_size_counts_as_positive():
    boxes = BOXES * np.float32([1, 1, -1, 1])
    kept = [1, 4, 2, 3, -1]
    check(
        "non_maximum_suppression",
        {"boxes": boxes[None], "scores": SCORES[None]},
        [rows(boxes, kept)[None], rows(SCORES, kept)[None], np.int32([kept]), np.int32([4])],
        opset=15,
        iou_threshold=0.5,
        score_threshold=0.0,
        max_boxes=5,
    )
