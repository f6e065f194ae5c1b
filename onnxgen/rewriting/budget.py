"""Limits on the number of rewrites, so that the rule driver ends on any set of rules."""

from __future__ import annotations

import os

from irsource.errors import Diagnostics
from onnxgen.ir.graph import Graph, Node

# The tests and the fuzzers set this variable. A budget that runs out is then an error.
STRICT = "IR2ONNX_STRICT_REWRITES"

# Real models need a few rewrites for each node. Only rules that undo each other need this many.
REWRITES_PER_NODE = 50
SPARE_REWRITES = 1000


class Budget:
    """The rewrites that are left. Their number is set once, from the size of the graph."""

    def __init__(self, graph: Graph, diagnostics: Diagnostics) -> None:
        self._unvisited = set(graph.walk())
        self._diagnostics = diagnostics
        self._has_warned = False
        self.left = SPARE_REWRITES + REWRITES_PER_NODE * len(self._unvisited)

    def reserve_for(self, node: Node) -> None:
        """Give a node of the original graph its share once, even if others have spent it."""
        if node in self._unvisited:
            self._unvisited.remove(node)
            self.left = max(self.left, REWRITES_PER_NODE)

    def spend(self, rule_name: str) -> None:
        """Count one rewrite, and report it if it was the last."""
        self.left -= 1
        if self.left or self._has_warned:
            return
        message = f"the optimizer was stopped because its rules go in circles (at `{rule_name}`)"
        if os.environ.get(STRICT):
            raise AssertionError(message)
        self._has_warned = True
        self._diagnostics.warn(
            message, hint="the model is right but may be slower; please report this bug in ir2onnx"
        )
