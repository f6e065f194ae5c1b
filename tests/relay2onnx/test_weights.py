"""Weights from the metadata section and from files, and what stands in for absent ones."""

import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest

import ir2onnx
from irsource.errors import SourceError
from relay2onnx.weights.files import read_weights
from relay2onnx.weights.names import match_names
from tests.support import relay_files as files
from tests.support.relay_files import integer, interpret, metadata, read, warnings_of
from tools import fuzz_relay, fuzzing

W = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
X = {"x": np.array([[1, 0, -1]], np.float32)}
BY_NAME = "def @main(%x: Tensor[(1, 3), float32], %w: Tensor[(2, 3), float32]) { nn.dense(%x, %w) }"
BY_INDEX = """def @main(%x: Tensor[(1, 3), float32]) {
  %0 = nn.dense(%x, meta[relay.Constant][1] /* ty=Tensor[(2, 3), float32] */, units=2);
  nn.bias_add(%0, meta[relay.Constant][0])
}"""
CONSTANTS = [np.array([10, 20], np.float32), W]
FORMATS = {
    "params": files.params_bytes,
    "safetensors": files.safetensors_bytes,
    "npz": files.npz_bytes,
    "compressed npz": partial(files.npz_bytes, save=np.savez_compressed),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "weights.bin"
        path.write_bytes(content if isinstance(content, bytes) else files.npz_bytes(content))
        return path

    return save


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_its_arrays_back(kind, saved):
    arrays = {
        "columns first": np.asfortranarray(W),
        "mapped": np.arange(40_000, dtype=np.int16),
        "flag": np.array(True),
        "none": np.zeros((0, 2), np.float16),
        **{f"{k}{n}": W.astype(f"{k}{n}") for k in ("int", "uint") for n in (8, 16, 32, 64)},
        **{f"float{n}": W.astype(f"float{n}") for n in (16, 32, 64)},
    }
    weights = read_weights(saved(FORMATS[kind](arrays)))
    assert weights.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(weights[name].load(), array, strict=True)


def test_a_big_endian_array_is_converted(saved):
    assert interpret(BY_NAME, X, weights=saved({"w": W.astype(">f4")})) == [[[-2, -2]]]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_is_cut_off_is_refused(kind, saved):
    content = FORMATS[kind]({"w": W})
    for end in range(0, len(content), 7):
        with pytest.raises(SourceError, match=r"weights\.bin"):
            read_weights(saved(content[:end]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"w": W.T}, r"`w` is declared as Tensor\[\(2, 3\), float32\].*Tensor\[\(3, 2\)"),
        ({"w": W.astype(np.float64)}, "float64"),
        ({"w": np.array([{}])}, "pickles are never opened"),
        (pickle.dumps({"w": 1}), "not a .params"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (files.safetensors_bytes({"w": W}).replace(b'"F32",', b'"BF16",')[:-1], "weights.bin"),
    ],
    ids=["shape", "type", "objects", "pickle", "pointer", "damage"],
)
def test_wrong_weights_are_refused(content, message, saved):
    with pytest.raises(SourceError, match=message):
        read(BY_NAME, weights=saved(content))


def test_an_unbound_parameter_stays_an_input_and_a_spare_weight_is_a_warning(saved):
    path = saved({"other": W})
    assert [port.name for port in read(BY_NAME, weights=path).interface.inputs] == ["x", "w"]
    assert "`other`" in warnings_of(BY_NAME, weights=path)[0]


def test_a_weight_types_an_untyped_parameter(saved):
    text = "free_var %x: Tensor[(1, 3), float32]; free_var %v0.w; nn.dense(%x, %v0.w)"
    assert interpret(text, X, weights=saved({"0.w": W})) == [[[-2, -2]]]


def test_a_name_that_another_function_took_is_numbered(saved):
    text = "def @f(%w: float32) { %w }\n" + BY_NAME.replace("%w", "%w1")
    assert interpret(text, X, weights=saved({"w": W})) == [[[-2, -2]]]


@pytest.mark.parametrize(
    ("parameters", "keys", "taken", "matched"),
    [
        (["v0.w", "v_p"], ["0.w", "_p"], [], {"v0.w": "0.w", "v_p": "_p"}),
        (["w1"], ["w"], [], {}),
        (["w", "w1"], ["w"], [], {"w": "w"}),
        (["w1", "w11"], ["w1"], ["w"], {"w1": "w1"}),
        (["w1", "w11"], ["w", "w1"], ["w"], {"w1": "w", "w11": "w1"}),
        (["v01"], ["0"], ["v0"], {"v01": "0"}),
    ],
)
def test_printed_names(parameters, keys, taken, matched):
    assert match_names(parameters, keys, taken) == matched


