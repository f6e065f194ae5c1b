"""Several functions over one data file and one state."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ir2onnx
from tests.support.decoders import Decoder
from tests.support.front import EXAMPLES, ROOT, invoke, saved

PREFILL, INFER = Decoder(tokens=3, layers=1), Decoder(tokens=1, layers=1)


def source(infer=INFER):
    functions = PREFILL.function("prefill") + infer.function("infer")
    return saved("chat.mil", f"program(1.3)\n{{\n{functions}}}\n")


def assert_takes_turns(prefill):
    """Against one flexible function, in the interpreter."""
    whole = replace(INFER, tokens=None)
    reference = ir2onnx.load(saved("whole.mil", whole.text()), "reference")
    sessions = {PREFILL: prefill, INFER: prefill.function("infer")}
    for decoder, start in (PREFILL, 0), (INFER, 3), (INFER, 4), (PREFILL, 5), (INFER, 8):
        got = sessions[decoder](decoder.feeds(start, decoder.tokens))["logits"]
        want = reference(whole.feeds(start, decoder.tokens))["logits"]
        np.testing.assert_allclose(got, want, atol=1e-4)
        for session in sessions.values():
            np.testing.assert_allclose(session.state["keys"], reference.state["keys"], atol=1e-4)
    sessions[INFER].reset()
    assert not prefill.state["keys"].any()


@pytest.mark.parametrize("flags", [[], ["--split-states", "--target", "cpu"]])
def test_files_share_weights_and_a_session_shares_states(flags):
    report = invoke("convert", source(), "--function", "prefill, infer", "--json", *flags).document
    assert report["files"] == ["chat.onnx", "chat.infer.onnx", "chat.onnx.data"]
    # Five matrices and two tables in fp32, stored once.
    once = 4 * (2 * 32 * 32 + 2 * 16 * 32 + 2 * 11 * 32)
    assert once <= Path("chat.onnx.data").stat().st_size < 1.2 * once
    assert_takes_turns(ir2onnx.load("chat.onnx"))
    assert ir2onnx.load("chat.infer.onnx").function("prefill").inputs["ids"].shape == (1, 3)
    assert ir2onnx.verify("chat.mil", "chat.infer.onnx").ok


@pytest.mark.parametrize("provider", ["cpu", "reference"])
def test_a_source_loads_with_several_functions(provider, scratch):
    with ir2onnx.load(source(), provider, function=["prefill", "infer"]) as prefill:
        assert_takes_turns(prefill)
        infer = prefill.function("infer")
    assert not list(scratch.iterdir())
    with pytest.raises(ir2onnx.Error, match="closed"):
        infer(INFER.feeds(0, 1))


def test_functions_may_store_a_state_differently():
    """With a batch, only `infer` takes the kernel that wants the cache transposed."""
    first, second = (replace(decoder, batch=2, order="gwp") for decoder in (PREFILL, INFER))
    path = saved("chat.mil", f"program(1.3)\n{{\n{first.function('a')}{second.function('b')}}}\n")
    ours = ir2onnx.load(path, function="a,b", split_states=True)
    reference = ir2onnx.load(path, "reference", function="a,b")
    for name, feeds in (
        ("a", first.feeds(0, 3)),
        ("b", second.feeds(3, 1)),
        ("a", first.feeds(4, 3)),
    ):
        got, want = (session.function(name)(feeds)["logits"] for session in (ours, reference))
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_function_of_a_later_conversion_is_refused():
    ir2onnx.convert(source(), "chat.onnx", function="prefill,infer")
    earlier = ir2onnx.load("chat.onnx")
    ir2onnx.convert(source(replace(INFER, tokens=2)), "chat.onnx", function="prefill,infer")
    with pytest.raises(ir2onnx.Error, match="not converted together"):
        earlier.function("infer")


def test_converting_one_function_again_leaves_the_other_whole():
    ir2onnx.convert(source(), "chat.onnx", function="prefill,infer")
    with pytest.warns(ir2onnx.ModelWarning, match="in use by another model"):
        ir2onnx.convert(source(), "chat.onnx", function="infer,prefill", precision="fp16")
    got = ir2onnx.load("chat.infer.onnx")(INFER.feeds(0, 1))["logits"]
    want = ir2onnx.load("chat.mil", "reference", function="infer")(INFER.feeds(0, 1))["logits"]
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_mistakes_are_named():
    path = source()
    with pytest.raises(ir2onnx.Error, match="--function prefill,infer"):
        ir2onnx.load(path, function="prefill").function("infer")
    with pytest.raises(ir2onnx.Error, match="give an `output`"):
        ir2onnx.convert(path, function=["prefill", "infer"])
    assert "take one at a time" in invoke("run", path, "--function", "prefill,infer").err
    ir2onnx.convert(path, "chat.onnx", function=["prefill", "infer"])
    with pytest.raises(ir2onnx.Error, match="did you mean `infer`"):
        ir2onnx.load("chat.onnx").function("inferr")
    ir2onnx.convert(path, "chat.infer.onnx", function="infer")
    with pytest.raises(ir2onnx.Error, match="was not converted together"):
        ir2onnx.load("chat.onnx").function("infer")
    Path("chat.infer.onnx").unlink()
    with pytest.raises(ir2onnx.Error, match="which is missing"):
        ir2onnx.load("chat.onnx").function("infer")
    with pytest.raises(ir2onnx.Error, match="cannot share it"):
        ir2onnx.convert(source(replace(INFER, capacity=9)), "chat.onnx", function="prefill,infer")


def test_the_manual_page():
    ir2onnx.convert(
        source(), "chat.onnx", function="prefill,infer", target="cpu", split_states=True
    )
    names = {"prompt_inputs": PREFILL.feeds(0, 3), "step_inputs": INFER.feeds(3, 1)}
    page = (ROOT / "docs/language-models.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    reference = ir2onnx.load("chat.mil", "reference", function="prefill,infer")
    want = reference(names["prompt_inputs"])["logits"]
    np.testing.assert_allclose(names["prompt_logits"], want, atol=1e-4)
    want = reference.function("infer")(names["step_inputs"])["logits"]
    np.testing.assert_allclose(names["logits"], want, atol=1e-4)


def test_the_chat_example_pads_prompts_and_reuses_the_cache():
    chat = runpy.run_path(str(EXAMPLES / "chat/chat.py"))
    text = source().read_text().replace("position", "current_pos")
    prefill = ir2onnx.load(saved("chat.mil", text), function="prefill,infer", split_states=True)
    model = chat["Model"]([prefill, prefill.function("infer")])
    whole = replace(INFER, tokens=None)
    reference = ir2onnx.load(saved("whole.mil", whole.text()), "reference")
    for prompt in [1, 2, 3, 4, 5], [1, 2, 7], [1, 2, 7, 4, 4, 9, 0, 3, 3, 8, 1], [5] * 12:
        feeds = whole.feeds(0, len(prompt)) | {"ids": [prompt]}
        want = reference(feeds)["logits"][0, -1]
        np.testing.assert_allclose(model.logits_after(prompt), want, atol=1e-4)
    assert len(list(model.generate([1] * 9, 100, end=None))) == 3
