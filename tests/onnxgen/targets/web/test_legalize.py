import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32, I32
from onnxgen.targets.web import legalize
from tests.support.compressed import Quantized, linear
from tests.support.graphs import build, normal
from tests.support.near_misses import agreeing_model, fires, fires_and_agrees, near_misses

WEB = {"target": "web"}


def positive(b):
    return b.Greater(b.example(4, 9), 0)


GRAPHS = {
    "LogSoftmax": lambda b: b.LogSoftmax(b.Mul(b.example(3, 4), 9), axis=0),
    "Or": lambda b: b.Or(positive(b), positive(b)),
    "Xor": lambda b: b.Xor(positive(b), positive(b)),
    "Sign": lambda b: b.Sign(b.example(9, dtype=I32)),
    "Selu": lambda b: b.Selu(b.example(9)),
    "Softsign": lambda b: b.Softsign(b.example(9)),
    "SpaceToDepth": lambda b: b.SpaceToDepth(b.example(1, 2, 4, 4), blocksize=2),
    "RNN": lambda b: b.RNN(
        b.example(3, 1, 2), b.parameter(1, 4, 2), b.parameter(1, 4, 4), hidden_size=4
    ),
}


@pytest.mark.parametrize("op", GRAPHS)
def test_what_webgpu_lacks_is_decomposed(op):
    model = agreeing_model(GRAPHS[op], WEB)
    assert op not in model.ops
    assert not model.warnings


@pytest.mark.parametrize(("op", "function"), [("Round", np.rint), ("Sign", np.sign)])
def test_halves_and_special_values(op, function):
    halves = np.arange(-6, 7, dtype=F32) / 2
    around = [np.nextafter(halves, np.float32(end)) for end in (-9, 9)]
    x = np.concatenate([halves, *around, np.float32([2**23 + 1, np.inf, -np.inf, np.nan])])
    model = build(lambda b, x: b.op(op, x), x, **WEB)
    np.testing.assert_array_equal(model(x), function(x))
    assert not model.warnings


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("attrs", [{}, {"axis": -1, "keepdims": 0, "select_last_index": 1}])
def test_an_index_is_found_without_int64(op, attrs):
    model = agreeing_model(lambda b: b.cast(b.op(op, b.Sign(b.example(5, 7)), **attrs), I32), WEB)
    assert not model.warnings


@near_misses({"channels": 3}, {"channels": 5}, {"channels": 12}, {"group": 2})
def test_channels_that_webgpu_reads_wrongly_are_padded(change):
    def graph(b, channels=6, group=1):
        x = b.example(1, channels * group, 4, 4)
        return b.Conv(x, b.parameter(8, channels, 3, 3), b.parameter(8), group=group)

    assert fires_and_agrees(legalize.pad_input_channels, graph, **change) == (not change)


@near_misses({"middle": I32}, {"is_input": False}, {"op": "RandomNormalLike"})
def test_a_rounding_to_fp16_is_skipped(change):
    def graph(b, middle=F16, is_input=True, op=None):
        x = b.parameter(99, is_input=is_input)
        rounded = b.append(op, [x], [(F16, x.dims)], {"dtype": F16})[0] if op else b.cast(x, middle)
        return b.cast(rounded, F32)

    assert fires(legalize.skip_rounding_to_fp16, graph, **change) == (not change)


def test_what_is_left_to_the_cpu_is_named():
    model = build(lambda b, x: b.Det(b.Det(x)), normal(2, 2, 3, 3), **WEB)
    assert model.warnings == [
        "the WebGPU provider will leave Det to the CPU: there is no Det kernel"
        " (1 more Det nodes fall back too)"
    ]


def test_arithmetic_on_sizes_is_not_named():
    def graph(b, x):
        return b.Add(x, b.cast(b.Mod(b.arange(x.dims[0]), 2), F32))

    model = build(graph, normal(5), flexible=[5], **WEB)
    assert model(np.zeros(3, F32)).tolist() == [0, 1, 0]
    assert not model.warnings


@pytest.mark.parametrize(
    ("rule", "graph"),
    [
        (legalize.sign_by_comparing, lambda b: b.Sign(b.parameter(99))),
        (legalize.by_and_and_not, lambda b: b.Or(b.Greater(b.parameter(99), 0), True)),
        (legalize.search_in_int32, lambda b: b.ArgMax(b.parameter(99, 99))),
    ],
)
def test_constants_are_left_to_be_folded(rule, graph):
    assert not fires(rule, graph)


def test_quantized_weights_stay_packed():
    weight, x = Quantized((64, 64), (64, 2)), normal(2, 64)
    model = build(lambda b, x: linear(b, x, weight(b)), x, **WEB)
    np.testing.assert_allclose(model(x), x @ weight.dense.T, atol=1e-4)
    assert "MatMulNBits" in model.ops
    assert not model.warnings
