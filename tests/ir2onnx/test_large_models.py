"""Large compressed models: the default target, the peak of loading, and loading below it."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from ir2onnx import advice, conversion, metadata
from ir2onnx.sessions import expansion, providers
from onnxgen.output import writer
from tests.support import mil_files
from tests.support.compressed import Palettized, Quantized
from tests.support.front import invoke
from tests.support.graphs import normal

SIDE = 256
FP32_BYTES = 4 * SIDE * SIDE
X = normal(2, SIDE)
BLOCKS, PALETTE = Quantized((SIDE, SIDE), (SIDE, 8), dtype=np.float16), Palettized((SIDE, SIDE))


def layer(folder, call, codes, kind, parameter):
    nibbles = codes.view(np.uint8).reshape(-1, 2) & 15
    weights = mil_files.weight_file((kind, nibbles[:, 0] | nibbles[:, 1] << 4), ("fp16", parameter))
    first = mil_files.blob(f"tensor<{kind}, [{SIDE}, {SIDE}]>", 64)
    second = mil_files.blob(f"tensor<fp16, {list(parameter.shape)}>", 128 + codes.size // 2)
    statements = f"""tensor<fp16, [{SIDE}, {SIDE}]> w = {call.format(first, second)};
        tensor<fp32, [2, {SIDE}]> y = linear(x = x, weight = w);"""
    text = mil_files.text(f"tensor<fp32, [2, {SIDE}]> x", statements)
    return mil_files.compiled(folder, text, weights)


@pytest.fixture
def quantized(tmp_path):
    call = "constexpr_blockwise_shift_scale(data = {}, scale = {})"
    return layer(tmp_path, call, BLOCKS.codes, "int4", BLOCKS.scale)


@pytest.fixture
def palettized(tmp_path):
    call = "constexpr_lut_to_dense(indices = {}, lut = {})"
    return layer(tmp_path, call, PALETTE.indices, "uint4", PALETTE.table.reshape(1, 1, 16, 1))


@pytest.mark.parametrize(
    ("limit", "flags", "target"),
    [
        (FP32_BYTES - 1, [], "cpu"),
        (FP32_BYTES, [], "portable"),
        (0, ["--target", "portable"], "portable"),
        (0, ["--expand-weights"], "portable"),
    ],
)
def test_large_quantized_weights_choose_cpu(quantized, monkeypatch, limit, flags, target):
    monkeypatch.setattr(conversion, "MOST_EXPANDED_BYTES", limit)
    result = invoke("convert", quantized, "-o", "m.onnx", *flags)
    assert ("converting for --target cpu" in result.err) == (target == "cpu")
    model = onnx.load("m.onnx")
    recorded = json.loads(model.metadata_props[0].value)
    assert recorded["target"] == recorded["options"]["target"] == target
    assert any(node.domain for node in model.graph.node) == (target == "cpu")
    assert ir2onnx.verify(quantized, "m.onnx")


def test_palettes_do_not_choose_cpu(palettized, monkeypatch):
    monkeypatch.setattr(conversion, "MOST_EXPANDED_BYTES", 0)
    assert invoke("convert", palettized, "--json").document["target"] == "portable"


def test_convert_states_the_peak_and_warns_if_it_is_large(palettized, monkeypatch):
    weights = invoke("convert", palettized, "--json").document["weights"]
    assert weights["weight_bytes"] == FP32_BYTES < weights["peak_bytes"] / 2
    result = invoke("convert", palettized)
    assert "at the peak of loading" in result.out and not result.err
    monkeypatch.setattr(advice, "_LARGE_PEAK_BYTES", FP32_BYTES)
    assert "--expand-weights avoids the peak" in invoke("convert", palettized).err
    assert not invoke("convert", palettized, "--expand-weights").err


@pytest.fixture
def large(palettized, monkeypatch):
    """A converted model that counts as large, with its weights in a data file."""
    monkeypatch.setattr(metadata, "LARGE_SURPLUS_BYTES", FP32_BYTES)
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)
    ir2onnx.convert(palettized, "m.onnx", target="cpu")
    return Path("m.onnx")


@pytest.mark.skipif(providers.os.name != "posix", reason="Windows loads the model as it is")
class TestLoading:
    def test_the_runtime_gets_plain_tensors(self, large, scratch, monkeypatch):
        loaded, start = [], providers._start

        def spy(path, *rest):
            loaded.extend(node.op_type for node in onnx.load(path).graph.node)
            return start(path, *rest)

        monkeypatch.setattr(providers, "_start", spy)
        session = ir2onnx.load(large)
        assert loaded == ["Gemm"] and not list(scratch.iterdir())
        np.testing.assert_allclose(session(X)["y"], X @ PALETTE.dense.T, atol=1e-4)

    def test_a_full_disk_only_costs_memory(self, large, monkeypatch):
        def fail(*arguments):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(expansion, "_stored", fail)
        with pytest.warns(ir2onnx.ModelWarning, match="No space left"):
            session = ir2onnx.load(large)
        np.testing.assert_allclose(session(X)["y"], X @ PALETTE.dense.T, atol=1e-4)

    def test_a_missing_data_file_is_named(self, large):
        Path("m.onnx.data").unlink()
        with pytest.raises(ir2onnx.Error, match="needs its data file"):
            ir2onnx.load(large)
