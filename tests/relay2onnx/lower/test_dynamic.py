"""Operators whose sizes are values: `dyn.*` and the sparse ones."""

import numpy as np
import pytest

from tests.support.graphs import normal
from tests.support.relay_programs import check, convert, program_text, run

X = normal(4, 1, 6)

# The body, the integer operands `%a`, `%b` and `%c`, and the result.
CASES = [
    ("dyn.reshape(%x, %a, newshape=[])", [[0, 2, -1]], X.reshape(4, 2, 3)),
    ("dyn.reshape(%x, %a, newshape=[])", [[-3, 0]], X.reshape(4, 6)),
    ("dyn.expand_dims(%x, %a, num_newaxis=2)", [1], X.reshape(4, 1, 1, 1, 6)),
    ("dyn.expand_dims(%x, %a)", [3], X[..., None]),
    ("dyn.squeeze(%x, %a, axis=[])", [[1]], X[:, 0]),
    ("dyn.broadcast_to(%x, %a, shape=None)", [[4, 3, 6]], np.broadcast_to(X, (4, 3, 6))),
    ("dyn.tile(%x, %a, reps=[])", [[2, 3]], np.tile(X, (2, 3))),
    ('dyn.full(7, %a, shape=None, dtype="int8")', [[2, 0]], np.zeros((2, 0), np.int8)),
    ('dyn.ones(%a, shape=None, dtype="float16")', [[2]], np.float16([1, 1])),
    ('dyn.one_hot(%a, 1, 0, %b, dtype="int32")', [[2, 0], 3], np.int32([[0, 0, 1], [1, 0, 0]])),
    ("dyn.strided_slice(%x, %a, %b, %c)", [[3, 0, 1], [-9, 1, 99], [-1, 1, 2]], X[::-1, :, 1::2]),
    ("dyn.strided_slice(%x, %a, %b, %c)", [[1], [-1], [1]], X[1:-1]),
    ('dyn.strided_slice(%x, %a, %b, %c, slice_mode="size")', [[1, 0], [2, -1], [1, 1]], X[1:3]),
    ('dyn.topk(%x, %a, k=None, ret_type="values")', [[2]], -np.sort(-X)[..., :2]),
    ('dyn.topk(%x, %a, axis=0, ret_type="values", is_ascend=True)', [0], np.sort(X, 0)),
    (
        "dyn.sparse_to_dense(%a, %b, -1, %c)",
        [[[0, 1], [1, 2], [0, 3]], [7, 8, 9], [2, 3]],
        np.int32([[-1, 7, -1], [-1, -1, 8]]),
    ),
    ("sparse_to_dense(%a, %b, 0, output_shape=[3])", [[2, 0], [7, 8]], np.int32([8, 0, 7])),
    ("sparse_to_dense(%a, %b, 0, output_shape=[3])", [1, 7], np.int32([0, 7, 0])),
    (
        "sparse_reshape(%a, %b, %c)",
        [[[0, 0, 1], [1, 2, 3]], [2, 3, 6], [9, -1]],
        [np.int32([[0, 1], [8, 1]]), np.int32([9, 4])],
    ),
    (
        "sparse_fill_empty_rows(%a, %b, %c, 9)",
        [[[1, 2], [1, 3], [4, 0]], [1, 2, 3], [5, 6]],
        [
            np.int64([[0, 0], [1, 2], [1, 3], [2, 0], [3, 0], [4, 0]]),
            np.int64([9, 1, 2, 9, 9, 3]),
            np.int64([1, 0, 1, 1, 0]),
        ],
    ),
]


def named(operands):
    return dict(zip("abc", map(np.int32, operands), strict=False))


@pytest.mark.parametrize(("body", "operands", "expected"), CASES)
def test_operands_given_at_run_time(body, operands, expected):
    check(body, expected, {"x": X, **named(operands)}, flexible=(4, 6))


@pytest.mark.parametrize(("body", "operands", "expected"), CASES)
def test_constant_operands(body, operands, expected):
    got = run(body, weights=named(operands), x=X)
    np.testing.assert_equal(got, expected)


def test_sparse_reshape_of_flexible_rank():
    tensors = named([[[1, 2]], [2, 3], [3, 1, -1]])
    expected = [np.int32([[2, 0, 1]]), np.int32([3, 1, 2])]
    check("sparse_reshape(%a, %b, %c)", expected, tensors, flexible=(1, 2, 3))


def test_sizes_computed_from_shapes_keep_the_fixed_ones():
    body = """
        %0 = strided_slice(shape_of(%x, dtype="int64"), begin=[0], end=[1], strides=[1]);
        %1 = concatenate((%0, full(-1, shape=[1], dtype="int64")));
        dyn.reshape(%x, %1, newshape=[])
    """
    model = convert(program_text(body, flexible=(4,), x=X))
    assert model.session.get_outputs()[0].shape[1] == 6
    np.testing.assert_array_equal(model(X[:3]), X[:3, 0])
