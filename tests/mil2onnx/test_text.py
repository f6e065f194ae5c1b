import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from tests.support import mil_samples as samples
from tests.support.mil_files import compiled, interpret, load, text


def constant(folder, value):
    program = load(compiled(folder, text("", f"tensor y = const()[val = {value}];")))
    return program.body.statements[0].arguments["val"].array


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("fp16(0x1.8p+1)", np.float16(3)),
        ("fp16(0.125000)", np.float16(0.125)),
        ("fp32(-1e-3)", np.float32(-0.001)),
        ("tensor<fp32, []>(-inf)", np.float32("-inf")),
        ("fp16(nan)", np.float16("nan")),
        ("fp32(2)", np.float32(2)),
        ("uint64(18446744073709551615)", np.uint64(2**64 - 1)),
        ("tensor<bool, [2]>([true, false])", np.array([True, False])),
        ("tensor<int4, [2, 1]>([[-8], [7]])", np.int8([[-8], [7]])),
        ("tensor<int32, [2, 2]>([1, 2, // a note (\n 3, 4])", np.int32([[1, 2], [3, 4]])),
        ("tensor<int32, [2, 1, 2]>([[[1, 2]], [[3, 4]]])", np.int32([[[1, 2]], [[3, 4]]])),
        ("tensor<int32, [0]>([])", np.int32([])),
        ("tensor<fp32, [2, 0]>([[], []])", np.float32([[], []])),
        (r'string("a\"b")', np.array('a"b')),
        ('list<string, 2>(["a", "b"])', np.array(["a", "b"])),
    ],
)
def test_literals(tmp_path, value, expected):
    np.testing.assert_array_equal(constant(tmp_path, value), expected, strict=True)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("tensor<int32, [3]>([1, 2])", "has 2 elements"),
        ("tensor<int32, [2, 2]>([[1, 2, 3], [4]])", "differ in length"),
        ("tensor<int32, [2, 3]>([[1, 2], [3, 4], [5, 6]])", r"written as \[3, 2\]"),
        ("tensor<int32, [2]>([1 2])", "commas"),
        ("int8(128)", "no int8"),
        ("tensor<uint2, [1]>([4])", "no uint2"),
        ("int32(1.5)", "no int32"),
        ('int32("1")', "no int32"),
        ("list<string>([" + '"", ' * 9999 + f'"{"a" * 30000}"])', "would pass the limit"),
        ("fp32(one)", "no number"),
        (f"int32({'9' * 40})", "no number"),
        (f"tensor<fp32, [1]>({'[' * 5000}1{']' * 5000})", "nested deeper"),
        ("tensor<fp32, [99999999999, 99999999999, 0]>([])", "no tensor can have"),
        ('tensor<fp32, [2]>(BLOBFILE(path = string("w"), offset = int32(-1)))', "non-negative"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_literals(tmp_path, value, complaint):
    with pytest.raises(SourceError, match=rf"model\.mil:4:\d+: error: .*{complaint}"):
        constant(tmp_path, value)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda program: program,
        lambda program: f"My program(1.3) fails:\n{program}\nAny idea why? }}",
        lambda program: program.replace(" = ", "=").replace(", ", ",").replace("\n", " "),
        lambda program: program.replace('string("', 'tensor<string, []>("').replace("1.3", "1.0"),
        lambda program: program[program.index("func") : program.rindex("}")],
        lambda program: program.replace(" b ", " fp32 ").replace("= b,", "= fp32,"),
    ],
    ids=["clean", "prose", "tight", "old", "bare function", "a name like a type"],
)
def test_variants_of_the_syntax(tmp_path, rewrite):
    program = load(compiled(tmp_path, rewrite(samples.DENSE), samples.WEIGHTS))
    np.testing.assert_array_equal(interpret(program, x=samples.X)["y"], samples.DENSE_RESULT)


