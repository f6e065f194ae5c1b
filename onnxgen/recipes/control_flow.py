"""Builds If, Loop and Scan nodes from callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, show
from onnxgen.ir.dtypes import BOOL, I64
from onnxgen.ir.graph import Graph, Value
from onnxgen.semantics.evaluation import small_contents

Values = Sequence[Value]
Shape = list[Dim | None]


def _flag(b: Builder, condition: Value) -> Value:
    return b.reshape(b.cast(condition, BOOL), [])


def _common_shapes(first: Values, second: Values, what: str) -> list[Shape]:
    if len(first) != len(second):
        raise SourceError(f"{what} have {len(first)} and {len(second)} values")
    for a, b in zip(first, second, strict=True):
        if a.dtype != b.dtype or a.rank != b.rank:
            raise SourceError(
                f"{what} differ in type: {a.dtype} {show(a.dims)} and {b.dtype} {show(b.dims)}"
            )
    return [
        [m if m == n else None for m, n in zip(a.dims, b.dims, strict=True)]
        for a, b in zip(first, second, strict=True)
    ]


def branch(
    b: Builder, condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
) -> list[Value]:
    """An If node. Each callback builds one branch, and may use values of the enclosing graph."""
    flag = _flag(b, condition)
    if (decided := small_contents(flag)) is not None:
        return list(then() if decided.item() else otherwise())
    return undecided_branch(b, flag, then, otherwise)


def undecided_branch(
    b: Builder, flag: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
) -> list[Value]:
    """An If node on a boolean scalar, which is left to the runtime even if it is a constant."""
    graphs = {}
    for name, build in ("then_branch", then), ("else_branch", otherwise):
        with b.inside(Graph()) as graphs[name]:
            b.graph.set_outputs(build())
    first, second = (graph.outputs for graph in graphs.values())
    shapes = _common_shapes(first, second, "the two branches")
    types = [(value.dtype, shape) for value, shape in zip(first, shapes, strict=True)]
    return b.append("If", [flag], types, graphs) if types else []


def rarely_replaced(
    b: Builder, value: Value, condition: Value, other: Callable[[], Value]
) -> Value:
    """`other()` if `condition` holds, and else `value`.

    It is a Loop of at most one trip. ONNX Runtime enters no subgraph for a Loop of no trips, which
    takes a small part of the time of an If.
    """
    flag = _flag(b, condition)
    if (decided := small_contents(flag)) is not None:
        return other() if decided.item() else value
    with b.inside(Graph()) as graph:
        graph.inputs = [b.fresh(I64, []), b.fresh(BOOL, []), b.fresh(value.dtype, value.dims)]
        graph.set_outputs([graph.inputs[1], other()])
    inputs = [b.constant(1, I64), flag, value]
    return b.append("Loop", inputs, [(value.dtype, value.dims)], {"body": graph})[0]


def loop(
    b: Builder,
    initial: Values,
    condition: Callable[[Values], Value],
    body: Callable[[Values], Values],
) -> list[Value]:
    """`while condition(values): values = body(values)`.

    The callbacks may be called several times: when the body changes a size of a carried value,
    that size becomes symbolic and the body is built again.
    """
    first_flag = _flag(b, condition(initial))
    shapes: list[Shape] = [list(value.dims) for value in initial]
    while True:
        with b.inside(Graph()) as graph:
            carried = [b.fresh(v.dtype, shape) for v, shape in zip(initial, shapes, strict=True)]
            graph.inputs = [b.fresh(I64, []), b.fresh(BOOL, []), *carried]
            results = body(carried)
            kept = _common_shapes(carried, results, "the loop's variables and its results")
            graph.set_outputs([_flag(b, condition(results)), *results])
        settled = [
            [None if old is None else new for old, new in zip(before, after, strict=True)]
            for before, after in zip(shapes, kept, strict=True)
        ]
        if settled == shapes:
            types = [(value.dtype, shape) for value, shape in zip(initial, shapes, strict=True)]
            return b.append("Loop", [None, first_flag, *initial], types, {"body": graph})
        graph.discard()
        shapes = settled


def mapped(b: Builder, stacks: Values, body: Callable[[Values], Value]) -> Value:
    """A Scan that applies `body` along the first axis of `stacks`, and stacks the results."""
    with b.inside(Graph()) as graph:
        graph.inputs = [b.fresh(stack.dtype, stack.dims[1:]) for stack in stacks]
        result = body(graph.inputs)
        graph.set_outputs([result])
    result_type = (result.dtype, [stacks[0].dims[0], *result.dims])
    attrs = {"body": graph, "num_scan_inputs": len(stacks)}
    return b.append("Scan", stacks, [result_type], attrs)[0]
