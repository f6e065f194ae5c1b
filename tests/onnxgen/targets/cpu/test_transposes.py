from itertools import permutations

import numpy as np
import pytest

from onnxgen.targets.cpu.transposes import transpose_by_fast_kernels
from tests.support.graphs import build, normal
from tests.support.rewrites import cases, check_rules


def perms(model):
    nodes = (node for node in model.compiled.model.graph.node if node.op_type == "Transpose")
    return [tuple(node.attribute[0].ints) for node in nodes]


@pytest.mark.parametrize("flexible", [(), (12, 9)])
@pytest.mark.parametrize("shape", [(12, 40, 9, 33), (12, 1, 40, 9), (2, 12, 9, 2)])
def test_every_permutation_keeps_its_result(shape, flexible):
    x, orders = normal(*shape), list(permutations(range(4)))
    model = build(lambda b, x: [b.transpose(x, order) for order in orders], x, flexible=flexible)
    for order, got in zip(orders, model(x), strict=True):
        np.testing.assert_array_equal(got, x.transpose(order))


def test_a_flexible_size_may_be_zero():
    model = build(lambda b, x: b.transpose(x, [2, 1, 0]), normal(5, 7, 64), flexible=[5, 7])
    assert model(normal(0, 7, 64)).shape == (64, 7, 0)
    assert model(normal(5, 0, 64)).shape == (64, 0, 5)


@pytest.mark.parametrize(
    ("shape", "order", "steps"),
    [
        ((1, 64, 24, 24), (2, 3, 1, 0), [(1, 0)]),
        ((64, 24, 24), (2, 1, 0), [(1, 0), (1, 0, 2)]),
        ((1, 64, 24, 24), (0, 2, 3, 1), [(0, 2, 3, 1)]),
        ((1, 100, 8, 64), (0, 2, 1, 3), [(0, 2, 1, 3)]),
        ((3, 4, 5), (2, 1, 0), [(2, 1, 0)]),
    ],
)
def test_only_slow_permutations_are_decomposed(shape, order, steps):
    assert perms(build(lambda b, x: b.transpose(x, order), normal(*shape))) == steps


def test_other_providers_keep_one_transpose():
    model = build(lambda b, x: b.transpose(x, [2, 1, 0]), normal(64, 24, 24), target="cuda")
    assert perms(model) == [(2, 1, 0)]


X, IDENTITY = normal(512, 4, 4, 4), np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1)
FIRST, LAST, EMPTY = [0, 3, 1, 2], [0, 2, 3, 1], normal(64, 24, 24, 0)


@cases(
    {
        "many small matrices": (lambda b, x: b.transpose(x, LAST), X, X.transpose(LAST), True),
        "a constant": (lambda b, x: b.transpose(b.constant(X), LAST), X, X.transpose(LAST), False),
        "after a convolution": (
            lambda b, x: b.transpose(b.Conv(x, IDENTITY), LAST),
            X,
            X.transpose(LAST),
            False,
        ),
        "before a convolution": (
            lambda b, x: b.Conv(b.transpose(x, FIRST), IDENTITY),
            X,
            X.transpose(FIRST),
            False,
        ),
        "empty": (lambda b, x: b.transpose(x, [2, 1, 0, 3]), EMPTY, EMPTY.swapaxes(0, 2), False),
        "a vector": (lambda b, x: b.swap_last_axes(x), normal(9, 1), normal(9, 1).T, False),
    }
)
def test_a_transpose_that_costs_nothing_at_run_time_stays(case):
    graph, x, expected, fires = case
    check_rules([transpose_by_fast_kernels], graph, [x], expected, fires=fires)
