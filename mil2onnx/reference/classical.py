"""The stages of classical models, from their definitions. Each takes `[rows, features]`."""

from __future__ import annotations

import math
import operator
from itertools import combinations
from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.program import TREE_MODES
from mil2onnx.reference.registry import classical_op

_TESTS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}


@classical_op("select_features")
def select_features(x: Array, indices: np.ndarray) -> Array:
    return np.where(indices < 0, 0, x[:, indices])


@classical_op("scale_features")
def scale_features(x: Array, shift: Array, scale: Array) -> Array:
    return np.asarray((x + shift) * scale)


@classical_op("impute")
def impute(x: Array, missing: np.ndarray, fill: np.ndarray) -> Array:
    return np.where(x != x if missing != missing else x == missing, fill, x)


@classical_op("normalize")
def normalize(x: Array, norm: Literal["max", "l1", "l2"]) -> Array:
    size = np.linalg.norm(x, {"max": np.inf, "l1": 1, "l2": 2}[norm], axis=1, keepdims=True)
    return np.where(size == 0, x, x / size)


def _require_known(x: Array, keys: Array) -> None:
    if (unknown := x[~np.isin(x, keys)]).size:
        raise ValueError(f"{unknown[0].item()!r} is not among its categories")


@classical_op("encode_category")
def encode_category(x: Array, keys: Array, strict: bool) -> Array:
    if strict:
        _require_known(x, keys)
    return np.where(x == keys, 1.0, 0.0)


@classical_op("map_category")
def map_category(x: Array, keys: Array, values: Array) -> Array:
    if len(values) == len(keys):
        _require_known(x, keys)
    table = dict(zip(keys.tolist(), values, strict=False))
    return np.array([[table.get(key, values[-1])] for (key,) in x.tolist()])


@classical_op("best_label")
def best_label(x: Array, labels: Array) -> Array:
    return np.asarray(labels[x.argmax(axis=1)])


@classical_op("linear_scores")
def linear_scores(x: Array, weights: np.ndarray, offsets: Array) -> Array:
    return np.asarray(np.inner(x, weights) + offsets)


@classical_op("transform_scores")
def transform_scores(
    x: Array, mode: Literal["logistic", "probit", "softmax", "complement"]
) -> Array:
    if mode == "complement":
        return np.hstack([1 - x, x])
    if mode == "probit":
        return np.asarray(np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2)
    total = np.logaddexp.reduce(x, 1, keepdims=True) if mode == "softmax" else np.logaddexp(x, 0)
    return np.asarray(np.exp(x - total))


@classical_op("tree_ensemble")
def tree_ensemble(
    x: Array,
    roots: np.ndarray,
    modes: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    missing_is_true: np.ndarray,
    leaves: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    base: np.ndarray,
) -> Array:
    """`children` has the true ones, then the false ones. `leaves` is sorted."""
    totals = np.zeros((len(x), len(base)))
    for row, total in zip(x, totals, strict=True):
        for node in roots:
            while (mode := TREE_MODES[modes[node]]) != "leaf":
                value = row[features[node]]
                holds = _TESTS[mode](value, thresholds[node])
                holds = missing_is_true[node] if math.isnan(value) else holds
                node = children[0 if holds else 1, node]
            for entry in range(*leaves.searchsorted([node, node + 1])):
                total[targets[entry]] += values[entry]
    return np.asarray(totals + base)


def _squared_distances(x: Array, vectors: Array) -> Array:
    return np.array([((vectors - row) ** 2).sum(axis=1) for row in x])


@classical_op("svm_kernel")
def svm_kernel(
    x: Array,
    vectors: Array,
    kernel: Literal["linear", "rbf", "poly", "sigmoid"],
    gamma: float = 0.0,
    c: float = 0.0,
    degree: int = 0,
) -> Array:
    if kernel == "rbf":
        return np.exp(-gamma * _squared_distances(x, vectors))
    products = np.inner(x, vectors)
    if kernel == "poly":
        return np.asarray((gamma * products + c) ** degree)
    return np.asarray(np.tanh(gamma * products + c) if kernel == "sigmoid" else products)


@classical_op("svm_decisions")
def svm_decisions(x: Array, counts: list[int], coefficients: np.ndarray, rho: Array) -> Array:
    owners = np.repeat(range(len(counts)), counts)
    pairs = [
        x @ ((owners == i) * coefficients[j - 1] + (owners == j) * coefficients[i])
        for i, j in combinations(range(len(counts)), 2)
    ]
    return np.asarray(np.transpose(pairs) - rho)


@classical_op("svm_votes")
def svm_votes(x: Array, classes: int) -> Array:
    winners = np.where(x > 0, *np.transpose(list(combinations(range(classes), 2))))
    return np.array([np.bincount(row, minlength=classes) for row in winners])


@classical_op("svm_probabilities")
def svm_probabilities(x: Array, classes: int, slopes: Array, offsets: Array) -> Array:
    """Minimize the sum of `(r_ji p_i - r_ij p_j) ** 2` over all pairs, by a Lagrange multiplier."""
    wins = np.clip(np.exp(-np.logaddexp(0, x * slopes + offsets)), 1e-7, 1 - 1e-7)
    system = np.zeros((len(x), classes + 1, classes + 1))
    system[:, -1, :-1] = system[:, :-1, -1] = 1
    for r, (i, j) in zip(wins.T, combinations(range(classes), 2), strict=True):
        system[:, i, i] += (1 - r) ** 2
        system[:, j, j] += r**2
        system[:, i, j] = system[:, j, i] = -r * (1 - r)
    return np.linalg.inv(system)[:, :-1, -1]


@classical_op("neighbor_votes")
def neighbor_votes(
    x: Array, samples: Array, classes: np.ndarray, count: int, by_distance: bool
) -> Array:
    votes = []
    for distances in _squared_distances(x, samples):
        nearest = np.argsort(distances, kind="stable")[:count]
        weights = 1 / np.maximum(distances[nearest], 1e-200) if by_distance else None
        votes.append(np.bincount(classes[nearest], weights, classes.max() + 1))
    return np.array(votes)
