"""Reads a tree ensemble into arrays over its nodes, and checks that those form trees."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irsource.arrays import Array
from mil2onnx.classical.stage import Stage, require, require_size, width_of
from mil2onnx.program import TREE_MODES, Variable
from mil2onnx.proto.columns import Columns
from mil2onnx.proto.records import Record

_LEAF = TREE_MODES.index("leaf")


def tree_scores(s: Stage, trees: Record) -> Variable:
    """The base values plus the values of the leaves that a row reaches."""
    x, nodes = s.joined_inputs(), Columns.of("TreeNode", trees.nodes)
    tree_ids, node_ids, modes = nodes["treeId"], nodes["nodeId"], nodes["nodeBehavior"]

    def refuse(faulty: Array, problem: Callable[[int], str]) -> None:
        for index in np.flatnonzero(faulty)[:1]:
            require(False, f"node {node_ids[index]} of tree {tree_ids[index]} {problem(index)}")

    width, dimensions = width_of(x), trees.numPredictionDimensions
    require(nodes.count, "it has no trees")
    require(dimensions > 0, "it predicts nothing")
    require_size(dimensions)
    base = (
        np.array(trees.basePredictionValue) if trees.basePredictionValue else np.zeros(dimensions)
    )
    require(len(base) == dimensions, f"it has {len(base)} base values for {dimensions} dimensions")
    refuse((modes < 0) | (modes > _LEAF), lambda i: f"has the unknown behavior {modes[i]}")
    is_branch = modes != _LEAF
    features, thresholds = nodes["branchFeatureIndex"] * is_branch, nodes["branchFeatureValue"]
    outside = (features < 0) | (features >= width)
    refuse(outside, lambda i: f"reads feature {features[i]}, but there are {width}")

    ids = np.stack([node_ids, nodes["trueChildNodeId"], nodes["falseChildNodeId"]])
    own, *found = _positions(tree_ids, ids)
    refuse(own != np.arange(nodes.count), lambda _: "is defined twice")
    children = np.where(is_branch, found, own)
    refuse(children.min(axis=0) < 0, lambda _: "has a child that does not exist")
    parent_counts = np.bincount(children[:, is_branch].ravel(), minlength=nodes.count)
    refuse(parent_counts > 1, lambda _: "is reached in two ways, or lies on a cycle")
    ancestors = own.copy()
    ancestors[children[:, is_branch]] = own[is_branch]
    for _ in range(nodes.count.bit_length()):  # Each turn doubles the distance.
        ancestors = ancestors[ancestors]
    refuse(parent_counts[ancestors] > 0, lambda _: "lies on a cycle or below one")

    leaves, values = nodes.nested("evaluationInfo")
    kept, targets = ~is_branch[leaves], values["evaluationIndex"]
    is_stray = np.isin(own, leaves[kept & ((targets < 0) | (targets >= dimensions))])
    refuse(is_stray, lambda _: f"has a value outside the {dimensions} dimension(s) of the result")
    if _are_rounded_to_float(thresholds[is_branch]):
        s.warn(
            "its thresholds were rounded to float32, so the features are rounded likewise",
            "nothing to do: XGBoost decides in that way, and coremltools says that Core ML does",
        )
        x = s.cast(s.cast(x, "fp32"), "fp64")
    return s.on_rows(
        "tree_ensemble",
        x,
        dimensions,
        roots=own[parent_counts == 0],
        modes=modes,
        features=features,
        thresholds=thresholds,
        children=children,
        missing_is_true=nodes["missingValueTracksTrueChild"] != 0,
        leaves=leaves[kept],
        targets=targets[kept],
        values=values["evaluationValue"][kept],
        base=base,
    )


def _positions(tree_ids: Array, ids: Array) -> Array:
    """Where the node with each of `ids` lies in the list, or -1. `ids[0]` are the nodes' own."""
    trees = np.unique(tree_ids, return_inverse=True)[1]
    keys = trees * ids.size + np.unique(ids.ravel(), return_inverse=True)[1].reshape(ids.shape)
    order = np.argsort(keys[0], kind="stable")
    found = order[np.searchsorted(keys[0], keys, sorter=order).clip(max=len(order) - 1)]
    return np.where(keys[0][found] == keys, found, -1)


def _are_rounded_to_float(thresholds: Array) -> bool:
    """Whether all are float32 numbers, and one stands for a shorter decimal, as 0.1 does.

    The double 0.1 is below that float32, so it would take another branch than in training.
    Thresholds such as 0.5 are exact in both types, and say nothing about the features.
    """
    with np.errstate(all="ignore"):
        narrow = thresholds.astype(np.float32)
    if not np.array_equal(narrow, thresholds):
        return False
    return any(float(str(value)) != float(value) for value in np.unique(narrow))
