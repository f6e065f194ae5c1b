"""--last-logits through `convert`, `run`, `verify` and sessions."""

import numpy as np
import onnx
import pytest

import ir2onnx
from tests.support.decoders import Decoder
from tests.support.front import bundle, invoke, saved

DECODER = Decoder(layers=1, capacity=256)


@pytest.fixture
def source():
    return saved("model.mil", DECODER.text())


@pytest.mark.parametrize(
    "options", [{"provider": "reference"}, {"split_states": True}, {"rename": {"logits": "y"}}]
)
def test_sessions_give_the_last_row_and_the_same_states(source, options):
    whole, last = (
        ir2onnx.load(source, "reference"),
        ir2onnx.load(source, last_logits=True, **options),
    )
    for feeds in DECODER.feeds(0, 4), DECODER.feeds(4, 1):
        (got,) = last(feeds).values()
        np.testing.assert_allclose(got, whole(feeds)["logits"][:, -1:], atol=2e-4, strict=True)


def test_verify_follows_the_model_and_takes_a_whole_recording(source):
    assert "[1, 1, 11]" in invoke("convert", source, "-o", "m.onnx", "--last-logits").out
    assert ir2onnx.verify(source, "m.onnx")
    feeds = DECODER.feeds(0, 4)
    recorded = ir2onnx.load(source, "reference")(feeds)
    assert ir2onnx.verify(source, "m.onnx", inputs=feeds, expected=recorded)


def test_verify_blames_a_damaged_output_layer(source):
    model = ir2onnx.convert(source, last_logits=True)
    head = next(node for node in reversed(model.graph.node) if node.op_type == "Gemm")
    head.attribute.append(onnx.helper.make_attribute("alpha", 2.0))
    onnx.save(model, "m.onnx")
    result = invoke("verify", source, "m.onnx")
    assert result.status == 1 and "logits = linear(" in result.out


def test_the_flag_says_when_it_finds_only_a_batch():
    assert "--last-logits changed nothing" in invoke("convert", bundle(), "--last-logits").err
    step = saved("step.mil", Decoder(tokens=1, layers=1).text())
    assert not invoke("convert", step, "--last-logits").err
