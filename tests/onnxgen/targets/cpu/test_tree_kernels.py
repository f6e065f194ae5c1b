import numpy as np
import onnx
import pytest

import ir2onnx
from tests.support import classical as c
from tests.support.classical import forest, leaf, stump
from tests.support.networks import array, saved

VECTORS = stump(0, (1 / 3, 2), (0, 1))


def kernels(folder, source, target="cpu"):
    ir2onnx.convert(saved(folder, source), folder / "m.onnx", target=target)
    return [node.op_type for node in onnx.load(folder / "m.onnx").graph.node if node.domain]


def chain_of(steps):
    branches = [c.branch(2 * step, step, 2 * step + 1, 2 * step + 2) for step in range(steps)]
    return [*branches, *(leaf(2 * step + 1, 1) for step in range(steps)), leaf(2 * steps, 0)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (forest(stump(0)), ["TreeEnsemble"]),
        (forest(stump(0, (1, 0), (0, 1)), 2), ["TreeEnsemble"]),
        (forest(VECTORS, 2), ["TreeEnsembleRegressor"]),
        (forest(stump(0, mode=c.NE)), []),
        (forest(chain_of(600)), []),
        (forest([leaf(0, 1)]), []),
        (forest(stump(0, (0,), (0,))), []),
        (forest(stump(0, (np.inf, 1), (0, 1)), 2), []),
    ],
)
def test_the_kernel_is_used_where_it_is_right(tmp_path, source, expected):
    assert kernels(tmp_path, source) == expected


def test_other_targets_have_standard_operators(tmp_path):
    assert kernels(tmp_path, forest(stump(0)), "portable") == []


@pytest.mark.parametrize(
    ("order", "expected"), [(1, ["TreeEnsembleRegressor"] * 2), (-1, ["TreeEnsemble"])]
)
def test_a_model_has_kernels_of_one_opset(tmp_path, order, expected):
    inputs, outputs = {"x": c.DOUBLE}, {"a": array(2), "b": c.DOUBLE}
    stages = [
        c.model(302, c.trees(VECTORS, 2), inputs, {"a": array(2)}),
        c.model(302, c.trees(stump(0, (0.1,))), inputs, {"b": c.DOUBLE}),
    ]
    source = c.chain(stages[::order], inputs, outputs)
    assert kernels(tmp_path, source) == expected
    found = c.predict(tmp_path, source, x=[0])
    np.testing.assert_allclose([*found["a"][0], *found["b"]], [1 / 3, 2, 0.1], 1e-12)
