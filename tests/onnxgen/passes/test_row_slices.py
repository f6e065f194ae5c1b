import numpy as np
import pytest

from onnxgen.building.builder import Builder
from tests.support.graphs import Model, build, normal
from tests.support.transformers import layer_norm, weight

X, GAIN = normal(9, 16), normal(16)
FIRST, UP, DOWN = (weight(16, 16, seed) for seed in range(3))


def compiled(function):
    """The rows of each product and norm, and the result."""
    b = Builder()
    results = function(b, b.input("x0", X.dtype, X.shape))
    model = Model(b, {f"y{index}": value for index, value in enumerate(results)})
    layers = (node for node in b.main.walk() if node.op in ("Gemm", "LayerNormalization"))
    return [node.output.dims[0] for node in layers], model.session.run(None, {"x0": X})[0]


def test_the_last_block_computes_only_the_rows_that_are_read():
    def block(b, x):
        x = b.Add(b.MatMul(x, FIRST), x)
        x = b.Add(b.MatMul(b.Relu(b.MatMul(b.LayerNormalization(x, GAIN), UP)), DOWN), x)
        return [b.slice(b.LayerNormalization(x, GAIN), 0, 2, 4)]

    rows, result = compiled(block)
    assert rows == [2] * 5
    x = X @ FIRST + X
    x += np.maximum(layer_norm(x) * GAIN @ UP, 0) @ DOWN
    np.testing.assert_allclose(result, (layer_norm(x) * GAIN)[2:4], atol=1e-5)


def read_twice(b, x):
    y = b.LayerNormalization(x, GAIN)
    return [b.slice(y, 0, 0, 1), y]


WHOLE = layer_norm(X.ravel()).reshape(X.shape) * GAIN
CASES = {
    "columns": (
        lambda b, x: [b.slice(b.LayerNormalization(x, GAIN), 1, 0, 4)],
        (layer_norm(X) * GAIN)[:, :4],
    ),
    "every other row": (
        lambda b, x: [b.slice(b.LayerNormalization(x, GAIN), 0, 0, 9, 2)],
        (layer_norm(X) * GAIN)[::2],
    ),
    "a norm over all rows": (
        lambda b, x: [b.slice(b.LayerNormalization(x, GAIN[None], axis=0), 0, 0, 1)],
        WHOLE[:1],
    ),
    "a second reader": (read_twice, (layer_norm(X) * GAIN)[:1]),
}


@pytest.mark.parametrize("name", CASES)
def test_other_slices_stay(name):
    function, expected = CASES[name]
    rows, result = compiled(function)
    assert rows == [9]
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(16,), (1, 16), (9, 1), ()])
def test_operands_are_sliced_only_if_they_have_the_rows(shape):
    other = normal(*shape)
    _, result = compiled(lambda b, x: [b.slice(b.Sub(x, other), 0, 3, 5)])
    np.testing.assert_allclose(result, (X - other)[3:5], atol=1e-6)


def test_an_operand_with_a_dynamic_number_of_rows_may_broadcast():
    model = build(lambda b, x, y: b.slice(b.Sub(x, y), 0, 3, 5), X, X[:1], flexible=[1])
    np.testing.assert_allclose(model(X, X[:1]), (X - X[:1])[3:5], atol=1e-6)