@pytest.mark.parametrize("marker", ["#[metadata]", "METADATA:", "/* meta data */"])
def test_constants_come_from_the_metadata_section(marker):
    text = BY_INDEX + metadata(CONSTANTS, marker=marker) + "\nAny idea?"
    assert interpret(text, X) == interpret(" ".join(text.split()), X) == [[[8, 18]]]


def test_each_module_of_a_log_has_its_own_metadata():
    earlier = BY_INDEX + metadata([CONSTANTS[0] * 0, W]) + "\n"
    assert interpret(earlier + BY_INDEX + metadata(CONSTANTS), X) == [[[8, 18]]]
    with pytest.raises(SourceError, match="absent"):
        read(earlier + BY_INDEX)


def test_constants_come_from_a_file_by_number(saved):
    path = saved({"arr_0": CONSTANTS[0], "arr_1": W})
    assert interpret(BY_INDEX, X, weights=path) == [[[8, 18]]]
    assert not warnings_of(BY_INDEX, weights=path)


def test_attribute_objects_are_spread():
    text = """def @main(%x: Tensor[(1, 3), float32]) {
      %0 = cumsum(%x, meta[relay.attrs.ScanopAttrs][0]);
      split(%0, indices_or_sections=[meta[runtime.BoxInt][0]], axis=1)
    }"""
    scan = {"attrs": {"axis": integer(1), "dtype": "", "exclusive": integer(1)}}
    objects = {"relay.attrs.ScanopAttrs": [scan], "runtime.BoxInt": [{"repr_str": "2"}]}
    assert interpret(text + metadata(objects=objects), X) == [[[0, 1]], [[1]]]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (metadata(CONSTANTS[:1]), r"no valid `meta\[relay.Constant\]\[1\]`"),
        (metadata([W, W.T]), "declared as"),
        (metadata(CONSTANTS)[:100], "cut off"),
        (metadata(CONSTANTS)[:-70], "cut off"),
        (metadata(CONSTANTS).replace('"root": 1', '"root": [[]]'), "no valid"),
    ],
    ids=["too few", "shape", "cut in the nodes", "cut in a tensor", "root"],
)
def test_damaged_metadata_is_refused(section, message):
    with pytest.raises(SourceError, match=message):
        read(BY_INDEX + section)


def test_absent_constants_are_an_error_by_default():
    with pytest.raises(
        SourceError, match=r":2:\d+: .*2 constants.*metadata[\s\S]*--missing-weights"
    ):
        read(BY_INDEX)


def test_absent_constants_as_inputs():
    inputs = {**X, "arr_0": CONSTANTS[0], "arr_1": W}
    assert interpret(BY_INDEX, inputs, missing_weights="inputs") == [[[8, 18]]]
    port = read(BY_INDEX, missing_weights="inputs").interface.inputs[-1]
    assert (port.name, port.kind, port.shape) == ("arr_1", "weight", (2, 3))


def test_absent_constants_are_kept_for_inspection():
    (stored,) = read(BY_INDEX, missing_weights="keep").stored_weights()
    assert (stored.name, stored.weight.state, stored.weight.shape) == ("arr_1", "absent", (2, 3))


def test_random_constants_are_seeded_and_suit_their_use():
    text = """def @main(%x: Tensor[(1, 3), float32]) {
      %0 = fn (%variance: Tensor[(64, 1), float32]) { rsqrt(add(%variance, 1e-05f)) };
      %1 = multiply(%x, %0(meta[relay.Constant][0]));
      %2 = take(%1, meta[relay.Constant][1] /* ty=Tensor[(64), int32] */, axis=0, mode="fast");
      %3 = add(%2, meta[relay.Constant][2]);
      dyn.reshape(%3, meta[relay.Constant][3] /* ty=Tensor[(2), int64] */)
        /* ty=Tensor[(2, 96), float32] */
    }"""
    first, second = (interpret(text, X, missing_weights="random") for _ in range(2))
    assert first == second
    assert np.shape(first) == (1, 2, 96)
    assert np.isfinite(first).all()
    assert "4 constants" in warnings_of(text, missing_weights="random")[0]
    with pytest.raises(SourceError, match="decides a shape"):
        read(text.replace("(2, 96)", "(?, ?)"), missing_weights="random")


SIZES = "meta[relay.Constant][0] /* ty=Tensor[(2), int32] */"
SCALES = "meta[relay.Constant][0] /* ty=Tensor[(2), float32] */"
IMAGE = "def @main(%x: Tensor[(1, 1, 2, 2), float32], %n: Tensor[(2), int32]) {{ {} }}"
HEIGHT_AND_WIDTH = "strided_slice(shape_of(%x), begin=[2], end=[4], strides=[1])"


