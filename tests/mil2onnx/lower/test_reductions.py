import numpy as np
import pytest

from tests.support.graphs import normal
from tests.support.mil_programs import check

X = abs(normal(2, 3, 4))
ROWS = np.array([[3, 9, 1, 5], [8, 2, 7, 4]], np.int32)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *((name, getattr(np, name)) for name in ("max", "mean", "min", "prod", "sum")),
        ("l1_norm", lambda x, **how: abs(x).sum(**how)),
        ("l2_norm", lambda x, **how: np.sqrt((x * x).sum(**how))),
        ("sum_square", lambda x, **how: (x * x).sum(**how)),
        ("log_sum", lambda x, **how: np.log(x.sum(**how))),
        ("log_sum_exp", lambda x, **how: np.log(np.exp(x).sum(**how))),
    ],
)
def test_reduce(name, function):
    name, kept = f"reduce_{name}", function(X, axis=(0, 2), keepdims=True)
    check(name, {"x": X}, kept, axes=[-1, 0], keep_dims=True, flexible=(4,))
    check(name, {"x": X}, function(X))
    check(name, {"x": ROWS}, function(ROWS, axis=1).astype(np.int32), axes=[1])


def test_arg_reductions():
    check("reduce_argmax", {"x": ROWS}, np.int32([1, 0]))
    expected = np.uint16([[0, 1, 0, 1]])
    check("reduce_argmin", {"x": ROWS}, expected, axis=0, keep_dims=True, output_dtype="uint16")


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [
        (False, False, [3, 12, 13, 18]),
        (True, False, [0, 3, 12, 13]),
        (False, True, [18, 15, 6, 5]),
        (True, True, [15, 6, 5, 0]),
    ],
)
def test_cumsum(exclusive, reverse, expected):
    check("cumsum", {"x": ROWS[0]}, np.int32(expected), exclusive=exclusive, reverse=reverse)


def test_argsort_descends_by_default():
    check("argsort", {"x": X}, np.argsort(-X).astype(np.int32), flexible=(4,))
    check("argsort", {"x": X}, np.argsort(X, 1).astype(np.int32), axis=1, ascending=True)


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint16])
def test_topk(dtype):
    x = ROWS.astype(dtype)
    expected = [np.array([[9, 5], [8, 7]], dtype), np.uint16([[1, 3], [0, 2]])]
    check("topk", {"x": x}, expected, k=2, output_indices_dtype="uint16")
    check("topk", {"x": x}, x.min(0, keepdims=True), axis=0, ascending=True, return_indices=False)
