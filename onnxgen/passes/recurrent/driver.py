"""Runs the recurrent passes on every graph.

They are not rules: each replaces the results of many nodes at once, and reorders the graph.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxgen.analysis.cells import Cell
from onnxgen.ir.graph import Graph
from onnxgen.passes.canonical import CANONICAL
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.hard_activations import fuse_hard_sigmoid, merge_clamps
from onnxgen.passes.linear import broadcast_batch_implicitly
from onnxgen.passes.recurrent.hoisting import hoist_from_loops, hoist_from_steps
from onnxgen.passes.recurrent.loops import fuse_loops
from onnxgen.passes.recurrent.shared_weights import looks_unrolled, merge_equal_weights
from onnxgen.passes.recurrent.stacking import restack_steps
from onnxgen.passes.recurrent.unrolled import roll_cells
from onnxgen.rewriting.driver import Rewriter


def _graphs(main: Graph) -> list[Graph]:
    """All the graphs of the model, with the main one last."""
    return [*(graph for node in main.walk() for graph in node.subgraphs), main]


def fuse_cells(rewriter: Rewriter, has_kernel: Callable[[Cell], bool]) -> None:
    if looks_unrolled(rewriter.b.main) and rewriter.admits("merge_equal_weights", None):
        merge_equal_weights(rewriter.b)
        rewriter.run([broadcast_batch_implicitly])
    rewriter.run([merge_clamps, fuse_hard_sigmoid])  # Keras gates its cells with these.
    count = len(rewriter.rewrites)
    for graph in _graphs(rewriter.b.main):
        fuse_loops(rewriter, graph, has_kernel)
        roll_cells(rewriter, graph, has_kernel)
    _restack(rewriter, count)


def hoist_products(rewriter: Rewriter) -> None:
    count = len(rewriter.rewrites)
    for graph in _graphs(rewriter.b.main):
        hoist_from_loops(rewriter, graph)
        hoist_from_steps(rewriter, graph)
    _restack(rewriter, count)


def _restack(rewriter: Rewriter, earlier_rewrites: int) -> None:
    if len(rewriter.rewrites) > earlier_rewrites:
        merge_duplicates(rewriter.b)
        rewriter.run([*CANONICAL, restack_steps])