def test_an_operator_may_name_its_own_opset(tmp_path):
    source = samples.DENSE.replace("relu(", "relu<ios16>(")
    statements = load(compiled(tmp_path, source, samples.WEIGHTS)).body.statements
    assert [statement.opset for statement in statements] == [18, 18, 16, 18]


def test_sites_have_variable_names_and_lines(tmp_path):
    sites = load(compiled(tmp_path, samples.DENSE, samples.WEIGHTS)).sites()
    assert [(site.name, site.span.text, site.span.line) for site in sites] == [
        ("a", "linear", 5),
        ("b", "relu", 6),
        ("y", "mul", 7),
    ]


@pytest.mark.parametrize(("flag", "row"), [(True, [4, 9]), (False, [2, 3])])
def test_blocks_and_lists(tmp_path, flag, row):
    program = load(compiled(tmp_path, samples.LOOP))
    assert interpret(program, x=[2, 3], flag=flag)["y"].tolist() == [[0, 0], row, row]
    names = [site.name for site in program.sites()]
    assert len(names) == len(set(names))


def test_function_attributes_describe_the_inputs(tmp_path):
    interface = load(compiled(tmp_path, samples.FLEXIBLE)).interface
    x, total, ids = interface.inputs
    assert (x.shape, x.default_shape, x.ranges) == ((1, None), (1, 3), ((1, 1), (2, 8)))
    assert (x.default_value, ids.default_value) == (1.5, None)
    assert ids.enumerated == ((2,), (5,))
    assert (total.kind, total.dtype) == ("state", np.float16)
    assert interface.outputs == ("y", "total_out")


def test_pixel_and_tensor_buffers(tmp_path):
    program = load(compiled(tmp_path, samples.PIXELS))
    (image,) = program.interface.inputs
    assert (image.kind, image.color, image.shape) == ("pixel_buffer", "BGRA", (1, 2, 4))
    planes = interpret(program, image=[[[1, 2, 3, 4], [5, 6, 7, 8]]])["y"]
    assert planes.tolist() == [[[1, 5]], [[2, 6]], [[3, 7]], [[4, 8]]]


def test_every_cut_is_refused_and_partial_keeps_whole_statements(tmp_path):
    whole = samples.DENSE
    for length in range(whole.index("tensor<fp32, [2, 4]> b"), len(whole.rstrip())):
        folder = compiled(tmp_path, whole[:length], samples.WEIGHTS)
        with pytest.raises(SourceError, match="--partial"):
            load(folder)
        expected = "aby"[min(whole[:length].count(";") - 2, 2)]
        assert load(folder, partial=True).interface.outputs == (expected,)


def test_a_cut_may_end_in_prose(tmp_path):
    cut = samples.DENSE[: samples.DENSE.index("mul(")] + "... (and so on)\nThanks!"
    diagnostics = Diagnostics()
    program = load(compiled(tmp_path, cut, samples.WEIGHTS), diagnostics, partial=True)
    assert program.interface.outputs == ("b",)
    assert "cut off" in diagnostics.warnings[0].message


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("relu(x = a)", "relu(x a)", ":6:33: error: expected `=`"),
        ("relu(x = a)", "relu(x = a, x = a)", ":6:.*`x` is given twice"),
        ("ios18", "ios99", "unknown opset `ios99`"),
        ("tensor<fp32, [2, 3]> x", "pixel_buffer<FMT_420v, shape=[2, 3]> x", "FMT_420v"),
        ("tensor<fp32, [2, 3]> x", "list<fp32, 3> x", "is a list"),
        ("relu(x = a);", "cond(pred = a)" + "{ int32 c = cond(pred = a)" * 500, "nested deeper"),
        (samples.DENSE, "hello", "holds no MIL program"),
    ],
    ids=range(7),
)
def test_damage_is_not_taken_for_a_cut(tmp_path, old, new, complaint):
    with pytest.raises(SourceError, match=complaint):
        load(compiled(tmp_path, samples.DENSE.replace(old, new), samples.WEIGHTS), partial=True)
