"""Decoders that run on GroupQueryAttention, compared with the interpreter."""

import numpy as np
import onnxruntime
import pytest

import ir2onnx
from tests.support.decoders import Decoder
from tests.support.front import saved


class QuantizedDecoder(Decoder):
    def _project(self, t, x):
        class Quantizing:
            weight, reshape = t.weight, t.reshape

            def op(self, name, shape, **arguments):
                if name == "linear":
                    w = arguments["weight"]
                    parts = {
                        "data": np.int8(w * 64),
                        "scale": np.full((len(w), 1), 1 / 64, w.dtype),
                    }
                    arguments["weight"] = t.op("constexpr_blockwise_shift_scale", w.shape, **parts)
                return t.op(name, shape, **arguments)

        return super()._project(Quantizing(), x)


@pytest.mark.parametrize("mask", [None, lambda queries, keys: -0.3 * abs(queries - keys)])
@pytest.mark.parametrize(
    "decoder", [QuantizedDecoder(), QuantizedDecoder(tokens=2, rotary=False, fused_qkv=True)]
)
def test_no_split_is_left(tmp_path, monkeypatch, decoder, mask):
    monkeypatch.chdir(tmp_path)
    source = saved("model.mil", decoder.text())
    model = ir2onnx.convert(source, "m.onnx", target="cpu", split_states=True)
    ops = [node.op_type for node in model.graph.node]
    assert (ops.count("MatMulNBits"), ops.count("GroupQueryAttention")) == (2, 2)
    assert "Split" not in ops
    ours, reference = ir2onnx.load("m.onnx", threads=1), ir2onnx.load(source, "reference")
    for start in 0, 2:
        feeds = decoder.feeds(start, 2, mask)
        for name, expected in reference(**feeds).items():
            np.testing.assert_allclose(ours(**feeds)[name], expected, atol=1e-4)


class PlainSession:
    """Feeds the caches back through `session.run`, so that the kernel does not run in place."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.names = [output.name for output in self.session.get_outputs()]
        caches = [x for x in self.session.get_inputs() if f"{x.name}_out" in self.names]
        self.state = {x.name: np.zeros(x.shape, np.float32) for x in caches}

    def __call__(self, feeds):
        outputs = dict(zip(self.names, self.session.run(None, feeds | self.state), strict=True))
        self.state = {name: outputs[f"{name}_out"] for name in self.state}
        return outputs


def all_visible(queries, keys):
    return 0


def only_itself(queries, keys):
    return np.where(queries == keys, 0, -np.inf)


IN_ORDER = [(0, None), (1, None), (2, None), (3, None)]


@pytest.mark.parametrize(
    ("tokens", "steps", "loses_rows"),
    [
        (1, [*IN_ORDER, (1, None), (2, None), (3, None), (4, None)], False),
        (1, [(3, None), (4, None)], False),
        (1, [*IN_ORDER, (1, None), (4, only_itself)], False),
        (1, [*IN_ORDER, (1, None), (4, None)], True),
        (None, [*IN_ORDER, (1, None), (4, None)], True),
        (1, [*IN_ORDER, (1, None), (4, only_itself), (5, None)], True),
        (1, [*IN_ORDER, (0, all_visible)], True),
        (1, [*IN_ORDER, (0, None), (1, all_visible)], True),
    ],
)
def test_a_lost_row_is_never_read(tmp_path, monkeypatch, tokens, steps, loses_rows):
    monkeypatch.chdir(tmp_path)
    decoder = Decoder(tokens=tokens, layers=1)
    source = saved("model.mil", decoder.text())
    ir2onnx.convert(source, "m.onnx", target="cpu", split_states=True)
    plain, in_place = PlainSession("m.onnx"), ir2onnx.load("m.onnx", threads=1)
    reference = ir2onnx.load(source, "reference")
    for number, (start, mask) in enumerate(steps, 1):
        feeds = decoder.feeds(start, 1, mask)
        expected = reference(feeds)["logits"]
        np.testing.assert_allclose(in_place(feeds)["logits"], expected, atol=2e-4)
        if loses_rows and number == len(steps):
            with pytest.raises(Exception, match="bound to one buffer"):
                plain(feeds)
        else:
            np.testing.assert_allclose(plain(feeds)["logits"], expected, atol=2e-4)


def test_rows_may_be_skipped_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decoder = Decoder(tokens=1)
    source = saved("model.mil", decoder.text())
    ir2onnx.convert(source, "m.onnx", target="cpu", split_states=True)
    ours, reference = ir2onnx.load("m.onnx", threads=1), ir2onnx.load(source, "reference")
    for start in 0, 5, 9:
        feeds = decoder.feeds(start, 1)
        np.testing.assert_allclose(ours(feeds)["logits"], reference(feeds)["logits"], atol=2e-4)
