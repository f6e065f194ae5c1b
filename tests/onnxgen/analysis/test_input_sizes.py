import pytest

from onnxgen.analysis.input_sizes import equal_input_sizes
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from tests.support.graphs import Model, normal


def encoder(b, weight=True, residual=True, width=-1):
    """As `torch.export` writes it: the sizes for `view(b, s, -1, 4)` come from the mask."""
    x, mask = b.input("x", F32, [None, None, 8]), b.input("mask", F32, [None, None])
    x = b.Add(x, b.slice(b.constant(normal(1, 16, 8)), 1, 0, mask.dims[1]))
    q = b.transpose(b.reshape(x, [*mask.dims, -1, 4]), [0, 2, 1, 3])
    scores = b.Add(b.MatMul(q, b.swap_last_axes(q)), b.unsqueeze(mask, [1, 2]))
    y = b.transpose(b.MatMul(b.Softmax(scores, axis=-1), q), [0, 2, 1, 3])
    y = b.reshape(y, [*mask.dims, width])
    y = b.MatMul(y, normal(8, 8)) if weight else y
    return b.Add(x, y) if residual else y


def test_a_proven_head_count_leaves_no_transposes():
    first, second = Builder(), Builder()
    before = encoder(first)
    second.input_sizes = equal_input_sizes(first.main)
    loose, tied = Model(first, {"y": before}), Model(second, {"y": encoder(second)})
    assert tied.ops["Attention"] == 1 and loose.ops["Transpose"] > tied.ops["Transpose"] == 0
    inputs = normal(3, 5, 8), normal(3, 5)
    assert tied(*inputs) == pytest.approx(loose(*inputs), abs=1e-4)


def test_a_later_reshape_proves_it_too():
    b = Builder()
    encoder(b, weight=False, width=8)
    assert equal_input_sizes(b.main)["mask", 0] == "x_0"


@pytest.mark.parametrize("missing", ["weight", "residual"])
def test_sizes_that_may_differ_stay_apart(missing):
    b = Builder()
    encoder(b, **{missing: False})
    assert ("mask", 0) not in equal_input_sizes(b.main)
