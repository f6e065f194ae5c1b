"""`verify` and `convert` on a model whose weights stay packed."""

import numpy as np
import onnx
import pytest

import ir2onnx
from ir2onnx.sources.frontends import open_source
from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from mil2onnx.reference import compression, driver
from tests.support import mil_files
from tests.support.compressed import Quantized
from tests.support.front import invoke

W = Quantized((128, 128), (128, 4), dtype=np.float16)
LAYER = f"""tensor<fp16, [128, 128]> w = constexpr_blockwise_shift_scale(
    data = {mil_files.blob("tensor<int4, [128, 128]>", 64)},
    scale = {mil_files.blob("tensor<fp16, [128, 4]>", 8320)});
tensor<fp32, [2, 128]> y = linear(x = x, weight = w);"""


@pytest.fixture
def source(tmp_path):
    nibbles = W.codes.view(np.uint8).reshape(-1, 2) & 15
    weights = mil_files.weight_file(("int4", nibbles[:, 0] | nibbles[:, 1] << 4), ("fp16", W.scale))
    return mil_files.compiled(tmp_path, mil_files.text("tensor<fp32, [2, 128]> x", LAYER), weights)


@pytest.mark.parametrize(("quantize", "precision"), [(None, "fp32"), ("int8", "int8")])
def test_it_passes_at_its_own_precision(source, quantize, precision):
    ir2onnx.convert(source, "m.onnx", target="cpu", quantize=quantize)
    result = invoke("verify", source, "m.onnx")
    assert result.status == 0
    assert f" in {precision} on cpu" in result.out


def test_a_layer_whose_few_scales_are_stored_in_fp32_passes(tmp_path):
    small = Quantized((32, 128), (32, 4), dtype=np.float16)
    codes = small.codes.view(np.uint8).reshape(-1, 2) & 15
    weights = mil_files.weight_file(("int4", codes[:, 0] | codes[:, 1] << 4), ("fp16", small.scale))
    layer = LAYER.replace("[128,", "[32,").replace("[2, 128]", "[2, 32]").replace("8320", "2176")
    text = mil_files.text("tensor<fp32, [2, 128]> x", layer)
    assert ir2onnx.verify(mil_files.compiled(tmp_path, text, weights))


@pytest.mark.parametrize(("budget", "count"), [(driver.KEPT_WEIGHT_BYTES, 1), (1000, 2)])
def test_the_interpreter_decompresses_a_weight_once(source, monkeypatch, budget, count):
    calls, in_blocks = [], compression._in_blocks
    monkeypatch.setattr(compression, "_in_blocks", lambda *a: calls.append(a) or in_blocks(*a))
    monkeypatch.setattr(driver, "KEPT_WEIGHT_BYTES", budget)
    x = np.eye(2, 128, dtype=np.float32)
    with open_source(source, ReadOptions(), Diagnostics()) as opened:
        for _ in range(2):
            outputs = opened.interpret({"x": x}, Diagnostics())
            np.testing.assert_array_equal(outputs["y"], W.dense.T[:2])
    assert len(calls) == 2 * count  # Once for the codes, and once for the scales.


def test_a_damaged_block_fails(source):
    model = ir2onnx.convert(source, target="cpu")
    codes = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    codes.raw_data = bytes(16) + codes.raw_data[16:]
    onnx.save(model, "m.onnx")
    assert not ir2onnx.verify(source, "m.onnx")


def test_a_tighter_bar_blames_the_kernel(source):
    result = invoke("verify", source, "--min-snr", "80")
    assert result.status == 1
    assert "--expand-weights" in result.out + result.err


def test_convert_and_inspect_say_what_stays_packed(source):
    assert "weights 1 packed at run time" in invoke("convert", source, "--target", "cpu").out
    counts = invoke("convert", source, "--json").document["weights"]
    assert counts.items() >= {"packed": 0, "expanded": 1, "expanded_bytes": 4 * 128 * 128}.items()
    assert "can stay packed with --target cpu or cuda" in invoke("inspect", source).out


def test_expanded_weights_are_verified_and_saved_alone(source):
    model = ir2onnx.convert(source, "m.onnx", target="cpu", expand_weights=True)
    assert [node.op_type for node in model.graph.node] == ["Gemm"]
    result = invoke("verify", source, "m.onnx", "--min-snr", "100")
    assert (result.status, result.err) == (0, "")
    invoke("inspect", source, "--expand-weights", "--save-weights", "w.npz")
    assert list(np.load("w.npz")) == ["w"]
    np.testing.assert_array_equal(np.load("w.npz")["w"], W.dense)
