"""Split states against the interpreter, which keeps the source's state whole."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from ir2onnx.metadata import has_split_states
from tests.support.decoders import Decoder
from tests.support.front import COUNTER, invoke, saved

FIXED = Decoder(tokens=2, stacking="one")
DECODERS = {
    "flexible": Decoder(),
    "by hand": Decoder(by_hand=True, layers=1),
    "fixed": FIXED,
    "sequence last": Decoder(tokens=1, order="gwp", layers=1),
    "sequence first": Decoder(order="pgw", groups=2, layers=1),
    "like GPT-2": Decoder(stacking="none", rotary=False, fused_qkv=True, groups=2, layers=1),
    "batch of steps": Decoder(batch=2, tokens=1, layers=1),
}
MASKS = {
    "causal": None,
    "all visible": lambda queries, keys: 0,
    "sliding": lambda queries, keys: np.where(abs(queries - keys - 1) > 1, -1e4, 0),
    "graded": lambda queries, keys: -0.3 * abs(queries - keys),
    "a padded row": lambda queries, keys: np.where((keys > queries) | (queries == 4), -1e30, 0),
}


def converted(decoder, **options):
    source = saved("model.mil", decoder.text())
    model = ir2onnx.convert(source, "model.onnx", split_states=True, **{"target": "cpu"} | options)
    return ir2onnx.load("model.onnx", threads=1), ir2onnx.load(source, "reference"), model


def count(model, op):
    return sum(node.op_type == op for node in model.graph.node)


def dirty(decoder):
    random = np.random.default_rng(1)
    return {name: random.standard_normal(shape) for name, shape in decoder.states.items()}


def assert_same(ours, reference, feeds, tolerance=2e-4):
    got, want = (session(feeds) | session.state for session in (ours, reference))
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], tolerance, tolerance, strict=True)


def converse(decoder, ours, reference, tolerance=2e-4):
    """Under each mask: start from a used cache, go on, go back, and skip ahead."""
    for mask in MASKS.values():
        state = dirty(decoder)
        for start, tokens in (0, 3), (3, 2), (5, 1), (1, 1), (8, 2):
            feeds = decoder.feeds(start, decoder.tokens or tokens, mask)
            assert_same(ours, reference, feeds | state, tolerance)
            state = {}


@pytest.mark.parametrize("decoder", DECODERS.values(), ids=DECODERS)
def test_group_query_attention_honours_every_mask(decoder):
    ours, reference, model = converted(decoder)
    assert count(model, "GroupQueryAttention") == decoder.layers
    assert count(model, "ScatterND") == 0
    assert count(model, "RotaryEmbedding") == 0 or decoder.batch > 1
    assert list(ours.inputs) == list(reference.inputs)
    assert ours.outputs == ("logits",)
    converse(decoder, ours, reference)


@pytest.mark.parametrize(
    ("decoder", "options", "reason"),
    [
        (Decoder(batch=2, layers=1), {}, "several tokens only for a batch of 1"),
        (Decoder(tokens=1, width=4, capacity=130, order="gwp", layers=1), {}, "a multiple of 8"),
        (Decoder(tokens=2, capacity=130, layers=1), {"target": "portable"}, ""),
        (Decoder(), {"target": "cuda"}, ""),
        (FIXED, {"optimize": False}, ""),
    ],
)
def test_other_caches_are_scattered_in_place(decoder, options, reason):
    ours, reference, model = converted(decoder, **options)
    assert count(model, "ScatterND") == 2 * decoder.layers
    document = json.loads(model.metadata_props[0].value)
    parts = [part for state in document["split_states"] for part in state["parts"]]
    assert all(part["in_place"] for part in parts) or options == {"optimize": False}
    converse(decoder, ours, reference)
    if reason:
        words = ["convert", "model.mil", "--split-states", "--target", "cpu", "--explain"]
        assert reason in invoke(*words).out


@pytest.mark.parametrize(
    ("element", "precision", "stored"),
    [("fp16", None, "FLOAT"), ("fp16", "source", "FLOAT16"), ("fp32", "fp16", "FLOAT16")],
)
def test_parts_have_the_type_of_the_arithmetic(element, precision, stored):
    decoder = Decoder(element=element)
    ours, reference, model = converted(decoder, precision=precision)
    parts = {x.name: x.type.tensor_type.elem_type for x in model.graph.input[2:]}
    names = ["keys_0", "keys_1", "values_0", "values_1"]
    assert parts == dict.fromkeys(names, onnx.TensorProto.DataType.Value(stored))
    for start, tokens in (0, 3), (3, 1):
        assert_same(ours, reference, decoder.feeds(start, tokens), 3e-2)


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_a_write_past_the_end_is_refused_and_leaves_the_state(target):
    decoder = Decoder(tokens=2, rotary=False)
    ours, _, _ = converted(decoder, target=target)
    ours(decoder.feeds(0, 2))
    before = ours.state
    with pytest.raises(ir2onnx.Error, match="the write must lie inside the cache"):
        ours(decoder.feeds(11, 2))
    np.testing.assert_equal(ours.state, before)


def test_a_mask_with_more_rows_than_tokens_is_refused():
    decoder = Decoder(by_hand=True, layers=1)
    ours, _, _ = converted(decoder)
    with pytest.raises(ir2onnx.Error, match="could not run"):
        ours(decoder.feeds(0, 3) | {"ids": [[1]]})


def test_results_and_given_states_are_not_written_over():
    ours, _, _ = converted(FIXED)
    state = {"cache": dirty(FIXED)["cache"].astype(np.float32)}
    first = ours(FIXED.feeds(0, 2) | state)["logits"]
    kept = first.copy()
    ours(FIXED.feeds(2, 2))
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(state["cache"], dirty(FIXED)["cache"].astype(np.float32))
    ours.reset()
    assert not ours.state["cache"].any()


@pytest.mark.parametrize("text", [COUNTER, Decoder(stacking="plain").text()], ids=["sum", "plain"])
def test_what_is_no_cache_state_is_left_alone(text):
    source = saved("model.mil", text)
    with pytest.warns(match="--split-states changed nothing"):
        split = ir2onnx.convert(source, split_states=True)
    whole = ir2onnx.convert(source)
    assert (split.graph.input, split.graph.output) == (whole.graph.input, whole.graph.output)
    ours, plain = (json.loads(model.metadata_props[0].value) for model in (split, whole))
    assert ours == plain | {"options": plain["options"] | {"split_states": True}}


def test_convert_suggests_the_flag_for_a_large_cache():
    source = saved("model.mil", Decoder(tokens=1, layers=1, batch=700).text())
    assert "copies 1.1 MB of states; --split-states" in invoke("convert", source).out
    assert "--split-states" not in invoke("convert", source, "--split-states").out


def test_commands_show_the_state_of_the_source():
    _, _, model = converted(FIXED)
    assert json.loads(model.metadata_props[0].value)["version"] == 2
    outputs = invoke("run", "model.onnx", "--json").document["outputs"]
    shapes = {output["name"]: output["shape"] for output in outputs}
    assert shapes == {"logits": [1, 2, 11], "cache_out": [4, 1, 1, 12, 16]}
    assert invoke("verify", "model.mil", "model.onnx", "--html", "report.html").status == 0
    assert invoke("bench", "model.onnx", "--runs", 2).status == 0


@pytest.mark.parametrize("decoder", [Decoder(layers=1, capacity=96), Decoder(tokens=1, layers=1)])
def test_verify_reaches_the_kernel_and_not_just_its_fallback(decoder):
    _, _, model = converted(decoder)
    kernel = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    next(attribute for attribute in kernel.attribute if attribute.name == "scale").f = 1
    onnx.save(model, "model.onnx")
    runs = ir2onnx.verify("model.mil", "model.onnx").to_dict()["runs"]
    assert [run["ok"] for run in runs if run["label"] == "decoding, step 2"] == [False]


@pytest.mark.parametrize("change", [{"shape": [5, 1, 1, 12, 16]}, {"parts": []}, {"dtype": "?!"}])
def test_damaged_metadata_is_refused(change):
    _, _, model = converted(Decoder(tokens=1, layers=1))
    document = json.loads(model.metadata_props[0].value)
    document["split_states"][0] |= change
    model.metadata_props[0].value = json.dumps(document)
    onnx.save(model, "model.onnx")
    with pytest.raises(ir2onnx.Error, match="metadata is damaged"):
        ir2onnx.load("model.onnx")


@pytest.mark.parametrize("split", [False, True])
def test_split_states_show_before_the_model_is_loaded(split):
    ir2onnx.convert(saved("model.mil", Decoder().text()), "m.onnx", split_states=split)
    assert has_split_states(Path("m.onnx")) == split
