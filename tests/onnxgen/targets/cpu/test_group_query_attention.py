"""Decoders that run on GroupQueryAttention, compared with the interpreter."""

import numpy as np
import onnxruntime
import pytest

import ir2onnx
from tests.support.decoders import Decoder, _Text
from tests.support.front import saved
from tests.support.graphs import normal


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


def cached_attention(
    batch=1, queries=1, new=1, widths=(8, 8), starts=("at", "at"), also=None, element="fp32"
):
    """One attention over two caches of 6 rows, and feeds for it."""
    t = _Text(element)
    shapes = {"q": [batch, 2, queries, widths[0]], "mask": [1, 1, queries, 6]}
    inputs, read, outputs = [], [], ["y"]
    for name, width, start in zip("kv", widths, starts, strict=True):
        cache, sizes = f"{name}_cache", [batch, 2, 6, width]
        shapes[name] = [batch, 2, new, width]
        inputs.append(f"state<{t.type(sizes)}> {cache}")
        old = t.op("read_state", sizes, input=cache)
        bounds = t.bounds(sizes, {2: (start, t.op("add", [1], "int32", x=start, y=new))})
        read.append(last := t.op("slice_update", sizes, x=old, update=name, **bounds))
        if also == "read":
            outputs.append(t.op("relu", sizes, x=old))
        elif also == "write":
            last = t.op("slice_update", sizes, x=last, update=t.weight(*shapes[name]), **bounds)
        t.lines.append(f"write_state(data = {last}, input = {cache});")
    operands = {"query": "q", "key": read[0], "value": read[1], "attn_mask": "mask"}
    t.op("scaled_dot_product_attention", [batch, 2, queries, widths[1]], result="y", **operands)
    feeds = {name: t.floats(normal(*shape, seed=ord(name[0]))) for name, shape in shapes.items()}
    inputs += [f"{t.type(shape)} {name}" for name, shape in shapes.items()]
    for position, name in enumerate(dict.fromkeys(starts), 2):
        inputs.append(f"tensor<int32, [1]> {name}")
        feeds[name] = np.int32([position])
    body = "\n".join(t.lines)
    function = f"func main<ios18>({', '.join(inputs)}) {{\n{body}\n}} -> ({', '.join(outputs)});"
    return f"program(1.3)\n{{\n{function}\n}}\n", feeds


NEAR_MISSES = {
    "none": ({}, None),
    "the old cache is read": ({"also": "read"}, None),
    "the cache is written again": ({"also": "write"}, None),
    "wider values": ({"widths": (8, 16)}, None),
    "an odd head size": ({"widths": (12, 12)}, None),
    "a batch of prompts": ({"batch": 2, "queries": 2, "new": 2}, None),
    "values at other positions": ({"starts": ("at", "other")}, None),
    "more queries than new keys": ({"queries": 2}, None),
    "an fp16 source": ({"element": "fp16"}, "source"),
    "narrowed to fp16": ({}, "fp16"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_the_kernel_cannot_compute_is_left(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    form, precision = NEAR_MISSES[name]
    text, feeds = cached_attention(**form)
    source = saved("model.mil", text)
    model = ir2onnx.convert(source, "m.onnx", target="cpu", split_states=True, precision=precision)
    assert any(node.op_type == "GroupQueryAttention" for node in model.graph.node) == (
        name == "none"
    )
    ours, reference = ir2onnx.load("m.onnx", threads=1), ir2onnx.load(source, "reference")
    for _ in range(2):
        got, expected = (session(feeds) | session.state for session in (ours, reference))
        for key in expected:
            np.testing.assert_allclose(got[key], expected[key], atol=2e-2 if precision else 1e-5)
