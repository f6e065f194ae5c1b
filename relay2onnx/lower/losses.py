"""Losses."""

from __future__ import annotations

from typing import Literal

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from relay2onnx.lower.registry import op


def _total(b: Builder, x: Value) -> Value:
    return b.reduce("ReduceSum", x, range(x.rank), keepdims=False)


@op("nn.cross_entropy_with_logits")
def cross_entropy_with_logits(b: Builder, predictions: Value, targets: Value) -> Value:
    batch = predictions.dims[predictions.axis(0)]
    return b.Div(b.Neg(_total(b, b.Mul(predictions, targets))), batch)


@op("nn.cross_entropy")
def cross_entropy(b: Builder, predictions: Value, targets: Value) -> Value:
    return cross_entropy_with_logits(b, b.Log(predictions), targets)


@op("nn.nll_loss")
def nll_loss(
    b: Builder,
    predictions: Value,
    targets: Value,
    weights: Value,
    *,
    ignore_index: int,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Value:
    axis = min(predictions.rank - 1, 1)
    targets = b.cast(targets, I64)
    is_ignored = b.Equal(targets, ignore_index)
    classes = b.Where(is_ignored, 0, targets)
    picked = b.GatherElements(predictions, b.unsqueeze(classes, [axis]), axis=axis)
    factors = b.Gather(weights, classes)
    losses = b.Where(is_ignored, 0, b.Mul(b.Neg(b.squeeze(picked, [axis])), factors))
    if reduction == "none":
        return losses
    total = _total(b, losses)
    if reduction == "sum":
        return total
    return b.Div(total, _total(b, b.Where(is_ignored, 0, factors)))
