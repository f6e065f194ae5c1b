"""Decomposes transposes so that ONNX Runtime's fast CPU kernels take them.

It is quick to swap two neighbouring runs of axes, and to copy long rows. Any other permutation goes
element by element on one thread, some twenty times slower. A misplaced axis of size 1 is enough.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, Symbolic, product
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule

Order = tuple[int, ...]

# Nanoseconds, as measured.
PER_NODE = 2000
PER_MATRIX = 2000
PER_ROW = 15
PER_ELEMENT = 0.5
# The cost model's guess for a dynamic dimension.
LIKELY_SIZE = 64
# The estimates are rough, so a plan must win clearly.
LEAST_GAIN = 1.5


def _merged(dims: Sequence[Dim], perm: Sequence[int]) -> tuple[list[Dim], Order]:
    """The same transpose on fewer axes: neighbours that stay neighbours become one."""
    runs = [
        [axis for _, axis in run] for _, run in groupby(enumerate(perm), lambda at: at[1] - at[0])
    ]
    sources = sorted(runs)
    sizes = [product(dims[axis] for axis in run) for run in sources]
    return sizes, tuple(map(sources.index, runs))


def _simplest(dims: Sequence[Dim], perm: Sequence[int]) -> tuple[list[Dim], Order]:
    kept = [axis for axis, size in enumerate(dims) if size != 1]
    return _merged([dims[axis] for axis in kept], [kept.index(a) for a in perm if a in kept])


def _likely(size: Dim) -> int:
    """A guess at a size. A dynamic height * width counts as LIKELY_SIZE squared."""
    terms = size.terms if isinstance(size, Symbolic) else (((), size),)
    return max(abs(factor) * math.prod(LIKELY_SIZE for _ in atoms) for atoms, factor in terms)


def _cost(dims: Sequence[Dim], perm: Order) -> float:
    """The estimated nanoseconds of a transpose whose adjacent axes are already merged."""
    if len(perm) < 2:
        return 0
    sizes = [_likely(size) for size in dims]
    count = math.prod(sizes)
    if perm in ((1, 0), (0, 2, 1)):
        overhead = PER_MATRIX * math.prod(sizes[:-2])
    else:
        overhead = PER_ROW * math.prod(sizes[:-1] if perm[-1] == len(perm) - 1 else sizes)
    return PER_NODE + overhead + PER_ELEMENT * count


def _routes(rank: int, goal: Order) -> Iterator[list[Order]]:
    """Candidate sequences of permutations: direct, or in two steps of which one swaps two runs."""
    yield [goal]
    for end in tuple(range(rank)), goal:
        for first in range(rank - 1):
            for cut in range(first + 1, rank):
                yield [(*end[:first], *end[cut:], *end[first:cut]), goal]


def _steps(dims: Sequence[Dim], route: Sequence[Order]) -> list[tuple[list[Dim], Order]]:
    orders = [tuple(range(len(dims))), *route]
    return [
        _simplest([dims[axis] for axis in before], [before.index(axis) for axis in after])
        for before, after in zip(orders, route, strict=False)
    ]


def _merges_into_reordering(node: Node) -> bool:
    """Whether ONNX Runtime merges this into its change to or from NCHWc beside a Conv."""
    if list(node.attrs["perm"]) == [0, 2, 3, 1]:
        return node[0].made_by("Conv") is not None
    is_channels_first = list(node.attrs["perm"]) == [0, 3, 1, 2]
    return is_channels_first and all(user.op == "Conv" for user in node.output.users)


@rule("Transpose")
def transpose_by_fast_kernels(b: Builder, node: Node) -> Value | None:
    x, perm = node[0], node.attrs["perm"]
    dims, goal = _simplest(x.dims, perm)
    if x.is_constant or x.size == 0 or len(goal) < 2:
        return None
    if _merges_into_reordering(node):
        return None
    plans = [_steps(dims, route) for route in _routes(len(dims), goal)]
    cost, plan = min(
        ((sum(_cost(*step) for step in plan), plan) for plan in plans), key=lambda pair: pair[0]
    )
    if LEAST_GAIN * cost > _cost(*_merged(x.dims, perm)):
        return None
    for step, (sizes, order) in enumerate(plan):
        # ONNX Runtime would merge two transposes again across a Reshape, but not across this.
        x = b.Flatten(x, axis=0) if step else x
        x = b.transpose(b.reshape(x, sizes), order)
    return b.reshape(x, node.output.dims)
