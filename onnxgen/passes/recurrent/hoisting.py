"""Hoists the products that do not depend on the state out of cells that have no operator.

They become one product for all time steps. A product with one row spends its time reading the
weight, so T rows cost little more than one.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from onnxgen.analysis.linear_forms import column_parts
from onnxgen.analysis.loops import Loop, independent_prefix
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Graph, Node, Value, remove_if_dead
from onnxgen.ir.symbols import Unreadable
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.recurrent.stacking import FEWEST_STEPS, stacked
from onnxgen.passes.recurrent.vectorize import Vectorizer
from onnxgen.rewriting.driver import Rewriter, replace

# With more rows than this, a product is already bound by arithmetic.
MOST_ROWS = 32

# Some of the input columns of a Gemm, and which ones they are.
Part = tuple[Value, range]


def _is_step(node: Node) -> bool:
    if not node.alive or not plain_gemm(node.output) or node.output.is_constant:
        return False
    rows = node[0].dims[0]
    # One symbol is taken for a batch size, and a product of several for many tokens.
    is_few = 0 < rows <= MOST_ROWS if isinstance(rows, int) else rows.atom is not None
    return is_few and node[1].is_static


def _parts(node: Node) -> list[Part]:
    return column_parts(node[0], node[1].shape[node.attrs.get("transB", 0)])


def _product(b: Builder, node: Node, rows: Dim, parts: Sequence[Part], bias: Value | None) -> Value:
    """What `parts` of its input contribute to the Gemm `node`."""
    axis = node.attrs.get("transB", 0)
    x = b.concat([b.reshape(part, [rows, len(columns)]) for part, columns in parts], 1)
    weights = [b.slice(node[1], axis, columns.start, columns.stop) for _, columns in parts]
    return b.Gemm(x, b.concat(weights, axis), bias, **node.attrs)


def _finish(b: Builder, node: Node, share: Value, hoisted: Sequence[Part]) -> None:
    """Replace a Gemm by `share`, which covers the `hoisted` columns, plus the others' product."""
    done = [columns for _, columns in hoisted]
    if rest := [part for part in _parts(node) if part[1] not in done]:
        share = b.Add(_product(b, node, node[0].dims[0], rest, None), share)
    replace(b, node.output, share)


def hoist_from_steps(rewriter: Rewriter, graph: Graph) -> None:
    """Hoist from unrolled time steps, which are the products that share a weight and a bias."""
    b, changed = rewriter.b, False
    groups: dict[object, list[Node]] = {}
    for node in filter(_is_step, graph.nodes):
        layout = node[0].dims, node.attrs.get("transB"), *(columns for _, columns in _parts(node))
        groups.setdefault((*node.operands[1:], layout), []).append(node)
    for steps in groups.values():
        parts = [_parts(step) for step in steps] if len(steps) >= FEWEST_STEPS else []
        early = [
            column
            for column in zip(*parts, strict=True)
            if independent_prefix([[x for x, _ in column]], (step.output for step in steps))
        ]
        first, rows = steps[0], steps[0][0].dims[0]
        if not early or not rewriter.admits("hoist_from_steps", first.site):
            continue
        with b.inside(graph), b.at(first.site), suppress(Unreadable):
            inputs = [(stacked(b, [x for x, _ in column]), column[0][1]) for column in early]
            shares = _product(b, first, len(steps) * rows, inputs, first.optional(2))
            shares = b.reshape(shares, [len(steps), *first.output.dims])
            for t, step in enumerate(steps):
                with b.at(step.site):
                    _finish(b, step, b.squeeze(b.slice(shares, 0, t, t + 1), [0]), inputs)
        changed = True
    if changed:
        graph.sort_nodes()


def hoist_from_loops(rewriter: Rewriter, graph: Graph) -> None:
    nodes = [
        node for node in graph.nodes if node.alive and node.op == "Loop" and not node.exact_types
    ]
    for node in nodes:
        loop = Loop(node)
        with rewriter.b.inside(graph), rewriter.b.at(node.site), suppress(Unreadable):
            vectorizer = Vectorizer(rewriter.b, loop)
            # Last first: hoisting a product also hoists those that feed it.
            for step in filter(_is_step, loop.body.nodes[::-1]):
                if step.output.uses and loop.varying.isdisjoint(step.operands[1:]):
                    _hoist_from_loop(rewriter, vectorizer, step)
        loop.body.sort_nodes()
    if nodes:
        graph.sort_nodes()


def _hoist_from_loop(rewriter: Rewriter, vectorizer: Vectorizer, step: Node) -> None:
    b, loop = rewriter.b, vectorizer.loop
    if step.output not in loop.varying:
        if rewriter.admits("hoist_from_loops", step.site):
            vectorizer.hoisted(step.output)
        return
    early = [(x, columns) for part, columns in _parts(step) if (x := vectorizer.vectorized(part))]
    if not early or vectorizer.trips is None or not rewriter.admits("hoist_from_loops", step.site):
        return
    with b.at(step.site):
        for parameter in step.operands[1:]:
            vectorizer.hoisted(parameter)
        shares = _product(b, step, vectorizer.trips * step[0].dims[0], early, step.optional(2))
        shares = b.reshape(shares, [vectorizer.trips, *step.output.dims])
        with b.inside(loop.body):
            _finish(b, step, b.Gather(shares, loop.body.inputs[0], axis=0), early)
    remove_if_dead(step)
