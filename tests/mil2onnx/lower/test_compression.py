"""Compressed weights expand exactly, stay small in the file, and fold when the model loads."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ir2onnx
from irsource.errors import SourceError
from tests.support import mil_files
from tests.support.graphs import normal
from tests.support.mil_programs import convert, literal, operator, program, type_of

HALF, BYTE = np.float16, np.uint8


def codes(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(BYTE if low >= 0 else "b")


def typed(array, element):
    return literal(array, element).encode()


def packed(values, bits):
    number = sum(int(v) % 2**bits << bits * i for i, v in enumerate(values.flat))
    return np.frombuffer(number.to_bytes(-(-values.size * bits // 8), "little"), BYTE)


def spread(blocks, shape):
    return np.kron(blocks, np.ones(np.floor_divide(shape, blocks.shape), blocks.dtype))


def expands_to(name, expected, **arguments):
    np.testing.assert_array_equal(
        operator(name, {}, expected, **arguments)(), expected, strict=True
    )


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("shape", [(5,), (7, 31)])
def test_packed_palette(bits, shape):
    indices, lut = codes(0, 2**bits, *shape), normal(2**bits, dtype=HALF)
    arguments = {"indices": packed(indices, bits), "lut": lut, "shape": np.uint32(shape)}
    expands_to("constexpr_lut_to_dense", lut[indices], opset=16, **arguments)


def looked_up(indices, lut, axis):
    length = lut.shape[-1]
    shape = [
        size * length if i == axis % indices.ndim else size for i, size in enumerate(indices.shape)
    ]
    dense = np.empty(shape, lut.dtype)
    for place in np.ndindex(*shape):
        source = list(place)
        source[axis], member = divmod(place[axis], length)
        group = np.array(source) * lut.shape[:-2] // indices.shape
        dense[place] = lut[(*group, indices[tuple(source)], member)]
    return dense


@pytest.mark.parametrize("bits", [1, 3, 6, 8])
@pytest.mark.parametrize(
    ("groups", "length", "axis"),
    [
        ((1, 1, 1), 1, 0),
        ((2, 1, 1), 1, 0),
        ((1, 3, 2), 1, 0),
        ((1, 1, 1), 2, 0),
        ((2, 3, 1), 3, -1),
    ],
)
def test_grouped_and_vector_palettes(bits, groups, length, axis):
    indices, lut = codes(0, 2**bits, 4, 6, 4), normal(*groups, 2**bits, length, dtype=HALF)
    arguments = {"indices": typed(indices, f"uint{bits}"), "lut": lut, "vector_axis": axis}
    expands_to("constexpr_lut_to_dense", looked_up(indices, lut, axis), **arguments)


@pytest.mark.parametrize("precision", ["fp32", "source"])
def test_affine_weights_are_rounded_to_half_before_use(precision):
    data, zero, scale = codes(-128, 128, 9, 11), codes(-128, 128, 11), normal(11, dtype=HALF)
    text = f"""
        tensor<fp16, [9, 11]> w = constexpr_affine_dequantize()[axis = int32(-1),
            quantized_data = {literal(data)}, scale = {literal(scale)},
            zero_point = {literal(zero)}];
        tensor<fp32, [9, 11]> y = cast(x = w, dtype = string("fp32"));"""
    expected = ((data.astype(float) - zero) * scale).astype(HALF)
    np.testing.assert_array_equal(convert(program(text, {}), precision=precision)(), expected)


@pytest.mark.parametrize("blocks", [(1, 1), (6, 1), (6, 4), (2, 3)])
@pytest.mark.parametrize(
    ("element", "low", "high"), [("int4", -8, 8), ("uint4", 0, 16), ("int8", -128, 128)]
)
def test_blockwise(blocks, element, low, high):
    data, offset = codes(low, high, 6, 12), codes(low, high, *blocks)
    scale = normal(*blocks, dtype=HALF)
    expected = (data.astype(HALF) - spread(offset, data.shape)) * spread(scale, data.shape)
    arguments = {"data": typed(data, element), "offset": typed(offset, element), "scale": scale}
    expands_to("constexpr_blockwise_shift_scale", expected, **arguments)


def test_a_half_offset_is_subtracted_in_half():
    data, offset = codes(-128, 128, 8, 16), normal(8, 1, dtype=HALF)
    scale = normal(8, 1, seed=1, dtype=HALF)
    expected = (data.astype(HALF) - offset) * scale
    expands_to("constexpr_blockwise_shift_scale", expected, data=data, offset=offset, scale=scale)


def test_cast():
    half = normal(3, 40, dtype=HALF)
    expands_to("constexpr_cast", half.astype("f"), source_val=half, output_dtype="fp32")


@pytest.mark.parametrize(
    "mask", [codes(0, 2, 9, 13), np.ones((2, 3), BYTE), np.zeros((9, 9), BYTE)]
)
def test_sparse(mask):
    dense = np.where(mask, normal(*mask.shape, dtype=HALF), 0)
    name, values = "constexpr_sparse_to_dense", dense[mask == 1]
    expands_to(name, dense, nonzero_data=values, mask=typed(mask, "uint1"))
    shape = np.uint32(mask.shape)
    expands_to(name, dense, opset=16, nonzero_data=values, mask=packed(mask, 1), shape=shape)


def sparse_chain(call, dense, mask, outputs):
    text = f"""
        {type_of(mask, element="uint1")} m, {type_of(dense[mask == 1])} v = {call};
        {type_of(dense)} y = constexpr_sparse_to_dense(mask = m, nonzero_data = v);"""
    return convert(program(text, {}, outputs))()


@pytest.mark.parametrize(("length", "axis"), [(1, 0), (2, 0), (3, 1)])
def test_sparse_palette(length, axis):
    mask, indices = codes(0, 2, 8, 10), codes(0, 4, 8, 10, 1)[..., 0]
    lut = normal(2, 1, 4, length, dtype=HALF)
    call = f"""constexpr_lut_to_sparse(indices_mask = {literal(mask, "uint1")},
        indices_nonzero_data = {literal(indices[mask == 1], "uint2")},
        lut = {literal(lut)}, vector_axis = int32({axis}))"""
    wide = mask.repeat(length, axis)
    dense = np.where(wide, looked_up(indices, lut, axis), 0)
    results = sparse_chain(call, dense, wide, "m, v, y")
    for got, want in zip(results, [wide, dense[wide == 1], dense], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_sparse_blockwise_leaves_zeros_where_the_mask_is_clear():
    mask, data = codes(0, 2, 8, 10), codes(-100, 100, 8, 10)
    scale, offset = normal(8, 1, dtype=HALF), codes(-9, 9, 8, 1)
    call = f"""constexpr_sparse_blockwise_shift_scale(data_mask = {literal(mask, "uint1")},
        nonzero_data = {literal(data[mask == 1])}, scale = {literal(scale)},
        offset = {literal(offset)})"""
    dense = np.where(mask, (data - offset) * scale, 0)
    np.testing.assert_array_equal(sparse_chain(call, dense, mask, "y"), dense, strict=True)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sparse_to_dense", {"nonzero_data": [1.0], "mask": BYTE([1, 1])}, "2 set bits"),
        ("blockwise_shift_scale", {"data": BYTE([1, 2, 3]), "scale": [1.0, 2.0]}, "not divide"),
        ("lut_to_dense", {"indices": BYTE([1]), "lut": normal(1, 3, 1)}, "has 3"),
        ("lut_to_dense", {"indices": BYTE([1]), "lut": normal(1, 2, 2)}, "`vector_axis`"),
        (
            "lut_to_dense",
            {"indices": BYTE([1]), "lut": normal(4), "shape": [5], "opset": 16},
            "take 2 bytes",
        ),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, arguments, message):
    with pytest.raises(SourceError, match=message):
        operator(f"constexpr_{name}", {}, normal(2), **arguments)


SIDE = 512
SQUARE = f"[{SIDE}, {SIDE}]"
MASK = np.arange(SIDE * SIDE) % 4 == 0
STORED = {
    "palette": (
        "tensor<fp16, SQUARE> w = constexpr_lut_to_dense(indices = {0}, lut = {1});",
        [
            ("uint6", SQUARE, codes(0, 256, SIDE * SIDE * 6 // 8)),
            ("fp16", "[4, 1, 64, 1]", normal(256, dtype=HALF)),
        ],
    ),
    "blocks": (
        "tensor<fp16, SQUARE> w = constexpr_blockwise_shift_scale(data = {0}, scale = {1});",
        [
            ("int4", SQUARE, codes(0, 256, SIDE * SIDE // 2)),
            ("fp16", f"[{SIDE}, 16]", normal(SIDE * 16, dtype=HALF)),
        ],
    ),
    "sparse, with one mask named twice": (
        f"""tensor<uint1, SQUARE> m, tensor<fp16, [{MASK.sum()}]> v =
            constexpr_sparse_blockwise_shift_scale(data_mask = {{0}}, nonzero_data = {{1}},
                scale = {{2}});
        tensor<fp16, SQUARE> w = constexpr_sparse_to_dense(mask = {{0}}, nonzero_data = v);""",
        [
            ("uint1", SQUARE, np.packbits(MASK)),
            ("int8", f"[{MASK.sum()}]", codes(-9, 9, MASK.sum())),
            ("fp16", f"[{SIDE}, 1]", normal(SIDE, dtype=HALF)),
        ],
    ),
}


@pytest.mark.parametrize("precision", ["fp32", "source"])
@pytest.mark.parametrize("form", STORED)
def test_stays_compressed_and_folds_at_load(tmp_path, form, precision):
    statements, blobs = STORED[form]
    names, written = [], []
    for element, shape, data in blobs:
        offset = -(-len(mil_files.weight_file(*written)) // 64) * 64
        names.append(mil_files.blob(f"tensor<{element}, {shape}>", offset))
        written.append((element, data))
    weights = mil_files.weight_file(*written)
    statements = statements.replace("SQUARE", SQUARE).format(*names)
    use = f"tensor<fp16, [1, {SIDE}]> y = linear(x = x, weight = w);"
    text = program(statements + use, {"x": normal(1, SIDE, dtype=HALF)})
    path, loaded = tmp_path / "model.onnx", tmp_path / "loaded.onnx"
    ir2onnx.convert(mil_files.compiled(tmp_path, text, weights), path, precision=precision)
    assert path.stat().st_size < 1.1 * len(weights)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(loaded), 3
    onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    assert {node.op_type for node in onnx.load(loaded).graph.node} <= {"Cast", "Gemm", "MatMul"}
