"""The predictors of classical models, in double precision. Each takes `[rows, features]`."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Literal

import numpy as np

from mil2onnx.lower.registry import classical_op
from mil2onnx.program import TREE_MODES
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F64
from onnxgen.ir.graph import Value
from onnxgen.recipes.trees import Forest, tree_ensemble

# libsvm keeps the probability of each pair this far from 0 and 1.
_LEAST_PROBABILITY = 1e-7
# An example that equals the row outvotes all others, and the weights still have a finite sum.
_LEAST_DISTANCE = 1e-200
# Each test as a comparison of the forest, and whether it is that one's negation.
_COMPARISONS = {
    "<=": ("LessOrEqual", False),
    "<": ("Less", False),
    ">=": ("Less", True),
    ">": ("LessOrEqual", True),
    "==": ("Equal", False),
    "!=": ("Equal", True),
    "leaf": ("", False),
}


@classical_op("best_label")
def best_label(b: Builder, x: Value, labels: Value) -> Value:
    return b.Gather(labels, b.ArgMax(x, axis=1, keepdims=0))


@classical_op("linear_scores")
def linear_scores(b: Builder, x: Value, weights: np.ndarray, offsets: Value) -> Value:
    return b.Add(b.MatMul(x, weights.T), offsets)


@classical_op("transform_scores")
def transform_scores(
    b: Builder, x: Value, mode: Literal["logistic", "probit", "softmax", "complement"]
) -> Value:
    if mode == "complement":
        return b.concat([b.Sub(1, x), x], 1)
    if mode == "softmax":
        return b.Softmax(x, axis=1)
    return _logistic(b, x) if mode == "logistic" else _normal_distribution(b, x)


def _logistic(b: Builder, x: Value) -> Value:
    """The runtime's Sigmoid rounds small results to 0, and one-vs-rest divides by their sum."""
    return b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1))


def _normal_distribution(b: Builder, x: Value) -> Value:
    """ONNX Runtime has no Erf for doubles, and `1 + erf` would lose the lower tail anyway.

    With `t = 2 / (2 + z)`, `erfc(z) * exp(z * z) / t` is smooth, so a polynomial in `t` fits it.
    """

    def smooth(ts: np.ndarray) -> np.ndarray:
        return np.array([math.erfc(z) * math.exp(z * z) * (1 + z / 2) for z in 2 / ts - 2])

    fit = np.polynomial.Chebyshev.interpolate(smooth, 16, domain=[2 / 27, 1])
    *others, highest = fit.convert(kind=np.polynomial.Polynomial).coef.astype(F64)
    z = b.Mul(b.Abs(x), math.sqrt(0.5))
    t = b.Div(2, b.Add(z, 2))
    total = b.Mul(t, highest / 2)
    for coefficient in reversed(others):
        total = b.Mul(b.Add(total, coefficient / 2), t)
    tail = b.Mul(total, b.Exp(b.Neg(b.Mul(z, z))))
    return b.Where(b.Less(x, 0), tail, b.Sub(1, tail))


@classical_op("tree_ensemble")
def trees(
    b: Builder,
    x: Value,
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
) -> Value:
    tests, negations = zip(*(_COMPARISONS[mode] for mode in TREE_MODES), strict=True)
    is_negated = np.array(negations)[modes]
    forest = Forest(
        roots,
        {test: np.isin(modes, np.flatnonzero(np.array(tests) == test)) for test in tests if test},
        features,
        thresholds,
        np.where(is_negated, children[::-1], children),
        missing_is_true != is_negated,
        leaves[values != 0],
        targets[values != 0],
        values[values != 0],
        len(base),
    )
    total = tree_ensemble(b, x, forest)
    return b.Add(total, base) if base.any() else total


def _squared_distances(b: Builder, x: Value, vectors: Value) -> Value:
    """From each row to each vector. Centring both keeps large offsets from cancelling."""
    centre = b.reduce("ReduceMean", vectors, [0])
    x, vectors = b.Sub(x, centre), b.Sub(vectors, centre)
    lengths = b.reduce("ReduceSumSquare", vectors, [1], keepdims=False)
    products = b.MatMul(x, b.Mul(b.transpose(vectors, [1, 0]), -2))
    return b.Add(b.Add(products, lengths), b.reduce("ReduceSumSquare", x, [1]))