@pytest.mark.parametrize(
    "body",
    [
        f"dyn.image.resize2d(%x, {SIZES})",
        f"dyn.image.resize2d(%x, multiply({HEIGHT_AND_WIDTH}, {SIZES}))",
        f'dyn.image.resize2d(%x, cast(floor(multiply(cast(%n, dtype="float32"), {SCALES})),'
        ' dtype="int32"))',
        f'dyn.image.resize2d(%x, cast(sqrt({SCALES}), dtype="int32"))',
        f"(dyn.tile(%x, add(%n, {SIZES})), take(%x, {SIZES}))",
        f"dyn.reshape(%x, if (less(take(%n, 0), 1)) {{ %n }} else {{ {SIZES} }})",
        f'arange(0, sum({SIZES}), 1, dtype="int32")',
        f"unravel_index(%n, {SIZES})",
        f"if (less(sum({SIZES}), 1)) {{ %x }} else {{ negative(%x) }}",
    ],
)
def test_no_random_constant_decides_a_shape(body):
    with pytest.raises(SourceError, match="`arr_0` decides a shape"):
        read(IMAGE.format(body), missing_weights="random")


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (f"dyn.reshape(%x, shape_of(add(%x, {SCALES})))", (1, 1, 2, 2)),
        (
            f'arange(-4, sum(cast(less(multiply(%x, {SCALES}), 0f), dtype="int32")), 1,'
            ' dtype="int32")',
            (4,),
        ),
    ],
)
def test_a_weight_before_a_computed_size_may_be_random(body, shape):
    inputs = {"x": np.ones((1, 1, 2, 2)), "n": [1, 1]}
    assert np.shape(interpret(IMAGE.format(body), inputs, missing_weights="random")[0]) == shape


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ("nn.dense(%x, %w)", True),
        ("nn.dense(%x, multiply(transpose(%w), 2f))", True),
        ("nn.matmul(%x, %w)", True),
        ("nn.bias_add(%x, take(%w, 0, axis=0))", True),
        ("add(%x, %w)", False),
        ("nn.dense(%w, %w)", False),
        ('nn.dense(%x, reshape_like(ones(shape=[4], dtype="float32"), %w))', False),
        ("nn.batch_matmul(expand_dims(%x, axis=0), expand_dims(%w, axis=0), transpose_b=1)", False),
    ],
)
def test_a_weight_that_stays_an_input_is_a_warning(body, warns, saved):
    text = f"def @main(%x: Tensor[(2, 2), float32], %w: Tensor[(2, 2), float32]) {{ {body} }}"
    found = [
        warning for warning in warnings_of(text) if "`w`" in warning and "--weights" in warning
    ]
    assert len(found) == warns
    assert not warnings_of(text, weights=saved({"w": W[:, :2]}))


@pytest.mark.parametrize("name", ["net.relay", "net.txt", "net.relay.txt", "net"])
def test_the_params_file_beside_a_module_is_read(name, tmp_path):
    (tmp_path / name).write_text(BY_NAME)
    (tmp_path / "net.params").write_bytes(files.params_bytes({"w": W}))
    (tmp_path / "other.params").write_bytes(files.params_bytes({"w": -W}))
    session = ir2onnx.load(tmp_path / name)
    assert session(**X)["output_0"].tolist() == [[-2, -2]]


@pytest.mark.parametrize("units", [-1, 2**62])
def test_an_impossible_size_is_not_given_to_a_random_constant(units):
    call = f"nn.dense(%x, meta[relay.Constant][0], units={units})"
    with pytest.raises(SourceError, match="does not fix its shape"):
        interpret(
            f"def @main(%x: Tensor[(1, 3), float32]) {{ {call} }}", X, missing_weights="random"
        )


@pytest.mark.parametrize(
    "index",
    [
        "take({0}, %i, axis=0)",
        "add(take({0}, %i, axis=0), {1})",
        "where(less(%i, 1i64), {0}, floor_divide(%i, {1}))",
        "reshape(gather({0}, %i, axis=0), newshape=[-1])",
    ],
)
def test_random_tables_of_indices_stay_in_range(index):
    tables = (f"meta[relay.Constant][{n}] /* ty=Tensor[(16), int64] */" for n in range(2))
    text = (
        "def @main(%x: Tensor[(1), float32], %i: Tensor[(16), int64]) "
        f"{{ gather(%x, {index.format(*tables)}, axis=0) }}"
    )
    inputs = {"x": [7], "i": [0] * 16}
    assert interpret(text, inputs, missing_weights="random") == [[7] * 16]


@pytest.mark.parametrize(
    "reader",
    ["text", "metadata", "json", "pickle", "library-graph", "params", "npz", "safetensors"],
)
def test_damaged_inputs_raise_only_our_error(reader, tmp_path):
    target = fuzz_relay.targets(tmp_path)[reader]
    for seed in target.seeds:
        assert fuzzing.fault(target, seed) is None
    assert not any(fuzzing.fault(target, data) for data in islice(fuzzing.mutants(target, 0), 100))
