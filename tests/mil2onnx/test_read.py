import pytest

from irsource.errors import Diagnostics, SourceError
from tests.support import mil_samples as samples
from tests.support.mil_files import compiled, interpret, load, text

TWO_FUNCTIONS = """program(1.3) {
func first<ios18>(fp32 x) { fp32 y = square(x = x); } -> (y);
func second<ios17>(fp32 x) { fp32 y = sqrt(x = x); } -> (y);
}"""


def test_choosing_a_function(tmp_path):
    folder = compiled(tmp_path, TWO_FUNCTIONS)
    program = load(folder, function="second")
    assert program.functions == ("first", "second")
    assert interpret(program, x=9)["y"] == 3
    with pytest.raises(SourceError, match=r"--function.*`first`, `second`"):
        load(folder)
    with pytest.raises(SourceError, match="did you mean `second`"):
        load(folder, function="secnd")
    assert load(compiled(tmp_path, TWO_FUNCTIONS.replace("second", "main"))).function == "main"


def test_bad_names_are_reported_together(tmp_path):
    statements = "fp32 a = relu(x = ghost);\nfp32 a = relu(x = x);\nfp32 b = relu(x = b);"
    with pytest.raises(SourceError) as caught:
        load(compiled(tmp_path, text("fp32 x", statements)))
    assert [(found.span.line, found.message) for found in caught.value.diagnostics] == [
        (4, "`ghost` is not defined"),
        (5, "`a` is defined twice"),
        (6, "`b` is not defined"),
        (7, "`y` is not defined"),
    ]


def test_outputs_drop_what_they_do_not_need(tmp_path):
    folder = compiled(tmp_path, samples.COMPRESSED, samples.WEIGHTS)
    program = load(folder, outputs=("b",))
    assert [site.name for site in program.sites()] == ["q", "b"]
    assert [stored.name for stored in program.stored_weights()] == ["q_quantized_data"]
    with pytest.raises(SourceError, match="--outputs: there is no value `logits`"):
        load(folder, outputs=("logits",))


def test_outputs_keep_the_writes_to_a_state(tmp_path):
    program = load(compiled(tmp_path, samples.FLEXIBLE), outputs=("old",))
    assert [port.name for port in program.interface.inputs] == ["x", "total"]
    assert interpret(program, x=[[1, 2]], total=[10]) == {"old": [10], "total_out": [13]}


def test_a_list_cannot_be_an_output(tmp_path):
    with pytest.raises(SourceError, match="`full` is a list"):
        load(compiled(tmp_path, samples.LOOP), outputs=("full",))


def test_input_shapes_pin_sizes(tmp_path):
    diagnostics = Diagnostics()
    shapes = {"x": (1, 8), "ids": (3,)}
    program = load(compiled(tmp_path, samples.FLEXIBLE), diagnostics, input_shape=shapes)
    x, _, ids = program.interface.inputs
    assert (x.shape, x.ranges, ids.shape, ids.enumerated) == ((1, 8), None, (3,), None)
    assert "not among the shapes" in diagnostics.warnings[0].message


def test_a_static_shape_for_one_input_selects_that_entry_of_the_others(tmp_path):
    choices = '{"a", {{"x", [1]}, {"y", [10]}}}, {"b", {{"x", [2]}, {"y", [20]}}}'
    attributes = f'[FlexibleShapeInformation = tuple<>((("EnumeratedShapes", {{{choices}}})))]'
    source = text("tensor<fp32, [?]> x, tensor<fp32, [?]> y", "", attributes=attributes)
    program = load(compiled(tmp_path, source), input_shape={"x": (2,)})
    assert program.interface.inputs[1].enumerated == ((20,),)


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({"img": (1, 3)}, "no input `img`"),
        ({"x": (3,)}, "has rank 2, not 1"),
        ({"x": (1, 9)}, "from 2 to 8, not 9"),
    ],
)
def test_input_shapes_are_checked(tmp_path, shapes, complaint):
    with pytest.raises(SourceError, match=complaint):
        load(compiled(tmp_path, samples.FLEXIBLE), input_shape=shapes)
