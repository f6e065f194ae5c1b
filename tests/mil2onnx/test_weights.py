import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from tests.support import mil_samples as samples
from tests.support.mil_files import (
    LFS_POINTER,
    WEIGHTS,
    blob,
    compiled,
    interpret,
    load,
    text,
    weight_file,
    write_tree,
)


@pytest.mark.parametrize(
    ("element", "raw", "expected"),
    [
        ("fp16", b"\x00\x3c\x00\xc0", [1, -2]),
        ("bf16", b"\x80\x3f\x40\xc0", [1, -3]),
        ("fp8e4m3fn", b"\x38\xfe\x01\x7f", [1, -448, 2**-9, np.nan]),
        ("fp8e5m2", b"\x3c\xfc", [1, -np.inf]),
        ("int4", b"\x8f\x07", [-1, -8, 7]),
        ("uint1", b"\x05", [1, 0, 1]),
        ("uint3", bytes([0b11_010_001, 0b1]), [1, 2, 7]),
        ("uint6", bytes([0b10_000001, 0b1111_0000, 0b11]), [1, 2, 63]),
    ],
)
def test_elements(tmp_path, element, raw, expected):
    declared = f"tensor<{element}, [{len(expected)}]>"
    source = text("", f"{declared} y = const()[val = {blob(declared)}];")
    (stored,) = load(compiled(tmp_path, source, weight_file((element, raw)))).stored_weights()
    np.testing.assert_array_equal(stored.weight.load(), expected)
    assert stored.weight.packed is None or stored.weight.packed().tobytes() == raw


def test_compressed_weights_are_listed_and_expand(tmp_path):
    program = load(compiled(tmp_path, samples.COMPRESSED, samples.WEIGHTS))
    assert [(stored.name, stored.compression) for stored in program.stored_weights()] == [
        ("p_indices", "2-bit palette"),
        ("q_quantized_data", "affine"),
        ("s_mask", "1-bit sparse mask"),
    ]
    outputs = interpret(program, x=[[1, 0, 0], [0, 0, 1]])
    assert outputs["a"].tolist() == [[0, 4, 1, 1], [2, 2, 1, 1]]
    assert outputs["b"].tolist() == [[-6, -6, 0, 12], [-4, -2, 6, 20]]
    assert outputs["c"].tolist() == [[7, 0, 0, 0], [8, 0, 0, 9]]


@pytest.mark.parametrize(
    ("old", "new", "weights", "complaint"),
    [
        ("", "", None, r"(?s)weight\.bin is missing.*--missing-weights"),
        ("", "", LFS_POINTER, "Git LFS pointer"),
        ("", "", samples.WEIGHTS[:170], "needs at least 176"),
        ("uint64(64)", "uint64(72)", samples.WEIGHTS, "no weight at offset 72"),
        ("[4, 3]", "[40000000000, 3]", samples.WEIGHTS, "48 bytes of fp32"),
        ("fp32, [4, 3]", "int32, [4, 3]", samples.WEIGHTS, "48 bytes of fp32"),
        (WEIGHTS, "@model_path/weights/../../w.bin", samples.WEIGHTS, "outside"),
        (WEIGHTS, "/w.bin", samples.WEIGHTS, "outside"),
        (WEIGHTS, "C:/w.bin", samples.WEIGHTS, "outside"),
        (WEIGHTS, r"@model_path/..\\w.bin", samples.WEIGHTS, "outside"),
        (WEIGHTS, "@model_path/weights", samples.WEIGHTS, "not a regular file"),
    ],
    ids=range(11),
)
def test_bad_weights(tmp_path, old, new, weights, complaint):
    with pytest.raises(SourceError, match=complaint) as caught:
        load(compiled(tmp_path, samples.DENSE.replace(old, new), weights))
    assert caught.value.diagnostics[0].span.line == 4


@pytest.mark.parametrize(
    ("place", "given"),
    [("w (1).bin", "w (1).bin"), ("there/weight.bin", "there"), ("b/weights/weight.bin", "b")],
)
def test_weights_apart(tmp_path, place, given):
    write_tree(tmp_path, {"dump.txt": samples.DENSE, place: samples.WEIGHTS})
    program = load(tmp_path / "dump.txt", weights=tmp_path / given)
    np.testing.assert_array_equal(interpret(program, x=samples.X)["y"], samples.DENSE_RESULT)
    assert program.files == (tmp_path / "dump.txt", tmp_path / place)


