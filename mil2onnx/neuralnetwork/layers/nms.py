"""Non-maximum suppression as a layer."""

from __future__ import annotations

from irsource.errors import SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.proto.records import Record


@layer("NonMaximumSuppression")
def suppression(
    g: Graph,
    p: Record,
    boxes: Tensor,
    scores: Tensor,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    limit: Tensor | None = None,
) -> list[Tensor]:
    """Non-maximum suppression.

    Unlike MIL's operator, this keeps the best box even if its score is too low.
    """
    (most,) = g.entries(limit) if limit else [p.maxBoxes]
    count = most if isinstance(most, int) else boxes.shape[1]
    if count is None:
        raise SourceError(
            "the number of boxes and the most that it keeps cannot both be dynamic",
            hint="fix the number of boxes with --input-shape",
        )
    lowest = g.reshape(threshold or g.constant(p.scoreThreshold), [])
    best = g.op("reduce_max", x=scores, axes=[1, 2], keep_dims=False)
    *tables, indices, _ = g.multi(
        "non_maximum_suppression",
        boxes=boxes,
        scores=scores,
        iou_threshold=g.reshape(overlap or g.constant(p.iouThreshold), []),
        score_threshold=g.binary(
            "minimum", lowest, g.op("reduce_min", x=best, axes=[0], keep_dims=False)
        ),
        max_boxes=count,
        per_class_suppression=p.perClassSuppression,
    )
    passes = g.binary(
        "greater_equal", g.op("reduce_max", x=tables[1], axes=[2], keep_dims=False), lowest
    )
    is_first = g.binary(
        "equal", g.op("range_1d", start=g.constant(0), end=g.constant(count), step=g.constant(1)), 0
    )
    kept = g.op("logical_or", x=passes, y=is_first)
    results = [g.op("select", cond=g.expand(kept, [2]), a=table, b=0.0) for table in tables]
    results.append(g.op("select", cond=kept, a=g.floats(indices), b=-1.0))
    if isinstance(most, Tensor):
        results = [
            _resized(g, table, most, fill)
            for table, fill in zip(results, (0.0, 0.0, -1.0), strict=True)
        ]
    found = g.floats(g.binary("greater_equal", results[2], 0))
    return [*results, g.op("reduce_sum", x=found, axes=[1], keep_dims=False)]


def _resized(g: Graph, table: Tensor, rows: Tensor, fill: float) -> Tensor:
    amounts = g.vector([0, rows, *[0, 0] * (table.rank - 2)])
    return g.slice(g.op("pad", x=table, pad=amounts, constant_val=fill), 1, 0, rows)
