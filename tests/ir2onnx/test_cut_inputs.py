import numpy as np
import pytest

import ir2onnx
from tests.support.front import invoke, saved
from tests.support.mil_programs import literal, program

ROW = "tensor<fp32, [1, 2]>"
MIL = program(
    f"""tensor<fp32, [1, 4]> both = abs(x = memory);
{ROW} keys, {ROW} values = split(x = both, num_splits = {literal(2)}, axis = {literal(1)});
{ROW} scores = mul(x = query, y = keys);
{ROW} y = add(x = scores, y = values);""",
    {"memory": "tensor<fp32, [1, 4]>", "query": ROW},
)
RELAY = """def @main(%memory: Tensor[(1, 4), float32], %query: Tensor[(1, 2), float32]) {
  %0 = abs(%memory);
  %1 = split(%0, indices_or_sections=2, axis=1);
  %2 = %1.0 /* ty=Tensor[(1, 2), float32] */;
  %3 = multiply(%query, %2);
  add(%3, %1.1)
}"""
MEMORY, QUERY = np.float32([[-1, 2, -3, 4]]), np.float32([[10, 100]])
CASES = [(MIL, "keys", "values"), (RELAY, "2", "1.1")]


@pytest.mark.parametrize("provider", ["cpu", "reference"])
@pytest.mark.parametrize(("text", "keys", "values"), CASES, ids=["mil", "relay"])
def test_the_two_halves_make_the_whole(text, keys, values, provider):
    source = saved("model.txt", text)
    once = ir2onnx.load(source, provider, outputs=[keys, values])(MEMORY)
    step = ir2onnx.load(source, provider, cut_inputs=[keys, values])
    assert list(step.inputs) == ["query", keys, values]
    assert [y.tolist() for y in step({"query": QUERY, **once}).values()] == [[[13, 204]]]


@pytest.mark.parametrize(("text", "keys", "values"), CASES, ids=["mil", "relay"])
def test_one_result_of_several_is_cut_and_its_batch_made_dynamic(text, keys, values):
    step = ir2onnx.load(saved("model.txt", text), cut_inputs=keys, input_shape={keys: "batch,2"})
    (y,) = step(MEMORY, QUERY, np.float32([[0, 0], [1, 1]])).values()
    assert y.tolist() == [[3, 4], [13, 104]]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (MIL, "key", "did you mean `keys`"),
        (MIL, "both,keys,values", "no output needs `both`"),
        (RELAY, "9", "--cut-inputs names `9`"),
        (RELAY, "1", "one field of a tuple"),
        (RELAY, "0,2,1.1", "no output needs `0`"),
    ],
    ids=range(5),
)
def test_refusals(text, names, message):
    result = invoke("convert", saved("model.txt", text), "--cut-inputs", names)
    assert result.status == 2 and message in result.err