def test_several_weight_files(tmp_path):
    x, y = (blob("tensor<fp32, [1]>", path=f"@model_path/{name}.bin") for name in "ab")
    a, b = (weight_file(("fp32", np.float32([value]))) for value in (5, 3))
    source = text("", f"tensor<fp32, [1]> y = sub(x = {x}, y = {y});")
    write_tree(tmp_path, {"m/model.mil": source, "m/a.bin": a, "b.bin": b, "other.bin": b})
    for given in ("b.bin", "other.bin"):
        assert interpret(load(tmp_path / "m", weights=tmp_path / given))["y"] == [2]
    (tmp_path / "m/a.bin").unlink()
    with pytest.raises(SourceError, match="cannot match"):
        load(tmp_path / "m", weights=tmp_path / "other.bin")


def test_missing_weights_as_inputs(tmp_path):
    program = load(compiled(tmp_path, samples.DENSE), missing_weights="inputs")
    assert [port.kind for port in program.interface.inputs] == ["tensor", "weight"]
    got = interpret(program, x=samples.X, w=samples.W)["y"]
    np.testing.assert_array_equal(got, samples.DENSE_RESULT)
    program = load(compiled(tmp_path, samples.COMPRESSED), missing_weights="inputs")
    assert [(port.name, port.shape) for port in program.interface.inputs[1:]] == [
        (name, (4, 3)) for name in "pqs"
    ]


def test_missing_weights_kept(tmp_path):
    (stored,) = load(compiled(tmp_path, samples.DENSE), missing_weights="keep").stored_weights()
    assert (stored.weight.state, stored.weight.shape) == ("absent", (4, 3))
    with pytest.raises(SourceError, match="is missing"):
        stored.weight.load()


def test_random_weights_warn_and_do_not_depend_on_the_cut(tmp_path):
    folder, diagnostics = compiled(tmp_path, samples.COMPRESSED, LFS_POINTER), Diagnostics()
    whole = interpret(load(folder, diagnostics, missing_weights="random"), x=samples.X)
    part = interpret(load(folder, missing_weights="random", outputs=("b",)), x=samples.X)
    np.testing.assert_array_equal(whole["b"], part["b"])
    assert "3 missing weight(s)" in diagnostics.warnings[0].message


def test_random_weights_keep_a_deep_network_in_range(tmp_path):
    row, square, layers = "tensor<fp16, [64]>", "tensor<fp16, [64, 64]>", []
    for n in range(20):
        codes, scale = blob("tensor<int8, [64, 64]>", 9 * n), blob(row, 9 * n + 1)
        mean, variance, bias = (blob(row, 9 * n + offset) for offset in (2, 3, 4))
        layers.append(f"""{square} w{n} = constexpr_affine_dequantize()[axis = int32(0),
            quantized_data = {codes}, scale = {scale}, zero_point = int8(0)];
            {square} a{n} = linear(bias = {bias}, weight = w{n}, x = x{n});
            {square} x{n + 1} = batch_norm(mean = {mean}, variance = {variance}, x = a{n});""")
    folder = compiled(tmp_path, text(f"{square} x0", "\n".join(layers), "x20"))
    x = np.random.default_rng(0).standard_normal((64, 64))
    assert 0.2 < interpret(load(folder, missing_weights="random"), x0=x)["x20"].std() < 5


@pytest.mark.parametrize(("argument", "signed"), [("m", False), ("s", True)])
def test_random_weights_that_reach_a_logarithm_are_positive(tmp_path, argument, signed):
    square = "tensor<fp32, [8, 8]>"
    statements = f"""{square} bank = const()[val = {blob(square)}];
        {square} m = matmul(x = bank, y = x);
        {square} s = mul(x = m, y = m);
        {square} y = log(x = {argument});"""
    program = load(compiled(tmp_path, text(f"{square} x", statements)), missing_weights="random")
    assert np.isfinite(interpret(program, x=np.ones((8, 8)))["y"]).all()
    assert (program.stored_weights()[0].weight.load() < 0).any() == signed
