import numpy as np
import pytest

from ir2onnx.inputs.samples import Sampler, first_that_runs
from ir2onnx.options import SessionOptions
from ir2onnx.sessions.runner import onnx_runner
from irsource.errors import Diagnostics
from irsource.frontend import Port
from tests.support.front import onnx_file


def port(name, shape, dtype="f", **facts):
    return Port(name, np.dtype(dtype), shape, **facts)


def sampled(graph):
    runner = onnx_runner(onnx_file(graph), SessionOptions(), Diagnostics())
    inputs = first_that_runs(runner, Diagnostics())
    return inputs, runner.run(inputs, Diagnostics())["y"]


@pytest.mark.parametrize("dtype", ["int32", "float"])
def test_indices_cover_their_table_and_no_more(dtype):
    inputs, _ = sampled(f"""g (float16[2, 7] stored, {dtype}[1, 200] a) => (float[2, 200, 1] y) {{
        table = Cast<to = 1>(stored)  b = Cast<to = 7>(a)  c = Transpose(b)
        y = Gather<axis = 1>(table, c) }}""")
    assert set(inputs["a"].ravel()) == set(range(7))


def test_divisors_and_roots_are_positive():
    _, y = sampled("""g (float[50] a, int32[50] b) => (float[50] y) {
        c = Div(b, b)  d = Cast<to = 1>(c)  e = Sqrt(a)  y = Mul(d, e) }""")
    assert (y > 0).all()


def test_sizes_and_offsets_are_valid():
    _, y = sampled("""g (float[3] x, int64[1] a, int64[1] b) => (float[n] y) {
        y = Slice(x, a, b) }""")
    assert y.shape == (1,)


def test_a_length_fits_the_positions_that_it_masks():
    inputs, y = sampled("""g (float[1, 5, 90] x, int32[5] steps, int32[1] x_len) => (bool[5] y) {
        y = Less(steps, x_len) }""")
    assert (inputs["x_len"].tolist(), y.all()) == ([5], True)


def test_a_causal_mask_is_additive_and_differs_from_causal_in_two_places():
    sampler = Sampler([port("causal_mask", (1, 1, 3, 4), "f2")])
    mask = sampler.inputs(sampler.shapes()[0])["causal_mask"]
    assert (mask[0, 0] / -1e4).tolist() == [[0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]


def test_names_and_kinds_decide_the_rest():
    sampler = Sampler(
        [
            port("text", (1, 900)),
            port("audio_signal", (1, None), default_shape=(1, 400)),
            port("audio_length", (1,), "i4"),
            port("attention_mask", (1, 4), "i4"),
            port("position_ids", (1, 4), "i4"),
            port("bn_moving_var", (64,)),
            port("photo", (3, 9, 9), kind="image"),
            port("cache", (2,), kind="state"),
        ]
    )
    inputs = sampler.inputs(sampler.shapes()[0])
    assert inputs["audio_length"].tolist() == [400]
    assert inputs["attention_mask"].tolist() == [[1, 1, 1, 0]]
    assert inputs["position_ids"].tolist() == [[0, 1, 2, 3]]
    assert inputs["bn_moving_var"].min() > 0
    assert 0 <= inputs["photo"].min() < 200 < inputs["photo"].max() <= 255
    assert "cache" not in inputs


def test_a_seed_decides_the_values():
    sampler = Sampler([port("a", (4,)), port("b", (4,))])
    first, again, other = (sampler.inputs(*sampler.shapes(), seed) for seed in (0, 0, 1))
    assert first["a"].tolist() == again["a"].tolist()
    assert first["a"].tolist() not in (other["a"].tolist(), first["b"].tolist())


@pytest.mark.parametrize(
    ("facts", "sizes"),
    [
        ({}, [32, 64, 96]),
        ({"default_shape": (1, 3), "ranges": ((1, 1), (2, 8))}, [3, 8, 5]),
        ({"default_shape": (1, 8), "ranges": ((1, 1), (2, 8))}, [8, 5, 3]),
        ({"ranges": ((1, 1), (500, None))}, [1000, 750, 625]),
        ({"default_shape": (1, 4), "enumerated": ((1, 2), (1, 4), (1, 6))}, [4, 2, 6]),
    ],
)
def test_flexible_shapes_stay_in_range_and_alike(facts, sizes):
    sampler = Sampler([port(name, (1, None), **facts) for name in "ab"])
    assert sampler.shapes() == [{"a": (1, size), "b": (1, size)} for size in sizes]


def test_enumerated_shapes_go_together():
    a = port("a", (None,), default_shape=(2,), enumerated=((2,), (2,), (4,)))
    b = port("b", (None,), default_shape=(7,), enumerated=((5,), (7,), (9,)))
    assert [(s["a"], s["b"]) for s in Sampler([a, b]).shapes()] == [
        ((2,), (7,)),
        ((2,), (5,)),
        ((4,), (9,)),
    ]


def test_a_size_that_cannot_run_is_passed_over():
    inputs, _ = sampled("g (float[n] x, float[64] z) => (float[64] y) { y = Add(x, z) }")
    assert inputs["x"].shape == (64,)


def test_defaults_are_used_and_thresholds_are_fractions():
    sampler = Sampler([port("top", (1,), default_value=0.45), port("iouThreshold", (1,))])
    for seed in range(5):
        inputs = sampler.inputs(sampler.shapes()[0], seed)
        assert inputs["top"] == np.float32(0.45)
        assert 0 < inputs["iouThreshold"] < 1
