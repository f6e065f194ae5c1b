"""Inlining, branches, loops, old names, and what is inferred where the text has lost it."""

from contextlib import nullcontext

import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from irsource.source import Source
from relay2onnx.normalize.size_limit import check_inlined_size
from relay2onnx.program import While, calls_in, walk
from relay2onnx.text.modules import parse_module
from tests.support.relay_files import interpret, metadata, read

INIT_OP = "meta[relay.attrs.InitOpAttrs][0]"


def main(body, parameters="%n: int32", before=""):
    return f"{before}\ndef @main({parameters}) {{\n{body}\n}}"


def test_inlined_names_are_unique_and_dead_code_is_gone():
    twice = "def @f(%a: int32) { %0 = negative(%a); %9 = wobble(%a); add(%0, 1) }"
    program = read(main("%1 = @f(%n); %2 = @f(%1); (%2, %1)", before=twice))
    assert [site.name for site in program.sites()] == ["%0", "%1", "%0#2", "%2"]


def test_unused_fields_have_no_name():
    program = read(
        main("%0 = split(%x, indices_or_sections=[1, 2]); %0.1", "%x: Tensor[(3), int8]")
    )
    assert calls_in(program.body)[0].results == (None, "%0.1", None)


def test_closures_and_functions_as_arguments():
    twice = "def @twice(%f: fn (int32) -> int32, %a: int32) { %f(%f(%a)) }"
    body = "%0 = fn (%b: int32) { multiply(%b, %n) }; @twice(%0, 2)"
    assert interpret(main(body, before=twice), {"n": 3}) == [18]


def test_a_node_printed_in_one_branch_is_shared_with_the_rest():
    body = """%2 = if (less(%n, 0)) { %0 = negative(%n); %1 = add(%0, 10); (%1, %n) }
    else { (%0, %n) };
    (%2.0, %2.1, %1)"""
    assert interpret(main(body), {"n": -1}) == [11, -1, 11]
    assert interpret(main(body), {"n": 4}) == [-4, 4, 6]
    with pytest.raises(SourceError, match="only inside a branch"):
        read(main("if (less(%n, 0)) { %0 = negative(%n); %0 } else { %n }"), outputs=("0",))


STEP = "%go(add(%i, 1), add(%s, %i))"
LOOPS = {
    "call first": f"if (less(%i, %n)) {{ {STEP} }} else {{ %s }}",
    "call last": f"if (greater_equal(%i, %n)) {{ %s }} else {{ {STEP} }}",
    "a-normal form": "let %c = less(%i, %n); "
    f"let %r = if (%c) {{ let %t = {STEP}; %t }} else {{ %s }}; %r",
    "work before the test": "%0 = add(%s, %i); "
    "if (less(%i, %n)) { %go(add(%i, 1), %0) } else { subtract(%0, %i) }",
    "two exits": "if (less(%i, %n)) "
    f"{{ if (less(%i, 99)) {{ {STEP} }} else {{ -1 }} }} else {{ %s }}",
    "two calls": "if (less(%i, %n)) { if (equal(%i, 0)) { %go(1, %s) } else { "
    f"{STEP} }} }} else {{ %s }}",
    "call through a helper": f"%0 = fn () {{ {STEP} }}; if (less(%i, %n)) {{ %0() }} else {{ %s }}",
    "nested": "let %in = fn (%j: int32, %t: int32) "
    "{ if (less(%j, %i)) { %in(add(%j, 1), add(%t, 1)) } "
    "else { %go(add(%i, 1), %t) } }; if (less(%i, %n)) { %in(0, %s) } else { %s }",
}


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize(("n", "total"), [(0, 0), (5, 10)])
def test_tail_recursion_is_a_loop(name, n, total):
    text = main(f"let %go = fn (%i: int32, %s: int32) {{ {LOOPS[name]} }}; %go(0, 0)")
    assert interpret(text, {"n": n}) == [total]


def test_global_loops_carry_only_what_changes():
    functions = """def @a(%i: int32, %t: (int32, int32))
    { if (less(%i, %t.1)) { @b(%i, %t) } else { %t } }
    def @b(%j: int32, %u: (int32, int32)) { @a(add(%j, 1), (multiply(%u.0, 2), %u.1)) }"""
    text = main("@a(0, (1, %n))", before=functions)
    assert interpret(text, {"n": 4}) == [16, 4]
    (loop,) = (s for s in walk(read(text).body) if isinstance(s, While))
    assert loop.carried == ("%i", "%t")


def test_arguments_that_swap_are_both_carried():
    swap = """def @f(%i: int32, %a: int32, %b: int32)
    { if (less(%i, 3)) { @f(add(%i, 1), %b, %a) } else { %a } }"""
    assert interpret(main("@f(0, %n, 7)", before=swap), {"n": 1}) == [7]


