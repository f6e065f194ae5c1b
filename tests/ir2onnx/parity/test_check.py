"""What passes a check and what does not."""

import numpy as np
import pytest

import ir2onnx
import mil2onnx.reference
from ir2onnx.testing import assert_parity
from tests.support.front import (
    COUNTER,
    EXAMPLES,
    FLEXIBLE,
    X,
    Y,
    bundle,
    invoke,
    onnx_file,
    saved,
)
from tests.support.graphs import normal
from tests.support.parity import mil, relay

pytestmark = pytest.mark.filterwarnings("ignore:.*holds a NaN")
COPY = relay("%x: Tensor[(?), float32]", "copy(%x)")
NAN, INF = np.nan, np.inf


def compared(got, want, **limits):
    arrays = {"inputs": {"x": np.float32(got)}, "expected": {"output_0": np.float32(want)}}
    report = ir2onnx.verify(saved("copy.relay", COPY), **arrays, **limits).to_dict()
    return report["ok"], report["runs"][0]["outputs"][0]


def test_measures():
    ok, found = compared([3, 4.5, NAN, INF, 0], [3, 4, NAN, INF, 0])
    assert not ok
    assert (found["max_abs_error"], found["max_rel_error"]) == (0.5, 0.125)
    assert found["snr_db"] == pytest.approx(20)
    assert [found[key] for key in ("compared", "nan", "inf", "expected_nan")] == [3, 1, 1, 1]


@pytest.mark.parametrize(
    ("got", "want", "limits", "ok"),
    [
        ([1, 2.00002], [1, 2], {}, True),
        ([1, 2.002], [1, 2], {}, False),
        ([1e-9, 2.002e-9], [1e-9, 2e-9], {}, False),
        ([1e9, 2.00002e9], [1e9, 2e9], {}, True),
        ([-1e9, 1.01], [-1e9, 1], {}, False),
        ([1, NAN], [1, 2], {"atol": 1e30}, False),
        ([1, 2], [1, NAN], {"min_snr": -100}, False),
        ([1, -INF], [1, INF], {}, False),
        ([1, 2], [1, 2, 3], {}, False),
        ([1, 2.002], [1, 2], {"rtol": 2e-3}, True),
        ([1, 2.002], [1, 2], {"atol": {"output_0": 3e-3, "*": 0}}, True),
        ([1, 2.00002], [1, 2], {"rtol": 0, "atol": 0}, False),
        ([3, 4.5], [3, 4], {"min_snr": 19}, True),
        ([3, 4.5], [3, 4], {"min_snr": 21}, False),
        ([3, 4.5], [3, 4], {"min_snr": 19, "atol": 0.1}, False),
    ],
)
def test_tolerances(got, want, limits, ok):
    assert compared(got, want, **limits)[0] == ok


@pytest.mark.parametrize("values", [[NAN, NAN], [INF, NAN], []])
def test_a_check_that_could_not_fail(values):
    report = ir2onnx.verify(saved("copy.relay", COPY), inputs={"x": np.float32(values)})
    assert not report
    assert len(report.to_dict()["problems"]) == 1


@pytest.mark.filterwarnings("ignore:.*was not recorded")
@pytest.mark.parametrize("expected", [{}, {"other": Y}, {"y": Y, "other": Y}])
def test_a_recording_of_other_outputs(expected):
    assert not ir2onnx.verify(bundle(), inputs={"x": X}, expected=expected)


def test_an_operator_that_the_interpreter_lacks(monkeypatch):
    monkeypatch.delitem(mil2onnx.reference.op._versions, "relu")
    result = invoke("verify", bundle(), "--json")
    assert result.status == 1
    assert [(found["op"], found["line"]) for found in result.document["unchecked"]] == [("relu", 6)]
    assert ir2onnx.verify(bundle(), inputs={"x": X}, expected={"y": Y})
    assert not ir2onnx.verify(bundle(), inputs={"x": X}, expected={"y": Y + 1})


def test_a_wrong_recording_is_blamed():
    np.savez("in.npz", x=X)
    np.savez("out.npz", y=Y + 1)
    words = ["verify", bundle(), "--inputs", "in.npz", "--expected", "out.npz"]
    result = invoke(*words, "--json")
    assert (result.status, result.document["divergence"]["blame"]) == (1, "expected")
    assert invoke(*words, "--atol", "y=1.5").status == 0


def test_a_recording_from_fp16_hardware():
    source = saved("half.relay", relay("%x: Tensor[(99), float16]", "exp(%x)", "log(%0)"))
    x = np.linspace(-1, 1, 99).astype(np.float16)
    assert ir2onnx.verify(source, inputs={"x": x}, expected={"output_0": np.log(np.exp(x))})
    assert not ir2onnx.verify(source, inputs={"x": x}, expected={"output_0": x * 1.05})


