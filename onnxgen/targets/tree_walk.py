"""Lowers a tree ensemble to standard operators, for a target that has no kernel for it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.limits import MAX_FOLDED_BYTES
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F64, I32, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.control_flow import loop
from onnxgen.recipes.trees import TREE_ENSEMBLE, Forest
from onnxgen.rewriting.rules import rule

# Deeper trees are walked in a Loop, which stops once every row has reached its leaves.
_DEEPEST_UNROLLED = 24


@rule(TREE_ENSEMBLE)
def walk_trees(b: Builder, node: Node) -> Value:
    """Move each row one level down in all trees at once, until it has reached the leaves."""
    x, forest = node[0], node.attrs["forest"]
    order = np.concatenate(forest.levels)
    positions = np.argsort(order).astype(I32)
    tests = {test: nodes[order] for test, nodes in forest.tests.items() if nodes.any()}
    is_branch = forest.is_branch[order]
    features = b.constant(forest.features[order], I32)
    # No comparison with NaN holds, so a row stays at a leaf.
    thresholds = b.constant(np.where(is_branch, forest.thresholds[order], np.nan))
    false_children = b.constant(positions[forest.children[1, order]])
    takes_missing = forest.missing_is_true[order] & is_branch
    flags = {name: b.constant(nodes) for name, nodes in {**tests, "IsNaN": takes_missing}.items()}

    def descend(at: Value) -> Value:
        value = b.GatherElements(x, _pick(b, features, at), axis=1)
        threshold = _pick(b, thresholds, at)
        holds = [b.op(test, value, threshold) for test in tests]
        if len(tests) > 1:
            holds = [b.And(h, _pick(b, flags[t], at)) for h, t in zip(holds, tests, strict=True)]
        if takes_missing.any():
            holds.append(b.And(b.IsNaN(value), _pick(b, flags["IsNaN"], at)))
        return b.Add(_pick(b, false_children, at), b.cast(reduce(b.Or, holds), I32))

    def is_under_way(carried: Sequence[Value]) -> Value:
        moving = b.Greater(_pick(b, false_children, carried[0]), carried[0])
        return b.reduce("ReduceMax", b.cast(moving, U8), [0, 1], keepdims=False)

    count, depth = len(forest.roots), len(forest.levels) - 1
    at = b.expand(b.constant(np.arange(count, dtype=I32)[None]), [x.dims[0], count])
    if depth > _DEEPEST_UNROLLED:
        (reached,) = loop(b, [at], is_under_way, lambda carried: [descend(carried[0])])
        at = b.refine(reached, at.dims)
    else:
        for _ in range(depth):
            at = descend(at)
    return _sum_of_leaves(b, forest, positions, at)


def _pick(b: Builder, table: Value, at: Value) -> Value:
    """`table[at]`. For single elements GatherElements is several times faster than Gather."""
    return b.reshape(b.GatherElements(table, b.reshape(at, [-1]), axis=0), at.dims)


def _sum_of_leaves(b: Builder, forest: Forest, positions: Array, at: Value) -> Value:
    """Where each tree has one target, as in boosting, a leaf is stored as one number."""
    trees, leaves = forest.tree_of[forest.leaves], positions[forest.leaves]
    targets = np.zeros(len(forest.roots), np.int64)
    targets[trees] = forest.targets
    has_one_target = np.array_equal(targets[trees], forest.targets)
    rows = len(targets) if has_one_target else len(positions)
    if 8 * rows * forest.width > MAX_FOLDED_BYTES:
        raise SourceError(
            f"a table of the leaves would pass the limit of {MAX_FOLDED_BYTES >> 30} GiB",
            hint="pass --target cpu, whose kernel needs none",
        )
    table = np.zeros((len(positions), 1 if has_one_target else forest.width))
    np.add.at(table, (leaves, forest.targets % table.shape[1]), forest.values)
    if not has_one_target:
        return b.reduce("ReduceSum", b.Gather(table, at), [1], keepdims=False)
    spread = np.equal.outer(targets, np.arange(forest.width)).astype(F64)
    return b.MatMul(_pick(b, b.constant(table[:, 0]), at), spread)