def chain(first, step, count):
    return first + "".join(step.format(i=i, j=i + 1) for i in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (main("if (less(%n, 1)) { 1 } else {\nadd(@main(%n), 1) }"), ":4:5: .*not the last thing"),
        (main("@main(%n)"), "never ends"),
        (main("if (less(%n, 1)) { (1, 2) } else { 1 }"), "not tuples of one form"),
        (main("@main(%n, 1)"), "takes 1 arguments, but is given 2"),
        (main("%n(1)"), "not a known function"),
        (main("split(%n, indices_or_sections=0)"), "positive integer"),
        (main(f"nn.pad(%n, 0, pad_width=[[{2**70}, 0]])"), "does not fit in 64 bits"),
        (main("nn.dropout(%n) /* ty=int32 */"), "tuple of 2"),
        (
            main(
                "@f60(%n)",
                before=chain("def @f0(%x) { sin(%x) }", "def @f{j}(%x) {{ @f{i}(@f{i}(%x)) }}", 60),
            ),
            "limit of 1,000,000 nodes",
        ),
        (
            main(
                "@f500(%n)",
                before=chain("def @f0(%x) { %x }", "def @f{j}(%x) {{ %0 = @f{i}(%x); %0 }}", 500),
            ),
            "nested deeper",
        ),
        (main(chain("%0 = %n;", "%{j} = (%{i},);", 500) + "%500"), "nested deeper"),
    ],
    ids=lambda value: value[-24:],
)
def test_refusals(text, message):
    with pytest.raises(SourceError, match=message):
        read(text)


def test_a_literal_with_no_suffix_joins_a_64_bit_shape():
    text = main("concatenate((%x, expand_dims(7, axis=0)))", "%x: Tensor[(1), int64]")
    assert interpret(text, {"x": [2**40]}) == [[2**40, 7]]


@pytest.mark.parametrize(("doublings", "fits"), [(19, True), (20, False)])
def test_the_limit_counts_operators(doublings, fits):
    steps = chain("def @f0(%x) { sin(%x) }", "def @f{j}(%x) {{ @f{i}(@f{i}(%x)) }}", doublings)
    functions = parse_module(Source("", steps), False, Diagnostics()).functions
    with nullcontext() if fits else pytest.raises(SourceError, match="1,000,000"):
        check_inlined_size(functions[f"f{doublings}"], functions)


@pytest.mark.parametrize(
    ("old", "op", "literals", "attributes"),
    [
        ("nn.pad(%x, pad_value=2, pad_width=[[1, 1]])", "nn.pad", [2], {"pad_width": [[1, 1]]}),
        (
            "scatter_add(%x, %x, %x, axis=1)",
            "scatter_elements",
            [],
            {"axis": 1, "reduction": "add"},
        ),
        ("nn.batch_matmul(%x, %x)", "nn.batch_matmul", [], {"transpose_b": True}),
        ("nn.upsampling(%x, scale=2)", "nn.upsampling", [], {"scale_h": 2, "scale_w": 2}),
        ("contrib.adaptive_avg_pool2d(%x)", "nn.adaptive_avg_pool2d", [], {}),
        ("reshape(%x, %x, newshape=[1])", "reshape", [], {"newshape": [1]}),
        (
            "qnn.dequantize(%x, input_scale=0.5f, input_zero_point=3)",
            "qnn.dequantize",
            [0.5, 3],
            {},
        ),
        (
            'nn.conv2d_transpose(%x, %x, kernel_layout="HWIO")',
            "nn.conv2d_transpose",
            [],
            {"kernel_layout": "HWOI"},
        ),
        (
            'image.resize(%x, method="BILINEAR", align_corners=True)',
            "image.resize2d",
            [],
            {
                "method": "linear",
                "coordinate_transformation_mode": "align_corners",
                "rounding_method": "",
            },
        ),
        (
            'image.resize(%x, method="nearest_neighbor")',
            "image.resize2d",
            [],
            {
                "method": "nearest_neighbor",
                "coordinate_transformation_mode": "asymmetric",
                "rounding_method": "",
            },
        ),
    ],
)
def test_old_operator_names(old, op, literals, attributes):
    (call,) = calls_in(read(main(f"stop_fusion({old})", "%x: float32", "v0.0.4")).body)
    assert (call.op, call.attributes) == (op, attributes)
    assert [operand for operand in call.operands if not isinstance(operand, str)] == literals


@pytest.mark.parametrize(
    ("header", "section", "mode", "warnings"),
    [
        ("v0.0.3", "", "asymmetric", 0),
        ("v0.0.4", "", "asymmetric", 1),
        ("v0.0.4", metadata(version="0.7.dev1"), None, 0),
        ("", "", None, 0),
    ],
    ids=["before 0.6", "unknown", "after 0.6", "no header"],
)
def test_the_default_of_an_old_resize(header, section, mode, warnings):
    diagnostics = Diagnostics()
    (call,) = calls_in(read(main("image.resize(%n)", before=header) + section, diagnostics).body)
    assert call.attributes.get("coordinate_transformation_mode") == mode
    assert len(diagnostics.warnings) == warnings


def test_a_literal_with_no_suffix_follows_the_other_operand():
    text = main("(add(%i, 1), multiply(0.1, %f))", "%i: int64, %f: float64")
    assert interpret(text, {"i": 2**40, "f": 1.0}) == [2**40 + 1, 0.1]