def test_samples_cover_sizes_and_steps():
    runs = ir2onnx.verify(saved("flexible.mil", FLEXIBLE)).to_dict()["runs"]
    assert [run["input_shapes"]["x"] for run in runs] == [[3], [8], [5]]
    steps = ir2onnx.verify(saved("counter.mil", COUNTER)).to_dict()["runs"]
    assert [run["label"] for run in steps] == [f"sample 1, step {n}" for n in (1, 2, 3)]


def test_a_model_that_forgets_its_state_fails_at_the_second_step():
    graph = """g (float16[2] total, float16[2] x) => (float16[2] y, float16[2] total_out)
        { y = Add(x, x) total_out = Identity(x) }"""
    runs = ir2onnx.verify(saved("counter.mil", COUNTER), onnx_file(graph)).to_dict()["runs"]
    assert [run["ok"] for run in runs] == [True, False, False]


def test_a_model_converted_with_other_flags():
    ir2onnx.convert(saved("flexible.mil", FLEXIBLE), "static.onnx", input_shape={"x": [4]})
    assert_parity("flexible.mil", "static.onnx")
    ir2onnx.convert(saved("counter.mil", COUNTER), "wide.onnx", io_precision="fp32")
    assert_parity("counter.mil", "wide.onnx")


JUMPS = {
    "argmax": ("argmax(%0, axis=[1])", "int32[200]", "i = ArgMax<axis=1, keepdims=0>(s)"),
    "floor": ("floor(%0)", "float[200, 2]", "i = Floor(s)"),
}


@pytest.mark.parametrize("name", JUMPS)
@pytest.mark.parametrize(("gap", "ok"), [(2.4e-7, True), (1e-3, False)])
def test_only_a_jump_within_rounding_is_excused(name, gap, ok):
    call, output, node = JUMPS[name]
    source = saved("jump.relay", relay("%x: Tensor[(200, 2), float32]", "abs(%x)", call))
    x = np.random.default_rng(0).uniform([5.1, 3.1], [5.9, 3.9], (200, 2)).astype(np.float32)
    x[7] = [2 - gap / 2, 2 - gap]
    graph = f"""g (float[200, 2] x) => ({output} output_0) <float[2] e = {{0, {1.5 * gap:.9f}}}>
        {{ s = Add(x, e) {node} output_0 = Cast<to={6 if name == "argmax" else 1}>(i) }}"""
    report = ir2onnx.verify(source, onnx_file(graph), inputs={"x": x})
    (found,) = report.to_dict()["runs"][0]["outputs"]
    assert (report.ok, found["within_rounding"], found["max_abs_error"]) == (ok, ok, 1)


def test_an_exact_tie_must_be_broken_the_same_way():
    source = saved("tie.relay", relay("%x: Tensor[(3), float32]", "abs(%x)", "argmax(%0)"))
    graph = """g (float[3] x) => (int32 output_0)
        { i = ArgMax<keepdims=0, select_last_index=1>(x) output_0 = Cast<to=6>(i) }"""
    assert not ir2onnx.verify(source, onnx_file(graph), inputs={"x": [0.7, 0.1, 0.7]})


@pytest.mark.parametrize(("factor", "ok"), [(1.0000001, True), (1.00002, False)])
def test_amplified_rounding_is_excused_but_no_more(factor, ok):
    text = mil(
        "tensor<fp32, [999]> x",
        "tensor<fp32, [999]> far = mul(x = x, y = fp32(3000))",
        "tensor<fp32, [999]> y = sin(x = far)",
    )
    graph = f"""g (float[999] x) => (float[999] y) <float k = {{{3000 * factor}}}>
        {{ far = Mul(x, k) y = Sin(far) }}"""
    report = ir2onnx.verify(saved("far.mil", text), onnx_file(graph))
    assert (report.ok, "within rounding" in str(report)) == (ok, ok)


@pytest.mark.parametrize(
    ("factor", "shift", "ok"), [(1, 0, True), (1.03, 0, False), (1, 0.02, False)]
)
def test_noise_does_not_excuse_a_scaled_or_shifted_recording(factor, shift, ok):
    source = saved(
        "far.relay", relay("%x: Tensor[(999), float32]", "multiply(%x, 4e4f)", "sin(%0)")
    )
    x = normal(999)
    recorded = np.sin((x * np.float32(4e4)) * (1 + 4e-7 * normal(999, seed=1, dtype=float)))
    arrays = {"inputs": {"x": x}, "expected": {"output_0": recorded * factor + shift}}
    report = ir2onnx.verify(source, **arrays)
    assert (report.ok, "within rounding" in str(report)) == (ok, ok)


