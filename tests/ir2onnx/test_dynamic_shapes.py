"""Dynamic dimensions and cut inputs as users meet them: flags, sessions, `verify` and `inspect`."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import ir2onnx
from irsource.dynamic_dims import parse_shape
from tests.support.front import invoke, saved
from tests.support.mil_programs import literal, program

TABLE = np.arange(12, dtype=np.float32).reshape(6, 2)
POOLED = program(
    f"""tensor<fp32, [1, 6, 2]> placed = add(x = x, y = {literal(TABLE)});
tensor<fp32, [1, 1, 6]> row = reshape(x = mask, shape = {literal([1, 1, 6])});
tensor<fp32, [1, 1, 2]> total = matmul(x = row, y = placed);
tensor<fp32, [1, 2]> y = reshape(x = total, shape = {literal([1, 2])});""",
    {"x": "tensor<fp32, [1, 6, 2]>", "mask": "tensor<fp32, [1, 6]>"},
)
FLAGS = ["--input-shape", "x=batch,length,2", "--input-shape", "mask=batch,length"]
IMAGE = """def @main(%x: Tensor[(1, 1, 8, 8), float32]) {
  %0 = nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 1]);
  %1 = nn.upsampling(%0, scale_h=2f, scale_w=2f);
  subtract(%1, %x)
}"""
X, MASK = np.ones((3, 4, 2), np.float32), np.tri(3, 4, dtype=np.float32)
Y = (MASK[..., None] * (X + TABLE[:4])).sum(1)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ("1x80x3000", (1, 80, 3000)),
        ("(5,)", (5,)),
        ("", ()),
        ("?x3X-1", (None, 3, None)),
        ("[batch, max_len, ?, 4]", ("batch", "max_len", None, 4)),
        (["x", None, -1, np.int64(2), "3"], ("x", None, None, 2, 3)),
    ],
)
def test_ways_to_write_a_shape(given, sizes):
    assert parse_shape("x", given) == sizes


@pytest.mark.parametrize("given", ["batchx3x224", "1,,2", "-2,3", "2*n,3", "1 2", [1.5], 4, "1x"])
def test_what_is_no_shape(given):
    with pytest.raises(ir2onnx.Error, match="is not a shape"):
        parse_shape("x", given)


def test_a_converted_model_keeps_its_names_and_limits():
    result = invoke("convert", saved("m.mil", POOLED), *FLAGS)
    assert "[batch, 2]" in result.out and "length: 1 to 6" in result.out
    facts = json.loads(onnx.load("m.onnx").metadata_props[0].value)["inputs"][1]
    assert facts["ranges"] == [[1, None], [1, 6]]
    session = ir2onnx.load("m.onnx")
    assert_allclose(session(X, MASK)["y"], Y)
    with pytest.raises(ir2onnx.Error, match="from 1 to 6"):
        session(np.ones((1, 7, 2)), np.ones((1, 7)))
    with pytest.raises(ir2onnx.Error, match="`batch` is 3 in `x`, but 1 in `mask`"):
        session(X, MASK[:1])


@pytest.mark.parametrize("provider", ["cpu", "reference"])
@pytest.mark.parametrize("sizes", [("?", -1), (3, 4), ("rows", None)])
def test_unnamed_and_static_sizes_go_together(provider, sizes):
    shapes = {"x": (*sizes, 2), "mask": sizes}
    assert_allclose(
        ir2onnx.load(saved("m.mil", POOLED), provider, input_shape=shapes)(X, MASK)["y"], Y
    )


def test_a_refusal_names_the_line():
    result = invoke("convert", saved("m.mil", POOLED), "--input-shape", "x=1,length,2")
    assert result.status == 2
    assert "m.mil:6:" in result.err and "give that axis of `mask` the same name" in result.err


def test_one_name_cannot_be_two_sizes():
    with pytest.raises(ir2onnx.Error, match="`n` is one size, but the source has 1 in `x` and 6"):
        ir2onnx.convert(saved("m.mil", POOLED), input_shape={"x": "n,n,2"})


def test_verify_tries_several_sizes_and_reads_them_from_a_model():
    invoke("convert", saved("m.mil", POOLED), *FLAGS)
    runs = invoke("verify", "m.mil", "m.onnx", "--json").document["runs"]
    assert [run["input_shapes"]["mask"] for run in runs] == [[1, 6], [2, 4], [3, 1]]
    assert all(run["ok"] for run in runs)


def test_verify_notices_rows_that_mix():
    text = "def @main(%x: Tensor[(1, 2), float32]) { add(%x, %x) }"
    model = ir2onnx.convert(saved("m.relay", text), input_shape={"x": "batch,2"}, optimize=False)
    model.graph.node.insert(0, onnx.helper.make_node("ReduceMax", ["x", "axes"], ["top"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0]), "axes"))
    model.graph.node[1].input[1] = "top"
    onnx.save(model, "mixed.onnx")
    runs = invoke("verify", "m.relay", "mixed.onnx", "--json").document["runs"]
    assert [run["ok"] for run in runs] == [True, False, False]


def test_an_image_must_keep_to_the_stride_and_is_verified_at_the_sources_size():
    source, shapes = saved("m.relay", IMAGE), {"x": "batch,1,height,width"}
    session = ir2onnx.load(source, input_shape=shapes)
    assert session(np.float32([[[[1, 2], [4, 3]]]]))["output_0"].ravel().tolist() == [3, 2, 0, 1]
    with pytest.raises(ir2onnx.Error, match="axis 3 must be a multiple of 2"):
        session(np.ones((1, 1, 4, 5)))
    result = invoke("verify", source, "--input-shape", f"x={shapes['x']}")
    assert result.status == 0 and "x [2, 1, 8, 8]" in result.out
    assert "cannot say what it gives for 10" in result.err


def test_a_size_that_is_no_multiple_fails_in_plain_onnx_runtime():
    ir2onnx.convert(saved("m.relay", IMAGE), "m.onnx", input_shape={"x": "1,1,height,width"})
    with pytest.raises(Exception, match="axis 3 of x must be a multiple of 2"):
        onnxruntime.InferenceSession("m.onnx").run(None, {"x": np.ones((1, 1, 4, 5), np.float32)})


@pytest.mark.parametrize(
    "call",
    [
        'image.resize2d(%x, size=[8, 8], method="linear")',
        "strided_slice(%x, begin=[0, 0], end=[8, 8], strides=[1, 1], axes=[2, 3])",
    ],
)
def test_a_layer_that_is_idle_at_the_sources_size_is_warned_of_at_its_line(call):
    source = saved("m.relay", f"def @main(%x: Tensor[(1, 1, 8, 8), float32]) {{\n{call}\n}}")
    result = invoke("convert", source, "--input-shape", "x=1,1,height,width")
    assert result.err.count("m.relay:2:1: warning") == 1 and "to a fixed size" in result.err


def test_inspect_prints_the_flags():
    assert " ".join(FLAGS) in invoke("inspect", saved("m.mil", POOLED)).out
    found = ir2onnx.inspect(saved("m.relay", IMAGE))["freeable"]
    assert [(size["name"], size["step"]) for size in found] == [
        ("batch", 1),
        ("height", 2),
        ("width", 2),
    ]


COUNTER = """program(1.3)
{
func main<ios18>(tensor<fp16, [1, 2]> x, state<tensor<fp16, [1, 2]>> total) {
tensor<fp16, [1, 2]> old = read_state(input = total);
tensor<fp16, [1, 2]> y = add(x = x, y = old);
write_state(data = y, input = total);
} -> (y);
}"""


def test_each_row_has_its_own_state():
    source, x = saved("m.mil", COUNTER), np.float16([[1, 2], [3, 4]])
    with pytest.raises(ir2onnx.Error, match="each row needs its own state `total`"):
        ir2onnx.load(source, input_shape={"x": "batch,2"})
    session = ir2onnx.load(source, input_shape={"x": "batch,2", "total": "batch,2"})
    assert [session(x)["y"].tolist() for _ in range(2)] == [x.tolist(), (2 * x).tolist()]


def test_a_name_ties_flexible_sizes():
    text = "def @main(%x: Tensor[(?, 2), float32], %y: Tensor[(?, 2), float32]) { add(%x, %y) }"
    model = ir2onnx.convert(saved("m.relay", text), input_shape={"x": "n,2", "%y": "n,2"})
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"


@pytest.mark.parametrize(("kind", "reduce"), [("avg", np.mean), ("max", np.max)])
def test_an_adaptive_pool_is_computed_at_each_size(kind, reduce):
    text = f"""def @main(%x: Tensor[(1, 1, 6, 6), float32]) {{
      nn.adaptive_{kind}_pool2d(%x, output_size=[2, 3])
    }}"""
    session = ir2onnx.load(saved("m.relay", text), input_shape={"x": "batch,1,height,width"})
    x = np.random.default_rng(0).random((2, 1, 5, 7), np.float32)
    rows, columns = [(0, 3), (2, 5)], [(0, 3), (2, 5), (4, 7)]
    bins = [[reduce(x[:, 0, a:b, c:d], (1, 2)) for c, d in columns] for a, b in rows]
    assert_allclose(session(x)["output_0"][:, 0], np.moveaxis(bins, -1, 0), rtol=1e-6)


def test_a_pyramid_of_adaptive_pools_is_resized_to_each_size():
    def text(height, width):
        return f"""def @main(%x: Tensor[(1, 2, {height}, {width}), float32]) {{
          %0 = nn.adaptive_avg_pool2d(%x, output_size=[3, 3]);
          %1 = image.resize2d(%0, size=[{height}, {width}], method="linear");
          add(%x, %1)
        }}"""

    x = np.random.default_rng(0).random((1, 2, 7, 10), np.float32)
    session = ir2onnx.load(saved("m.relay", text(12, 12)), input_shape={"x": "1,2,height,width"})
    expected = ir2onnx.load(saved("other.relay", text(7, 10)), "reference")(x)
    assert_allclose(session(x)["output_0"], expected["output_0"], rtol=1e-5)


def test_an_image_without_a_batch_axis_is_not_taken_for_a_sequence():
    text = """def @main(%x: Tensor[(1, 4, 4), float32]) {
      %0 = expand_dims(%x, axis=0);
      nn.max_pool2d(%0, pool_size=[2, 2], padding=[0, 0, 1, 1])
    }"""
    session = ir2onnx.load(saved("m.relay", text), input_shape={"x": (1, 2, 5)})
    found = session(np.float32([[[1, 5, 2, 0, 3], [4, 0, 1, 0, 0]]]))["output_0"]
    assert found.tolist() == [[[[5, 5, 2, 3, 3], [4, 1, 1, 0, 0]]]]


@pytest.mark.parametrize("free", ["batch,length", ["length", "batch"]])
def test_free_finds_the_axes_of_every_input(free):
    assert_allclose(ir2onnx.load(saved("m.mil", POOLED), free=free)(X, MASK)["y"], Y)


def test_free_works_on_each_command_and_yields_to_input_shape():
    source = saved("m.relay", IMAGE)
    assert "--free batch,height,width" in invoke("inspect", source).out
    flags = ["--free", "height", "--free", "batch,width", "--input-shape", "x=1,1,8,4"]
    assert "[batch, 1, height, 4]" in invoke("convert", source, *flags).out
    invoke("convert", source, "--free", "batch")
    for model in [], ["m.onnx"]:
        assert "x [2, 1, 8, 8]" in invoke("verify", source, *model, "--free", "batch").out
    assert "already converted" in invoke("bench", "m.onnx", "--free", "batch").err


def test_free_says_that_it_leaves_a_flexible_batch_alone():
    text = "def @main(%x: Tensor[(?, 2), float32]) { add(%x, %x) }"
    with pytest.warns(ir2onnx.ModelWarning, match=r"changes nothing.*`x` is \[\?, 2\]"):
        session = ir2onnx.load(saved("m.relay", text), free="batch")
    assert session(np.ones((3, 2)))["output_0"].tolist() == [[2, 2]] * 3


def test_free_says_why_a_size_stays_static():
    text = "def @main(%x: Tensor[(1, 2, 4, 4), float32]) {\nsum(%x, axis=[1, 2, 3])\n}"
    refused = invoke("convert", saved("m.relay", text), "--free", "height,width")
    assert refused.status == 2 and "m.relay:2:1" in refused.err and "works across" in refused.err
    with pytest.raises(ir2onnx.Error, match=r"no size called `bacth`[\s\S]*batch"):
        ir2onnx.convert("m.relay", free="bacth")


def test_free_reaches_all_of_a_decoders_many_inputs():
    names = [f"%cache_{index}" for index in range(9)]
    parameters = ", ".join(f"{name}: Tensor[(1, 2), float32]" for name in names)
    text = f"def @main({parameters}) {{ concatenate(({', '.join(names)}), axis=1) }}"
    caches = np.arange(54, dtype=np.float32).reshape(9, 3, 2)
    found = ir2onnx.load(saved("m.relay", text), free="batch")(*caches)["output_0"]
    assert found.tolist() == np.hstack(list(caches)).tolist()


@pytest.mark.parametrize("size", [4, 6])
def test_an_encoder_and_a_decoder_have_a_length_each(size):
    text = f"""def @main(%x: Tensor[(1, {size}, 2), float32],
        %encoder_states: Tensor[(1, 6, 2), float32], %encoder_mask: Tensor[(1, 6), float32]) {{
      %0 = multiply(%encoder_states, expand_dims(%encoder_mask, axis=2));
      add(%x, sum(%0, axis=[1], keepdims=True))
    }}"""
    source = saved("m.relay", text)
    listed = {size["name"]: size["axes"] for size in ir2onnx.inspect(source)["freeable"]}
    assert [axis["input"] for axis in listed["source_length"]] == ["encoder_states", "encoder_mask"]
    found = ir2onnx.load(source, free="length")(X[:1, :3], X[:1], MASK[1:2])["output_0"]
    assert found.tolist() == [[[3, 3]] * 3]