SQUARE = np.array([[[1, 2], [3, 4]]], np.float32)
PLAIN, TRANSPOSED = [[[7, 10], [15, 22]]], [[[5, 11], [11, 25]]]
MATRICES = "%a: Tensor[(1, 2, 2), float32], %b: Tensor[(1, 1, 2), float32]"
LOST = "meta[relay.attrs.BatchMatmulAttrs][0]"
BARE = "nn.batch_matmul(%a, %a)"


@pytest.mark.parametrize(
    ("text", "result", "warning"),
    [
        (main(BARE, MATRICES), PLAIN, "which TVM"),
        (main(BARE, MATRICES) + metadata(), PLAIN, None),
        (main(BARE, MATRICES) + metadata(version="0.7.0"), TRANSPOSED, None),
        (main(f"({BARE}, nn.batch_matmul(%a, %b))", MATRICES), TRANSPOSED, None),
        (main(f"nn.batch_matmul(%a, %a, {LOST})", MATRICES), TRANSPOSED, "lost with the metadata"),
        (
            main(f"nn.batch_matmul(%b, %b, {LOST}) /* ty=Tensor[(1, 2, 2), float32] */", MATRICES),
            [[[1, 2], [2, 4]]],
            None,
        ),
    ],
)
def test_batch_matmul_with_no_attributes(text, result, warning):
    diagnostics = Diagnostics()
    assert interpret(text, {"a": SQUARE, "b": SQUARE[:, :1]}, diagnostics)[0] == result
    assert [warning in found.message for found in diagnostics.warnings] == [True] * bool(warning)


VECTOR = "%x: Tensor[(4), int32]"


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            "split(%x, indices_or_sections=[meta[runtime.BoxInt][0]]) "
            "/* ty=(Tensor[(1), int32], Tensor[(3), int32]) */",
            [[3], [2, 1, 0]],
        ),
        (
            "split(%x, indices_or_sections=meta[runtime.BoxInt][0]) "
            "/* ty=(Tensor[(?), int32], Tensor[(?), int32]) */",
            [[3, 2], [1, 0]],
        ),
        ("scatter(%x, %x, %x, meta[relay.attrs.ScatterAttrs][0])", [[0, 1, 2, 3]]),
        (f"broadcast_to(%x, {INIT_OP}) /* ty=Tensor[(2, 4), int32] */", [[[3, 2, 1, 0]] * 2]),
        (f"full(7, {INIT_OP}) /* ty=Tensor[(2), int32] */", [[7, 7]]),
        (f"dyn.broadcast_to(5, shape_of(%x), {INIT_OP})", [[5] * 4]),
        (
            "reshape(%x, newshape=meta[relay.Constant][0]) /* ty=Tensor[(?, 2), int32] */",
            [[[3, 2], [1, 0]]],
        ),
        (
            "dyn.expand_dims(%x, 0, meta[relay.attrs.DynExpandDimsAttrs][0]) "
            "/* ty=Tensor[(?, ?), int32] */",
            [[[3, 2, 1, 0]]],
        ),
    ],
)
def test_lost_attributes_that_the_types_give(call, result):
    assert interpret(main(call, VECTOR), {"x": [3, 2, 1, 0]}) == result


@pytest.mark.parametrize(
    "call",
    [
        "cumsum(%x, meta[relay.attrs.ScanopAttrs][0]) /* ty=Tensor[(4), int32] */",
        "split(%x, indices_or_sections=[meta[runtime.BoxInt][0]])",
        f"nn.batch_matmul(%x, %x, {LOST})",
    ],
)
def test_other_lost_attributes_are_refused(call):
    with pytest.raises(SourceError, match=r":3:1: .*lost[\s\S]*write them into the call"):
        interpret(main(call, VECTOR), {"x": [3, 2, 1, 0]})


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("nn.conv2d(%x, %w, groups=2, channels=8, kernel_size=[1, 3])", (8, 2, 1, 3)),
        (
            "nn.conv2d(%x, %w, channels=2, kernel_size=[1, 1], "
            'data_layout="NHWC", kernel_layout="HWIO")',
            (1, 1, 6, 2),
        ),
        ("nn.conv2d_transpose(%x, %w, channels=3, kernel_size=[2, 2])", (4, 3, 2, 2)),
        ("nn.dense(%x, %w, units=7)", (7, 6)),
        ("nn.bias_add(%x, %w, axis=2)", (5,)),
        ("nn.layer_norm(%x, %w, %w)", (6,)),
    ],
)
def test_an_untyped_parameter_gets_its_type_from_its_use(call, shape):
    program = read(f"free_var %x: Tensor[(1, 4, 5, 6), float64]; free_var %w; {call}")
    assert [(port.dtype, port.shape) for port in program.interface.inputs[1:]] == [
        ("float64", shape)
    ]


def test_a_broadcast_does_not_fix_a_shape():
    text = "free_var %x: int32; free_var %w; add(%x, %w)"
    inputs = {"x": 1, "w": [1, 2]}
    with pytest.raises(SourceError, match="--input-shape w="):
        interpret(text, inputs)
    assert interpret(text, inputs, input_shape={"w": (2,)}) == [[2, 3]]