@pytest.mark.parametrize(("factor", "ok"), [(1, True), (1.05, False)])
def test_the_bar_for_int8_does_not_hide_a_scaled_recording(factor, ok):
    parameters = "%x: Tensor[(4, 128), float32], %w: Tensor[(128, 128), float32]"
    x, w = normal(4, 128), normal(128, 128)
    np.savez("w.npz", w=w)
    source = saved("dense.relay", relay(parameters, "nn.dense(%x, %w)"))
    arrays = {"inputs": {"x": x}, "expected": {"output_0": x @ w.T * factor}}
    report = ir2onnx.verify(source, weights="w.npz", quantize="int8", **arrays).to_dict()
    assert (report["ok"], report["precision"]) == (ok, "int8")
    assert ok or report["divergence"]["blame"] == "expected"


@pytest.mark.parametrize(("in_model", "in_recording"), [(0, 0), (1, 0), (0, 1)])
def test_the_zeros_at_the_end_of_a_large_output_are_compared_too(in_model, in_recording):
    got, want = np.zeros((2, 1 << 20))
    got[:3] = want[:3] = 1, 2, 3
    got[-9], want[-9] = in_model, in_recording
    ok, found = compared(got, want)
    assert (ok, found["compared"]) == (in_model == in_recording, 1 << 20)
    assert ok or found["problem"] == f"1 of {1 << 20} values differ"


def test_a_scalar_is_taken_for_an_input_of_one_value():
    arrays = {"inputs": {"x": [1, 2], "gain": 3.0}, "expected": {"y": [3, 6]}}
    assert ir2onnx.verify(saved("flexible.mil", FLEXIBLE), **arrays)


def test_a_general_tolerance_leaves_integers_exact():
    source = saved("count.relay", relay("%x: Tensor[(2), int64]", "copy(%x)"))
    arrays = {"inputs": {"x": [1, 2**60]}, "expected": {"output_0": [1, 2**60 + 1]}}
    with pytest.warns(UserWarning, match="write --atol output_0=5"):
        assert not ir2onnx.verify(source, **arrays, atol=5)
    assert ir2onnx.verify(source, **arrays, atol={"output_0": 5})


@pytest.mark.parametrize("example", ["attention.mil", "attention.relay"])
@pytest.mark.parametrize("flags", [[], ["--target", "cuda"], ["--precision", "fp16"]])
def test_the_examples_pass(example, flags):
    assert invoke("verify", EXAMPLES / example, *flags).status == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rtol", "-1"], "not negative"),
        (["--atol", "inf"], "finite"),
        (["--min-snr", "high"], "NAME=NUMBER"),
        (["--atol", "z=1"], "`z`, which is not an output"),
        (["--expected", "out.npz"], "add --inputs"),
        (["absent.onnx"], "absent.onnx"),
        (["text.onnx"], "damaged ONNX"),
        (["plain.onnx"], "the model takes `other`"),
        (["--html", "m.mlmodelc/model.mil"], "would overwrite"),
        (["plain.onnx", "--junit", "plain.onnx"], "would overwrite"),
        (["--html", "r", "--junit", "r"], "same file"),
    ],
)
def test_bad_usage(words, message):
    saved("text.onnx", "program(1.3) {}")
    onnx_file("g (float[1] other) => (float[1] y) { y = Relu(other) }")
    result = invoke("verify", bundle(), *words)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    "options",
    [{"provider": "reference"}, {"rtol": "1"}, {"inputs": 3}, {"expected": {"y": None}}],
)
def test_bad_arguments(options):
    with pytest.raises(ir2onnx.Error):
        ir2onnx.verify(bundle(), **({"inputs": {"x": X}} | options))


def test_assert_parity_shows_the_report():
    with pytest.raises(AssertionError, match="FAILED: 4 of 4 values differ"):
        assert_parity(bundle(), inputs={"x": X}, expected={"y": Y + 1})


def test_a_sample_that_is_too_short_to_reflect_is_left_out():
    """Audio front ends declare one sample as their default length, which nothing can run."""
    text = """program(1.3) {
      func main<ios18>(tensor<fp32, [1, ?]> x) [FlexibleShapeInformation = tuple<
          tuple<string, dict<string, tensor<int32, [?]>>>,
          tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>
        >((("DefaultShapes", {{"x", [1, 1]}}), ("RangeDims", {{"x", [[1, 1], [1, 64]]}})))] {
        tensor<fp32, [1, ?]> y = pad(
          x = x, pad = tensor<int32, [2]>([2, 2]), mode = string("reflect"));
      } -> (y);
    }"""
    result = invoke("verify", saved("m.mil", text))
    assert result.status == 0
    assert "sample 1 was left out" in result.err and "too short to reflect" in result.err
