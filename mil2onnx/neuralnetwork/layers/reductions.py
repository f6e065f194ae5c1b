"""Reductions, running sums and sorting."""

from __future__ import annotations

from functools import partial

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import EPSILON
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.proto.records import Record

_AXES = {"CHW": [-3, -2, -1], "HW": [-2, -1], "C": [-3], "H": [-2], "W": [-1]}
_REDUCTIONS = {
    "reduceL1": "reduce_l1_norm",
    "reduceL2": "reduce_l2_norm",
    "reduceMax": "reduce_max",
    "reduceMin": "reduce_min",
    "reduceSum": "reduce_sum",
    "reduceProd": "reduce_prod",
    "reduceMean": "reduce_mean",
    "reduceLogSum": "reduce_log_sum",
    "reduceSumSquare": "reduce_sum_square",
    "reduceLogSumExp": "reduce_log_sum_exp",
}


def _reduction(op: str, g: Graph, p: Record, x: Tensor) -> Tensor:
    axes = list(range(x.rank)) if p.reduceAll or not p.axes else p.axes
    return g.op(op, x=x, axes=axes, keep_dims=p.keepDims)


def _search(op: str, g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op(op, x=x, axis=p.axis, keep_dims=not p.removeDim)


for _kind, _op in _REDUCTIONS.items():
    layer(_kind)(partial(_reduction, _op))
layer("argMax")(partial(_search, "reduce_argmax"))
layer("argMin")(partial(_search, "reduce_argmin"))


@layer("reduce")
def reduce_image(g: Graph, p: Record, x: Tensor) -> Tensor:
    axes = _AXES[p.axis]
    if p.mode == "argmax":
        if len(axes) > 1:
            raise SourceError("ARGMAX takes one axis", hint=DAMAGED)
        return g.op("reduce_argmax", x=x, axis=axes[0], keep_dims=True)
    if p.mode == "log_sum":  # Unlike `reduceLogSum`, this is the sum of the logarithms.
        logarithms = g.op("log", x=x, epsilon=p.epsilon or EPSILON)
        return g.op("reduce_sum", x=logarithms, axes=axes, keep_dims=True)
    return g.op(f"reduce_{p.mode}", x=x, axes=axes, keep_dims=True)


@layer("cumSum")
def cumulative_sum(g: Graph, p: Record, x: Tensor, axis: Tensor | None = None) -> Tensor:
    along = partial(g.op, "cumsum", x=x, exclusive=p.excludeFinalSum, reverse=p.reverse)
    (chosen,) = g.entries(axis) if axis else [p.axis]
    if isinstance(chosen, int):
        return along(axis=x.axis(chosen))
    # MIL's axis is a constant, so the sum along each is computed and one is chosen.
    chosen, y = g.binary("mod", g.binary("add", chosen, x.rank), x.rank), along(axis=0)
    for other in range(1, x.rank):
        y = g.op("select", cond=g.binary("equal", chosen, other), a=along(axis=other), b=y)
    return y


@layer("argSort")
def argsort(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op("argsort", x=x, axis=x.axis(p.axis), ascending=not p.descending)


@layer("topK", any_type=True)
def top_k(g: Graph, p: Record, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    x, (k,) = g.floats(x), g.entries(given) if given else [p.K]
    if isinstance(k, int):
        return g.multi("topk", x=x, k=k, axis=p.axis, ascending=p.useBottomK)
    order = g.slice(g.op("argsort", x=x, axis=p.axis, ascending=p.useBottomK), p.axis, 0, k)
    return [g.op("gather_along_axis", x=x, indices=order, axis=p.axis), order]