@classical_op("svm_kernel")
def svm_kernel(
    b: Builder,
    x: Value,
    vectors: Value,
    kernel: Literal["linear", "rbf", "poly", "sigmoid"],
    gamma: float = 0.0,
    c: float = 0.0,
    degree: int = 0,
) -> Value:
    if kernel == "rbf":
        return b.Exp(b.Mul(_squared_distances(b, x, vectors), -gamma))
    products = b.MatMul(x, b.transpose(vectors, [1, 0]))
    if kernel == "linear":
        return products
    inner = b.Add(b.Mul(products, gamma), c)
    return b.Tanh(inner) if kernel == "sigmoid" else b.Pow(inner, b.scalar(degree, like=x))


@classical_op("svm_decisions")
def svm_decisions(
    b: Builder, x: Value, counts: list[int], coefficients: np.ndarray, rho: Value
) -> Value:
    """A value for each pair of classes, from the kernel values `x`, which lie class by class."""
    ends, others = np.cumsum([0, *counts]).tolist(), len(counts) - 1
    sums = [
        b.MatMul(b.slice(x, 1, start, stop), coefficients[:, start:stop].T)
        if stop > start
        else b.Mul(b.slice(x, 1, 0, 1), np.zeros(others))
        for start, stop in pairwise(ends)
    ]
    joined, (first, second) = b.concat(sums, 1), np.triu_indices(len(counts), 1)
    own = b.Gather(joined, first * others + second - 1, axis=1)
    return b.Sub(b.Add(own, b.Gather(joined, second * others + first, axis=1)), rho)


def _by_pairs(b: Builder, wins: Value, classes: int) -> Value:
    """`[rows, i, j]` says how much class i wins against j. `wins` has that for each i < j."""
    first, second = np.triu_indices(classes, 1)
    positions = np.full((classes, classes), -1)
    positions[first, second] = np.arange(len(first))
    positions[second, first] = np.arange(len(first)) + len(first)
    return b.Gather(b.Pad(b.concat([wins, b.Sub(1, wins)], 1), [0, 0, 0, 1]), positions, axis=1)


@classical_op("svm_votes")
def svm_votes(b: Builder, x: Value, classes: int) -> Value:
    wins = _by_pairs(b, b.cast(b.Greater(x, 0), F64), classes)
    return b.reduce("ReduceSum", wins, [2], keepdims=False)


@classical_op("svm_probabilities")
def svm_probabilities(b: Builder, x: Value, classes: int, slopes: Value, offsets: Value) -> Value:
    """The pairwise coupling of libsvm, which minimizes `p Q p` where `p` sums to 1.

    That `p` is a multiple of the solution of `(Q + 1) p = 1`. As `Q + 1` is positive definite,
    Gauss-Jordan elimination finds it without pivoting.
    """
    wins = _logistic(b, b.Neg(b.Add(b.Mul(x, slopes), offsets)))
    wins = b.Clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    if classes == 2:
        return b.concat([wins, b.Sub(1, wins)], 1)
    won, eye = _by_pairs(b, wins, classes), b.constant(np.eye(classes))
    lost = b.transpose(won, [0, 2, 1])
    q = b.Sub(b.Mul(b.reduce("ReduceSumSquare", lost, [2]), eye), b.Mul(won, lost))
    system = b.Add(b.Pad(q, [0, 0, 0, 0, 0, 1]), 1)
    for index in range(classes):
        row, column = (b.slice(system, axis, index, index + 1) for axis in (1, 2))
        unit_row = b.Div(row, b.slice(row, 2, index, index + 1))
        system = b.Sub(system, b.Mul(b.Sub(column, b.slice(eye, 1, index, index + 1)), unit_row))
    solution = b.Gather(system, classes, axis=2)
    return b.Div(solution, b.reduce("ReduceSum", solution, [1]))


@classical_op("neighbor_votes")
def neighbor_votes(
    b: Builder, x: Value, samples: Value, classes: np.ndarray, count: int, by_distance: bool
) -> Value:
    samples = b.cast(samples, F64)
    distances = _squared_distances(b, x, samples)
    _, nearest = b.multi("TopK", distances, [count], outputs=2, axis=1, largest=0)
    voted = b.unsqueeze(b.Gather(classes, nearest), [2])
    votes = b.cast(b.Equal(voted, np.arange(classes.max() + 1)), F64)
    if by_distance:  # From differences, so that an equal example is at exactly 0.
        differences = b.Sub(b.Gather(samples, nearest), b.unsqueeze(x, [1]))
        votes = b.Div(votes, b.Max(b.reduce("ReduceSumSquare", differences, [2]), _LEAST_DISTANCE))
    return b.reduce("ReduceSum", votes, [1], keepdims=False)
