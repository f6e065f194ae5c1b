"""The exact lowerings of fixed-point products, against Python's integers."""

import numpy as np
import pytest

from onnxgen.recipes.quantization import rescale
from tests.support.graphs import build

ENDS = [-(2**31), -(2**31) + 1, -1, 0, 1, 2**31 - 1]


def exact(x, multiplier, shift, rounding):
    product, bits = x * multiplier, 31 - shift
    half = {"floor": 0, "half_up": 1 << (bits - 1), "half_away": (1 << (bits - 1)) - (product < 0)}
    return (product + half[rounding]) >> bits


def near_boundaries(multiplier, shift, results):
    """The inputs on both sides of each point where the result changes."""
    edges = [(k << (30 - shift)) // multiplier for k in results]
    return [x for edge in edges for x in (edge - 1, edge, edge + 1) if -(2**31) <= x < 2**31]


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("rounding", ["half_up", "half_away", "floor"])
@pytest.mark.parametrize("limit", [None, 300])
@pytest.mark.parametrize(
    ("multiplier", "shift"),
    [
        (2**31 - 1, 0),
        (1518500251, -1),
        (2**30, -7),
        (3 << 29, -9),
        (1999999973, -11),
        (2**30 + 1, -25),
    ],
)
def test_rescale(multiplier, shift, limit, rounding, target):
    results = [*range(-620, 620), *np.random.default_rng(0).integers(-(2**24), 2**24, 500).tolist()]
    numbers = ENDS + near_boundaries(multiplier, shift, results)
    want = np.array([exact(x, multiplier, shift, rounding) for x in numbers])

    def graph(b, x):
        y = rescale(b, x, b.constant(multiplier), b.constant(shift), rounding)
        return b.Clip(y, -limit, limit) if limit else y

    model = build(graph, np.int32(numbers), target=target)
    np.testing.assert_array_equal(
        model(np.int32(numbers)), np.clip(want, -limit, limit) if limit else want
    )
    assert ("BitShift" in model.ops) == (target == "cpu") or multiplier == 2**31 - 1


@pytest.mark.parametrize("rounding", ["half_up", "half_away"])
@pytest.mark.parametrize("shift", [1, 5])
def test_a_ratio_above_one(shift, rounding):
    x, multiplier = np.arange(-(2**15), 2**15).astype(np.int16), 1342177280 + 12345 * (shift - 1)
    model = build(
        lambda b, x: rescale(b, x, b.constant(multiplier), b.constant(shift), rounding), x
    )
    assert model(x).tolist() == [exact(n, multiplier, shift, rounding) for n in x.tolist()]
    assert "BitShift" not in model.ops


def test_a_result_beyond_int32_wraps_around():
    x = np.int32([*ENDS, 123456789, -987654321])
    model = build(lambda b, x: rescale(b, x, b.constant(1518500251), b.constant(9), "half_up"), x)
    want = np.array([exact(n, 1518500251, 9, "half_up") for n in x.tolist()])
    np.testing.assert_array_equal(model(x), want.astype(np.int32))
