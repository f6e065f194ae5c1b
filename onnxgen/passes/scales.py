"""Moves a scalar factor down the graph into the weights of the layers that use its result.

Fusions leave such factors when the source's constants were rounded to fp16. As a node of its own,
each costs a pass over the tensor, and on the CPU two changes of layout between convolutions.
"""

from __future__ import annotations

from onnxgen.analysis.algebra import ScaledValue, affine_step
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import VIEWS

LAYERS = ("Conv", "ConvTranspose", "Gemm")
# f(s * x) = s * f(x) for s > 0.
HOMOGENEOUS = VIEWS | {
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("Mul", "ReduceMax", "ReduceMean", "Slice"),
}
DEEPEST = 4
MOST_USERS = 4
# Beyond these, moving a factor could make a value overflow or underflow.
SMALLEST, LARGEST = 2**-4, 2**4


def _scale_of(value: Value) -> ScaledValue | None:
    node = value.made_by("Mul", "Div")
    scaled = affine_step(node) if node and value.dtype == F32 and not value.is_constant else None
    is_plain = scaled and scaled.value.dims == value.dims and SMALLEST <= scaled.scale <= LARGEST
    return scaled if is_plain else None


def _is_absorbed(value: Value, depth: int = DEEPEST) -> bool:
    """Whether every path from `value` soon ends in a layer whose weight can take a factor."""
    if not depth or len(value.uses) > MOST_USERS or len(value.uses) > len(value.users):
        return False
    for user, index in value.uses:
        if user.exact_types or len(user.outputs) != 1 or (index and user.op != "Mul"):
            return False
        if user.op in LAYERS:
            if not (user[1].is_constant and user[1].has_one_user):
                return False
        elif user.op not in HOMOGENEOUS or not _is_absorbed(user.output, depth - 1):
            return False
    return True


@rule(*LAYERS, *HOMOGENEOUS - VIEWS)
def sink_scale(b: Builder, node: Node) -> Value | None:
    """Move a scalar factor below this node, or into its weight if it is a layer.

    Views are passed in the same rewrite. Left above the factor, they would sink below it again.
    """
    for index, operand in enumerate(node.operands[: 2 if node.op == "Mul" else 1]):
        views: list[Node] = []
        while len(views) < DEEPEST and (view := operand.made_by(*VIEWS)):
            views.append(view)
            operand = view[0]
        scaled = _scale_of(operand)
        if scaled is None or not _is_absorbed(operand):
            continue
        inputs = list(node.inputs)
        x = scaled.value
        for view in reversed(views):
            x = b.refine(b.op(view.op, x, *view.inputs[1:], **view.attrs), view.output.dims)
        inputs[index] = x
        if node.op in LAYERS:
            inputs[1] = b.Mul(node[1], scaled.scale)
        elif node.op == "Mul" and node[1 - index].size == 1:
            continue  # The later factor moves first; swapping the two would never end.
        result = b.refine(b.op(node.op, *inputs, **node.attrs), node.output.dims)
        return result if node.op in LAYERS else b.Mul(result, scaled.scale)
    return None
