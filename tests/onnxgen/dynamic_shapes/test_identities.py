import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.dynamic_shapes import dynamic
from tests.support.graphs import normal

DATA = normal(1, 3, 2)
IN_ORDER = np.broadcast_to(np.arange(3).reshape(1, 3, 1), DATA.shape)


@pytest.mark.parametrize("indices", [[0, 1, 2], [2, 1, 0], [0, 0, 1], [0, 1]])
def test_only_a_gather_of_everything_in_order_becomes_a_copy(indices):
    model = dynamic(lambda b, x: b.Gather(x, indices, axis=1), {"x": DATA}, batch={"x": 0})
    x = normal(4, 3, 2)
    assert_array_equal(model(x), x[:, indices])


def test_a_gather_of_a_whole_axis_does_not_keep_it_static():
    model = dynamic(lambda b, x: b.Gather(x, [0, 1, 2], axis=1), {"x": DATA}, length={"x": 1})
    assert_array_equal(model(DATA[:, :2]), DATA[:, :2])


@pytest.mark.parametrize(
    ("indices", "reduction", "expected"),
    [
        (IN_ORDER, "none", lambda x: -x),
        (IN_ORDER, "add", np.zeros_like),
        (IN_ORDER[:, ::-1], "none", lambda x: -x[:, ::-1]),
        (IN_ORDER[:, :2], "none", lambda x: np.hstack([-x[:, :2], x[:, 2:]])),
    ],
)
def test_only_a_scatter_over_everything_in_order_drops_the_data(indices, reduction, expected):
    def function(b, x):
        updates = b.Neg(b.slice(x, 1, 0, indices.shape[1]))
        return b.ScatterElements(x, indices.copy(), updates, axis=1, reduction=reduction)

    x = normal(4, 3, 2)
    assert_array_equal(dynamic(function, {"x": DATA}, batch={"x": 0})(x), expected(x))
