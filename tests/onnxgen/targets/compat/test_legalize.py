import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.ir.dtypes import F16, F32, I32, I64
from onnxgen.targets.compat import legalize
from tests.support.graphs import build, normal
from tests.support.near_misses import agreeing_model, fires, fires_and_agrees, near_misses

COMPAT = {"target": "compat"}


def pool(b, pads=(0, 1, 2, 1), dynamic=(), **attrs):
    x = b.example(1, 2, 7, 6, dynamic=dynamic)
    return b.AveragePool(x, kernel_shape=[3, 2], strides=[2, 1], pads=list(pads), **attrs)


@near_misses(
    {"pads": (1, 1, 1, 1)},
    {"ceil_mode": 1},
    {"dilations": [2, 1]},
    {"dynamic": [2]},
    {"dynamic": [1]},
)
def test_an_unevenly_padded_average_is_a_convolution(change):
    assert fires(legalize.convolve_uneven_average, pool, **change) == (not change)


@pytest.mark.parametrize("change", [{}, {"count_include_pad": 1, "dynamic": [2]}])
def test_the_pool_keeps_its_divisors(change):
    assert fires_and_agrees(legalize.convolve_uneven_average, pool, **change)


@pytest.mark.parametrize(
    ("bounds", "op"), [((-3, 2**24), "Clip"), ((-3, 2**24 + 1), "Where"), ((-3,), "Where")]
)
def test_integers_are_clipped_exactly(bounds, op):
    x = np.int32([-(2**31), -4, 5, 2**24 - 1, 2**24 + 1, 2**31 - 1])
    model = build(lambda b, x: b.Clip(x, *bounds), x, **COMPAT)
    np.testing.assert_array_equal(model(x), np.clip(x, *(*bounds, None)[:2]), strict=True)
    assert model.ops.keys() & {"Clip", "Where"} == {op}


@near_misses({"low": -1.0}, {"high": None})
def test_a_clip_without_a_lower_bound_is_a_minimum(change):
    def graph(b, low=None, high=1.0):
        return b.Clip(b.example(9), low, high)

    assert fires_and_agrees(legalize.clip_from_above, graph, **change) == (not change)


def test_hard_activations_are_clips():
    model = agreeing_model(lambda b: b.HardSwish(b.HardSigmoid(b.example(9))), COMPAT)
    assert model.ops.keys() == {"Add", "Clip", "Mul"}


def test_a_sigmoid_stays_plain():
    def graph(b, x):
        return b.Log(b.Sigmoid(x))

    assert "Sigmoid" not in build(graph, normal(3)).ops
    assert "Sigmoid" in build(graph, normal(3), **COMPAT).ops


@pytest.mark.parametrize("optimize", [True, False])
def test_constants_are_initializers_and_values_have_shapes(optimize):
    def graph(b):
        weight = b.cast(b.parameter(40, 40, dtype=F16), F32)
        mask = b.Trilu(b.full([40, 40], -9, F32), 1)
        return b.Softmax(b.Add(b.MatMul(b.example(40, 40), weight), mask))

    graph = agreeing_model(graph, COMPAT | {"optimize": optimize}).compiled.model.graph
    stored = {tensor.name for tensor in graph.initializer}
    described = {value.name for value in (*graph.value_info, *graph.output)}
    assert not any(stored.issuperset(node.input) for node in graph.node)
    assert described == {node.output[0] for node in graph.node}


def test_a_huge_constant_is_not_stored():
    def graph(b, x):
        return b.Gather(b.Neg(b.full([4200, 4200], 1, F32)), x)

    model = build(graph, np.zeros(1, I64), optimize=False, **COMPAT)
    assert model.file_bytes < 2000


def test_strings_are_refused():
    with pytest.raises(SourceError, match="has strings"):
        build(lambda b, x: b.Gather(b.constant(["a", "b"]), x), np.zeros(1, I32), **COMPAT)
