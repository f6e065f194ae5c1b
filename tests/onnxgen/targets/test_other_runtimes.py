"""The forms that OpenCV and OpenVINO get wrong are gone, and the results are still NumPy's."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnxgen.ir.dtypes import I8, I32, U8
from onnxgen.recipes.control_flow import loop
from onnxgen.targets import other_runtimes
from tests.support.graphs import build
from tests.support.near_misses import fires, fires_and_agrees, near_misses

BYTES = np.arange(-128, 128).astype(np.int8)
OPTIONS = [{}, {"optimize": False}, {"opset": 17}]


class Cast(OpRun):
    """As in OpenCV, a cast to a byte saturates."""

    def _run(self, x, to, **_):
        dtype = helper.tensor_dtype_to_np_dtype(to)
        if dtype in (I8, U8):
            x = np.clip(x.astype(np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return (x.astype(dtype),)


def assert_right_either_way(model, x, want):
    saturating = ReferenceEvaluator(model.compiled.model, new_ops=[Cast])
    for got in model(x), saturating.run(None, {"x0": x})[0]:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("options", OPTIONS)
def test_sign_flips(options):
    codes = np.arange(256).astype(np.uint8)
    up = build(lambda b, x: b.BitwiseXor(b.cast(x, U8), 128), BYTES, **options)
    down = build(lambda b, x: b.cast(b.BitwiseXor(x, 128), I8), codes, **options)
    assert_right_either_way(up, BYTES, codes)
    assert_right_either_way(down, codes, BYTES)
    assert up.ops == down.ops == {"Cast": 2, "Add": 1}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("byte", [I8, U8])
@pytest.mark.parametrize("source", "bBhHiIqQ")
def test_casts_to_bytes_wrap_around(source, byte, options):
    limits = np.iinfo(source)
    ends = np.array([limits.min, limits.max], source)
    x = np.concatenate([np.arange(-300, 300).astype(source), ends])
    model = build(lambda b, x: b.cast(x, byte), x, **options)
    assert_right_either_way(model, x, x.astype(byte))


@pytest.mark.parametrize("clips", [True, False])
def test_a_sign_flip_after_narrowing(clips):
    def graph(b, x):
        return b.BitwiseXor(b.cast(b.cast(b.Clip(x, -128, 127) if clips else x, I8), U8), 128)

    x = np.arange(-300, 300, dtype=np.int32)
    model = build(graph, x)
    assert_right_either_way(model, x, ((x.clip(-128, 127) if clips else x) + 128).astype(U8))
    assert not clips or model.ops == {"Clip": 1, "Add": 1, "Cast": 1}


@pytest.mark.parametrize("fill", [-128, -1, 5])
def test_a_negative_fill_is_not_an_int8(fill):
    model = build(lambda b, x: b.Pad(x, [1, 2], b.constant(fill, I8)), BYTES)
    assert_right_either_way(model, BYTES, np.pad(BYTES, (1, 2), constant_values=fill))
    (pad,) = (node for node in model.compiled.model.graph.node if node.op_type == "Pad")
    (stored,) = (t for t in model.compiled.model.graph.initializer if t.name == pad.input[2])
    assert numpy_helper.to_array(stored).dtype == (I32 if fill < 0 else I8)


def test_a_fill_that_is_an_input():
    model = build(lambda b, x, fill: b.Pad(x, [1, 2], fill), BYTES, np.int8(-3))
    want = np.pad(BYTES, (1, 2), constant_values=-3)
    np.testing.assert_array_equal(model(BYTES, np.int8(-3)), want, strict=True)
    graph = model.compiled.model.graph
    assert "x1" not in next(node for node in graph.node if node.op_type == "Pad").input


def test_other_targets_keep_the_plain_cast():
    assert build(lambda b, x: b.cast(x, U8), BYTES, target="cpu").ops == {"Cast": 1}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("count", [0, 3])
def test_a_list_does_not_start_as_an_empty_initializer(count, options):
    def graph(b, row, n):
        return loop(
            b,
            [b.constant(0), b.constant(np.zeros((0, 2), np.float32))],
            lambda values: b.Less(values[0], n),
            lambda values: [b.Add(values[0], 1), b.concat([values[1], row], 0)],
        )[1]

    row = np.float32([[1, 2]])
    model = build(graph, row, count, **options)
    np.testing.assert_array_equal(model(row, count), row.repeat(count, 0), strict=True)
    assert all(0 not in tensor.dims for tensor in model.compiled.model.graph.initializer)


@pytest.mark.parametrize(("op", "reduce"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
def test_int64_extremes_that_fit_32_bits_need_no_wider_constant(op, reduce):
    x = np.int64([[5, -7, 3], [-1, -2, -900], [2**31 - 1, 100000, -(2**31)]])
    model = build(lambda b, x: b.reduce(op, x, [1], False), x)
    assert model(x).tolist() == reduce(x, 1).tolist()
    narrowed = model.compiled.model
    for tensor in narrowed.graph.initializer:
        array = numpy_helper.to_array(tensor).clip(-(2**31), 2**31 - 1)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))
    assert ReferenceEvaluator(narrowed).run(None, {"x0": x})[0].tolist() == reduce(x, 1).tolist()


@near_misses(
    {"rows": (9,)},
    {"rows": (2, 4)},
    {"hidden": 257},
    {"layers": 1},
    {"start": lambda b, x: b.Softmax(x)},
    {"shortcut": lambda b, x: b.example(8, 16)},
    {"shortcut": lambda b, x: b.parameter(16)},
)
def test_a_residual_around_small_layers_is_joined_at_rank_3(change):
    def graph(
        b, rows=(8,), hidden=48, layers=2, start=lambda b, x: b.Relu(x), shortcut=lambda b, x: x
    ):
        x = start(b, b.example(*rows, 16))
        y = b.Tanh(b.MatMul(x, b.parameter(16, hidden if layers > 1 else 16)))
        y = b.MatMul(y, b.parameter(hidden, 16)) if layers > 1 else y
        return b.Sub(shortcut(b, x), y)

    assert fires_and_agrees(other_runtimes.join_residual_at_rank_3, graph, **change) == (not change)


@pytest.mark.parametrize(
    ("rule", "graph"),
    [
        (
            other_runtimes.flip_sign_by_adding,
            lambda b: b.BitwiseXor(b.cast(b.constant(BYTES), U8), 128),
        ),
        (other_runtimes.wrap_before_narrowing, lambda b: b.cast(b.example(3), I8)),
        (
            other_runtimes.wrap_before_narrowing,
            lambda b: b.cast(b.constant(np.arange(300), I32), I8),
        ),
        (
            other_runtimes.pad_signed_bytes_as_int32,
            lambda b: b.Pad(b.example(3, dtype=I8), [1, 1], mode="edge"),
        ),
    ],
)
def test_near_misses(rule, graph):
    assert not fires(rule, graph)
