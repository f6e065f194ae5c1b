"""The text of every release, and what surrounds it."""

import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions
from relay2onnx.program import calls_in
from relay2onnx.read import read as read_file
from tests.support.relay_files import interpret, read, warnings_of

T = "Tensor[(2), float32]"
X = {"x": np.array([-1, 2], np.float32)}
MAIN = f"def @main(%x: {T}) {{\n  %0 = nn.relu(%x);\n  %1 = add(%0, 1f);\n  multiply(%1, 2f)\n}}\n"
OTHER = f"def @main(%x: {T}) {{ %0 = @f(%x); %0 }}\ndef @f(%y: {T}) {{ negative(%y) }}\n"
BODY = "%0 = nn.relu(%x)\n%1 = add(%0, 1f)\nmultiply(%1, 2f)"

VARIANTS = {
    "no header": MAIN,
    "header": '#[version = "0.0.5"]\n' + MAIN,
    "tight header": '#[version="0.0.5"]' + MAIN,
    "old header": "v0.0.4\n" + MAIN,
    "one line": " ".join(MAIN.split()),
    "notes": MAIN.replace(";", "; # then (maybe)\n  #%9 = exp(%x);"),
    "an old version in a note": MAIN + "# " + " ".join(MAIN.replace("1f", "5f").split()),
    "after a heading": "## after fusion: " + " ".join(MAIN.split()),
    "a node that is printed after its use": MAIN.replace("%0 = nn.relu(%x);", "").replace(
        "  multiply", "  %0 = nn.relu(%x);\n  multiply"
    ),
    "no semicolons": MAIN.replace(";", ""),
    "bare function": f"v0.0.1\nfn (%x: Tensor[(2,), float32]) -> {T} {{\n{BODY}\n}}",
    "named bare function": f"v0.0.1\n%2 = fn (%x: {T}) {{\n{BODY}\n}}\n%2",
    "free variable": f"free_var %x: {T};\n{BODY}",
    "late free variable": f"%9 = negative(1f);\nfree_var %x: {T}\n{BODY}",
    "comments": MAIN.replace(";", f" /* from_string */ /* ty={T} span=a/b;c(:0:0 */; // {{"),
    "line comments": MAIN.replace(";", f" // ty={T}"),
    "lets": MAIN.replace("%0 =", f"let %a: {T} =").replace("%0", "%a"),
    "shadowing": MAIN.replace("%0 =", "let %x =").replace("%0", "%x"),
    "nested calls": f"def @main(%x: {T}) {{ multiply(add(nn.relu(%x), 1f), 2f) }}",
    "block as a value": MAIN.replace("nn.relu(%x)", "( let %a = nn.relu(%x); %a )"),
    "tuples": MAIN.replace("%0 = nn.relu(%x)", "%5 = (%x, (nn.relu(%x),), ()); %0 = %5.1.0"),
    "devices": MAIN.replace(
        f"%x: {T}",
        "%x {virtual_device=VirtualDevice(target=Target(keys={'cpu'}))}: "
        f'{T}, executor=meta[Executor][0], relay.reshape_only=1, names=["a"]',
    ).replace("relu(%x)", "relu(on_device(%x, virtual_device=meta[VirtualDevice][0]))"),
    "prelude": "type List[A] {\n Cons(A, List[A]),\n Nil,\n}\n"
    "def @hd[A](%l: List[A], %f: fn (A) -> A) -> A { match? (%l) { Cons(%h: A, _) => { %h }, } }\n"
    + MAIN,
    "unused damage": "def @other(%y: float32) { add(%y, $$) }\n" + MAIN,
    "dead data type": MAIN.replace("%0 =", "%7 = Cons(%x, Nil); %0 ="),
    "prose": f"Does def @main(...) fail? http://a.b\n{MAIN}\nIs it def @main(x) or `%0 = f(`?",
    "prose around a function": f"The fn (sic):\nfn (%x: {T}) {{ {BODY} }}\nWhy is %1 = odd?",
    "log": f"Running pass: {{}} A\n{OTHER}\n[1:2] PrintIR():\n{MAIN}/* omitted */",
    "log of functions": f"fn (%x: {T}) {{ %x }}\nafter:\nfn (%x: {T}) {{ {BODY} }}",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_gives_the_same_result(name):
    assert interpret(VARIANTS[name], X) == [[2, 6]]


def test_a_file_is_unwrapped_and_listed(tmp_path):
    path = tmp_path / "dump.TXT"
    path.write_text(f"Here it is:\n```\n{MAIN}```\n", encoding="utf-16")
    program = read_file(path, ReadOptions(), Diagnostics())
    assert program.files == (path,)
    assert [(site.name, site.op, site.span.line) for site in program.sites()] == [
        ("%0", "nn.relu", 4),
        ("%1", "add", 5),
        ("%result", "multiply", 6),
    ]


def test_a_log_says_which_module_is_taken():
    (warning,) = warnings_of(f"{MAIN}next\n{MAIN}{OTHER}")
    assert "m.relay:12:1" in warning
    assert "3 modules" in warning
    assert interpret(f"{MAIN}next\n{OTHER}", X) == [[1, -2]]


def test_prose_between_functions_does_not_split_a_module():
    assert not warnings_of(OTHER.replace("\n", "\n... and then:\n"))


@pytest.mark.parametrize(
    "name",
    ["aten::_conv_0.weight", "input.1", "input_1:0", "a/b;c/d", "x-1", "in[0]", "my input", "é"],
)
def test_odd_names(name):
    text = f"def @main(%{name}: {T}) {{ %0 = (%{name}, 1); negative(%0.0) }}"
    assert interpret(text, {name: X["x"]}) == [[1, -2]]


def test_the_longest_declared_name_wins_over_a_projection():
    text = "def @main(%a: (int32, int32), %a.0: int32) { (%a.0, %a.1) }"
    assert [port.name for port in read(text).interface.inputs] == ["a_0", "a_1", "a.0"]
    assert interpret(text, {"a_0": 1, "a_1": 2, "a.0": 3}) == [3, 2]


@pytest.mark.parametrize(
    ("literal", "dtype", "value"),
    [
        ("1", "int32", 1),
        ("-3i64", "int64", -3),
        ("7i16", "int16", 7),
        ("1 /* ty=int64 */", "int64", 1),
        ("5000000000", "int64", 5_000_000_000),
        ("2f", "float32", 2),
        ("1e+06f", "float32", 1e6),
        ("0.5f16", "float16", 0.5),
        ("0.1f64", "float64", 0.1),
        ("0.1 /* ty=float64 */", "float64", 0.1),
        ("-inff", "float32", -np.inf),
        ("nanf", "float32", np.nan),
        ("True", "bool", True),
    ],
)
def test_literals(literal, dtype, value):
    (result,) = read(f"def @main() {{ {literal} }}").body.results
    np.testing.assert_array_equal(result, np.array(value, dtype), strict=True)


def test_attribute_values():
    text = 'def @main() { f(a=[[1, -2i64], []], b=None, c="x", d=1f, e=(nullptr), dtype="void") }'
    assert calls_in(read(text).body)[0].attributes == {
        "a": [[1, -2], []],
        "b": None,
        "c": "x",
        "d": 1.0,
        "e": None,
        "dtype": "",
    }


@pytest.mark.parametrize("size", ["?", "meta[tir.Any][0]", "n", "(n*2)"])
def test_flexible_sizes_can_be_made_static(size):
    text = f"def @main(%x: Tensor[({size}, 4i64), int8]) {{ %x }}"
    assert read(text).interface.inputs[0].shape == (None, 4)
    assert read(text, input_shape={"x": (3, 4)}).interface.inputs[0].shape == (3, 4)


def test_a_long_let_chain_needs_no_recursion():
    lets = "".join(f"let %v{i + 1} = add(%v{i}, 1);\n" for i in range(5000))
    assert interpret(f"def @main(%v0: int32) {{ {lets} %v5000 }}", {"v0": 1}) == [5001]


def test_every_cut_is_refused_and_partial_keeps_the_whole_statements():
    for end in range(MAIN.index("%x"), MAIN.rindex("}")):
        with pytest.raises(SourceError, match="--partial"):
            read(MAIN[:end])
    for end, result in ("add(%", [0, 2]), ("multi", [1, 3]), ("2f)", [2, 6]):
        cut = MAIN[: MAIN.index(end) + len(end)]
        assert interpret(cut, X, partial=True) == [result]
        assert "cut off" in warnings_of(cut, partial=True)[0]


def test_a_bare_text_that_ends_in_a_name_is_not_taken_as_whole():
    with pytest.raises(SourceError, match="cut off"):
        read("free_var %x: int32;\n%1 = negative(%x);\n%11 = negative(%1);\n%1")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("just words", {}, "no Relay function"),
        (MAIN.replace("(%0,", "(%ghost,"), {}, r"m.relay:3:12: .*`%ghost` is not defined"),
        (MAIN.replace("1f", "1f 2f"), {}, r":3:\d+: .*expected `,` or `\)`"),
        (MAIN.replace("1f", "300i8"), {}, "not a value of type int8"),
        (MAIN.replace("1f", "a=1, a=2"), {}, "`a` is given twice"),
        (MAIN.replace("1f", "f(" * 5000), {}, "nested deeper"),
        (MAIN.replace("1f", "(" * 5000), {}, "nested deeper"),
        (MAIN.replace("1f", "if (%x) {" * 5000), {}, "nested deeper"),
        (MAIN.replace("1f", "fn () {" * 5000), {}, "nested deeper"),
        (MAIN.replace("1f", "Some(%x)"), {}, ":3:.*algebraic data type"),
        (MAIN.replace("1f", "Cons(%x, Nil)"), {}, ":3:.*a list is used here"),
        (MAIN.replace("1f", "match (%x) { _ => { %x } }"), {}, ":3:.*`match`"),
        (MAIN.replace("1f", "ref_read(ref(%x))"), {}, ":3:.*mutable reference"),
        (MAIN.replace("1f", "%x.0"), {}, "not a tuple"),
        (MAIN.replace("1f", "(%x,).1"), {}, "field 1 of a tuple of 1"),
        (MAIN.replace("1f", "@g(%x)"), {}, "no function `@g`"),
        (MAIN.replace("1f", "@main"), {}, "function is used as a value"),
        (MAIN.replace("float32", "bfloat16"), {}, "`x` has the type .*bfloat16"),
        ("def @main() { () }", {}, "returns no tensor"),
        (OTHER.replace("main", "g"), {}, r"no `@main`[\s\S]*--function.*`g`, `f`"),
        (MAIN, {"function": "other"}, r"`@other`[\s\S]*`main`"),
        (MAIN, {"outputs": ("logits",)}, "`logits`"),
        (MAIN, {"input_shape": {"img": (2,)}}, "`img`, which is not an input"),
        (MAIN, {"input_shape": {"x": (2, 1)}}, r"rank 2, but it is a Tensor\[\(2\)"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_refusals(text, options, message):
    with pytest.raises(SourceError, match=message):
        read(text, **options)


def test_function_and_outputs_choose_a_part():
    assert interpret(OTHER, {"y": X["x"]}, function="@f") == [[1, -2]]
    program = read(MAIN, outputs=("%1", "0", "output_0"))
    assert program.interface.outputs == ("1", "0", "output_0")
    assert interpret(MAIN, X, outputs=("%1", "0")) == [[1, 3], [0, 2]]


def test_outputs_cut_away_what_cannot_be_converted_and_unused_inputs():
    text = f"def @main(%x: {T}, %y: {T}) {{ %0 = split(%x, indices_or_sections=2); Cons(%0, %y) }}"
    assert read(text, outputs=("0",)).interface.outputs == ("0_0", "0_1")
    assert interpret(text, X, outputs=("0.1",)) == [[2]]


@pytest.mark.parametrize("comment", [f"/*{T}*/", f"/* ty = {T} */", f"/* type: {T} */", f"# {T}\n"])
def test_type_comments_as_people_write_them(comment):
    text = f"def @main(%x {comment}) {{ nn.relu(%x) /* Tensor[(9), int8] is wrong */ }}"
    assert interpret(text, X) == [[0, 2]]


def test_nodes_that_use_each_other_are_refused():
    with pytest.raises(SourceError, match="nested deeper"):
        read("def @main() { %0 = %1; %1 = %0; %1 }")
