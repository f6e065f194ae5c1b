import itertools
import operator
import random

import pytest

from onnxgen.ir import dims as d

A, B = d.symbol("a"), d.symbol("b", least=1)
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (d.minimum, min),
    (d.maximum, max),
]
POINTS = [{"a": a, "b": b} for a, b in itertools.product([0, 1, 2, 5, 16], [1, 2, 3, 7])]


def random_expression(rng, depth):
    """A size, and its value at each of POINTS by plain integer arithmetic."""
    if depth == 0:
        leaf = rng.choice(["a", "b", rng.randint(-3, 6)])
        return {"a": A, "b": B}.get(leaf, leaf), [point.get(leaf, leaf) for point in POINTS]
    left, lefts = random_expression(rng, depth - 1)
    if rng.random() < 0.4:
        divisor = rng.choice([2, 3, 4, 6, -2])
        apply = rng.choice([operator.floordiv, operator.mod])
        return apply(left, divisor), [apply(value, divisor) for value in lefts]
    right, rights = random_expression(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(OPERATIONS)
    return symbolic(left, right), list(map(plain, lefts, rights))


@pytest.mark.parametrize("seed", range(10))
def test_expressions_and_proofs_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (x, xs), (y, ys) = random_expression(rng, 3), random_expression(rng, 2)
        assert [d.evaluate(x, point) for point in POINTS] == xs
        low, high = d.bounds(x)
        assert low <= min(xs) and max(xs) <= high
        if d.at_least(x, y):
            assert all(map(operator.ge, xs, ys))
        if (quotient := d.exact_quotient(x, y)) is not None:
            assert [d.evaluate(quotient * y, point) for point in POINTS] == xs


def test_equal_sizes_have_one_form():
    assert (A + 1) * (B + 2) == A * B + 2 * A + B + 2
    assert (4 * A * B) // (2 * B) == 2 * A
    assert d.ceil_div(d.ceil_div(A, 2), 2) == d.ceil_div(A, 4)
    assert d.broadcast(d.broadcast(A, B), A) == d.broadcast(B, A)


def test_two_unknown_sizes_are_neither_equal_nor_different():
    assert A != B
    assert not d.differ(A, B)
    assert d.differ(A, A + 1)
