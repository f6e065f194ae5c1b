"""Gives tree ensembles to the kernels of ONNX Runtime, which only sum the leaves here.

Their transforms and their classifier give wrong results for some models, so those are not used.
"""

from __future__ import annotations

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, F64
from onnxgen.ir.graph import ML, Node, Value
from onnxgen.recipes.trees import TREE_ENSEMBLE, Forest
from onnxgen.rewriting.rules import Declined, rule

# Version 5 of the domain has only the first, and a model imports one version.
_ENSEMBLE, _REGRESSOR = f"{ML}TreeEnsemble", f"{ML}TreeEnsembleRegressor"
# The kernels load a tree by recursion.
_DEEPEST = 500
_LARGEST = 1e290


@rule(TREE_ENSEMBLE, fusion="tree_kernel")
def tree_kernel(b: Builder, node: Node) -> Value | Declined:
    forest = node.attrs["forest"]
    if forest.tests["Equal"].any():
        return Declined("it tests for equality, where the kernel mishandles missing values")
    if len(forest.levels) > _DEEPEST:
        return Declined(f"a tree has more than {_DEEPEST} levels")
    if not (forest.is_branch.any() and 0 < np.abs(forest.values).max(initial=0) < _LARGEST):
        return Declined("it has no branch, or no finite sum")
    has_vectors = len(np.unique(forest.leaves)) < len(forest.leaves)
    earlier = {other.op for other in b.main.walk()}
    if has_vectors and _ENSEMBLE in earlier:
        return Declined("its kernel and that of an earlier ensemble need different opsets")
    is_regressor = has_vectors or _REGRESSOR in earlier
    return (_as_regressor if is_regressor else _as_ensemble)(b, node[0], forest)


def _as_ensemble(b: Builder, x: Value, forest: Forest) -> Value:
    """TreeEnsemble sums in double precision, but a leaf holds one value and no root is a leaf."""
    is_branch, count = forest.is_branch, len(forest.features)
    is_split = is_branch | np.isin(np.arange(count), forest.roots)
    split_ids, leaf_ids = is_split.cumsum() - 1, (~is_branch).cumsum() - 1
    weights, targets = np.zeros(count), np.zeros(count, np.int64)
    weights[forest.leaves], targets[forest.leaves] = forest.values, forest.targets
    attrs = {
        "n_targets": forest.width,
        "tree_roots": split_ids[forest.roots].tolist(),
        "nodes_featureids": forest.features[is_split].tolist(),
        "nodes_modes": forest.tests["Less"][is_split].astype(np.uint8),
        "nodes_splits": forest.thresholds[is_split],
        "nodes_missing_value_tracks_true": forest.missing_is_true[is_split].astype(int).tolist(),
        "leaf_targetids": targets[~is_branch].tolist(),
        "leaf_weights": weights[~is_branch],
    }
    for side, children in zip(("true", "false"), forest.children[:, is_split], strict=True):
        ids = np.where(is_branch, split_ids, leaf_ids)[children]
        attrs[f"nodes_{side}nodeids"] = ids.tolist()
        attrs[f"nodes_{side}leafs"] = (~is_branch[children]).astype(int).tolist()
    return b.append(_ENSEMBLE, [x], [(F64, [x.dims[0], forest.width])], attrs)[0]


def _as_regressor(b: Builder, x: Value, forest: Forest) -> Value:
    """TreeEnsembleRegressor has vectors at its leaves, but rounds its sums to float32.

    So each value is split into a whole number of units, whose sum float32 holds exactly, and a
    remainder with a target of its own. Together they keep about 12 digits.
    """
    largest = np.zeros(forest.width)
    np.maximum.at(largest, forest.targets, np.abs(forest.values))
    units = np.ldexp(1.0, np.frexp(len(forest.roots) * largest)[1].clip(-900) - 23)
    scaled = forest.values / units[forest.targets]
    weights = np.concatenate([scaled.round(), scaled - scaled.round()])
    # Each tree's nodes stand together, with the root first and numbered from 0.
    order = np.concatenate(forest.levels)
    order = order[np.argsort(forest.tree_of[order], kind="stable")]
    positions = np.argsort(order)
    ids = positions - positions[forest.roots][forest.tree_of]
    leaves = np.tile(forest.leaves, 2)
    kept = np.flatnonzero(weights)[np.argsort(positions[leaves[weights != 0]], kind="stable")]
    modes = np.where(forest.tests["Less"], "BRANCH_LT", "BRANCH_LEQ")
    lists = {
        "nodes_treeids": forest.tree_of[order],
        "nodes_nodeids": ids[order],
        "nodes_featureids": forest.features[order],
        "nodes_modes": np.where(forest.is_branch, modes, "LEAF")[order],
        "nodes_truenodeids": (ids[forest.children[0]] * forest.is_branch)[order],
        "nodes_falsenodeids": (ids[forest.children[1]] * forest.is_branch)[order],
        "nodes_missing_value_tracks_true": forest.missing_is_true[order].astype(int),
        "target_treeids": forest.tree_of[leaves[kept]],
        "target_nodeids": ids[leaves[kept]],
        "target_ids": np.concatenate([forest.targets, forest.targets + forest.width])[kept],
    }
    attrs = {name: array.tolist() for name, array in lists.items()} | {
        "n_targets": 2 * forest.width,
        "nodes_values_as_tensor": forest.thresholds[order],
        "target_weights_as_tensor": weights[kept],
    }
    (sums,) = b.append(_REGRESSOR, [x], [(F32, [x.dims[0], 2 * forest.width])], attrs)
    parts = b.multi("Split", b.cast(sums, F64), outputs=2, axis=1, num_outputs=2)
    return b.Mul(b.Add(*parts), units)
