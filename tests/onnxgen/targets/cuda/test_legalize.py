"""A bad index gives NaN on CUDA, whose Gather returns zeros rather than an error."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.support.graphs import build, normal

TABLE = normal(5, 5)
IDS = np.int32([[0, 4, -5]])


class Gather(OpRun):
    """Like CUDA's kernel, this one does not fail."""

    def _run(self, table, indices, axis=0):
        return (np.take(table, indices, axis, mode="wrap"),)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_bad_index_gives_nan(axis):
    model = build(lambda b, ids: b.Gather(TABLE, ids, axis=axis), IDS, target="cuda")
    np.testing.assert_array_equal(model(IDS), TABLE.take(IDS, axis))
    lenient = ReferenceEvaluator(model.compiled.model, new_ops=[Gather])
    (rows,) = lenient.run(None, {"x0": np.int32([[5, 1, -6]])})
    assert np.isnan(rows).all(2 if axis == 0 else 0).tolist() == [[True, False, True]]


def test_computed_indices_are_not_checked():
    model = build(lambda b, x: b.Gather(x, b.ArgMax(x, keepdims=0)), TABLE, target="cuda")
    assert "Where" not in model.ops
    np.testing.assert_array_equal(model(TABLE), TABLE[TABLE.argmax(0)])
