import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.source import Source, Span
from mil2onnx.program import Statement
from mil2onnx.repair.weight_shapes import shapes_at_use
from tests.support import mil_samples as samples
from tests.support.mil_files import blob, compiled, interpret, load, text, weight_file


@pytest.mark.parametrize(
    "source",
    [samples.DENSE, samples.DENSE.replace('string("', 'tensor<string, []>("'), samples.COMPRESSED],
    ids=["dense", "old", "compressed"],
)
def test_a_stripped_text_gives_what_the_whole_one_does(tmp_path, source):
    weights = bytearray(samples.WEIGHTS)
    weights[448 + 24] = 4  # The unused bits of the 12-bit mask.
    expected = interpret(load(compiled(tmp_path, source, weights)), x=samples.X)
    folder, diagnostics = compiled(tmp_path, samples.stripped(source), weights), Diagnostics()
    got = interpret(load(folder, diagnostics, input_shape={"x": (2, 3)}), x=samples.X)
    for name, array in expected.items():
        np.testing.assert_array_equal(got[name], array, strict=True)
    assert "lost its types" in diagnostics.warnings[0].message


def test_element_types_follow_from_uses(tmp_path):
    statements = f"""tensor a = mul(x = x, y = tensor(0x1.001p+0));
        tensor b = add(x = a, y = {blob("tensor")});
        tensor y = gather(indices = ids, x = b);"""
    source = samples.stripped(text("tensor x, tensor ids", statements))
    folder = compiled(tmp_path, source, weight_file(("fp16", np.float16([1, 2]))))
    program = load(folder, input_shape={"x": (2,), "ids": (1,)})
    assert [port.dtype for port in program.interface.inputs] == [np.float16, np.int32]
    assert program.body.statements[0].arguments["y"].element == "fp16"
    got = interpret(program, x=[10, 20], ids=[1])["y"]
    np.testing.assert_array_equal(got, np.float16([22]), strict=True)


def test_an_embedding_gets_its_width_from_the_layer_norm_after_it(tmp_path):
    statements = f"""tensor rows = gather(indices = ids, x = {blob("tensor")});
        tensor y = layer_norm(axes = tensor([-1]), gamma = tensor([2.0, 3.0]), x = rows);"""
    weights = weight_file(("fp32", np.float32([0, 0, 1, 9, 9, 1])))
    folder = compiled(tmp_path, samples.stripped(text("tensor ids", statements)), weights)
    got = interpret(load(folder, input_shape={"ids": (2,)}), ids=[2, 1])["y"]
    np.testing.assert_allclose(got, [[2, -3], [-2, 3]], rtol=1e-5)


def test_what_is_lost_is_asked_for(tmp_path):
    source = samples.stripped(samples.DENSE)
    with pytest.raises(SourceError, match="sizes lie only in the weights"):
        load(compiled(tmp_path, source), missing_weights="random")
    with pytest.raises(SourceError, match="--input-shape x="):
        load(compiled(tmp_path, source, samples.WEIGHTS))


def shape_at(op, name, count, constants=None, **shapes):
    constants = {key: np.array(value) for key, value in (constants or {}).items()}
    shapes |= {name: (count,)} | {key: value.shape for key, value in constants.items()}
    statement = Statement(op, (), {}, Span(Source("m", ""), 0, 0), 18, unshaped=(name,))
    return shapes_at_use(statement, shapes, constants.get)[name]


@pytest.mark.parametrize(
    ("op", "name", "constants", "shapes", "expected"),
    [
        ("conv", "weight", {}, {"x": (1, 8, 30), "bias": (4,)}, (4, 8, 3)),
        ("conv", "weight", {"groups": 4}, {"x": (1, 8, None), "bias": (4,)}, (4, 2, 5)),
        ("conv", "weight", {}, {"x": (1, 8, 1, 30), "bias": (4,)}, (4, 8, 1, 3)),
        ("conv", "weight", {}, {"x": (1, 8, 9, 9), "bias": (4,)}, (4, 8, 1, 1)),
        ("conv_transpose", "weight", {"groups": 2}, {"x": (1, 8, 5), "bias": (6,)}, (8, 3, 4)),
        ("linear", "weight", {}, {"x": (None, 3)}, (5, 3)),
        ("matmul", "y", {}, {"x": (7, 2, 3)}, (3, 5)),
        ("matmul", "y", {"transpose_y": True}, {"x": (2, 3)}, (5, 3)),
        ("matmul", "x", {}, {"y": (3, 2)}, (5, 3)),
        ("layer_norm", "gamma", {"axes": [-1, 1]}, {"x": (2, 3, 4)}, (3, 4)),
        ("batch_norm", "mean", {}, {"x": (2, 3, 4)}, (3,)),
        ("add", "y", {}, {"x": (1, 5, 4)}, (1, 5, 4)),
        ("mul", "x", {}, {"y": (2, 5, 4, 4)}, (1, 5, 1, 1)),
        ("lstm", "weight_ih", {}, {"x": (9, 1, 3), "weight_hh": (8, 2)}, (8, 3)),
    ],
)
def test_one_reading(op, name, constants, shapes, expected):
    assert shape_at(op, name, int(np.prod(expected)), constants, **shapes) == expected


@pytest.mark.parametrize(
    ("op", "name", "count", "shapes", "complaint"),
    [
        ("add", "y", 4, {"x": (4, 4)}, r"could be \[4, 1\] or \[1, 4\]"),
        ("conv", "weight", 288, {"x": (1, 8, 9, 9), "bias": (4,)}, r"could be .*\[4, 8, 3, 3\]"),
        ("conv", "weight", 96, {"x": (1, 8, 30)}, "could be"),
        ("gather", "x", 12, {"indices": (2,)}, "fit no shape"),
        ("linear", "weight", 10, {"x": (2, 3)}, r"fit no shape .*\(`x` is \[2, 3\]\)"),
        ("transpose", "x", 12, {}, "fit no shape"),
    ],
)
def test_no_single_reading(op, name, count, shapes, complaint):
    with pytest.raises(SourceError, match=complaint):
        shape_at(op, name, count, **shapes)
