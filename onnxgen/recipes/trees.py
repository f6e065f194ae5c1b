"""Ensembles of decision trees, as the pseudo-op `TREE_ENSEMBLE(x)`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F64
from onnxgen.ir.graph import FUSED, Node, Value
from onnxgen.semantics.axes import AxisMap, axis_rule

TREE_ENSEMBLE = f"{FUSED}TreeEnsemble"


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """Trees, as arrays over their nodes. The result is the sum over the leaves that a row reaches.

    `tests` has, for `Less`, `LessOrEqual` and `Equal`, the nodes that compare a feature with a
    threshold in that way. `children` has the true ones and then the false ones. A leaf has no test
    and is its own child. Node `leaves[i]` adds `values[i]` to element `targets[i]` of the result.
    """

    roots: Array
    tests: Mapping[str, Array]
    features: Array
    thresholds: Array
    children: Array
    missing_is_true: Array
    leaves: Array
    targets: Array
    values: Array
    width: int

    @cached_property
    def is_branch(self) -> Array:
        return reduce(np.logical_or, self.tests.values())

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes at each depth. A false child stands just before its true sibling."""
        levels = [self.roots]
        while (branches := levels[-1][self.is_branch[levels[-1]]]).size:
            levels.append(self.children[::-1, branches].T.ravel())
        return levels

    @cached_property
    def tree_of(self) -> Array:
        trees = np.zeros(len(self.features), np.int64)
        trees[self.roots] = np.arange(len(self.roots))
        for level in self.levels:
            trees[self.children[:, level]] = trees[level]
        return trees


def tree_ensemble(b: Builder, x: Value, forest: Forest) -> Value:
    """`[rows, width]` for the doubles `[rows, features]`. Each target chooses how to compute it."""
    return b.append(TREE_ENSEMBLE, [x], [(F64, [x.dims[0], forest.width])], {"forest": forest})[0]


@axis_rule(TREE_ENSEMBLE)
def _rows_apart(node: Node) -> AxisMap:
    return AxisMap({0: [0, None]}, [[0, None]])
