"""Lists and tensor arrays, in the lowering and the interpreter, against Python's own lists."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.relay_files import input_names, interpret, read
from tests.support.relay_programs import convert, program_text

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ROW = "take(%x, %i, axis=0)"
FIRST_ROWS = 'take(%x, arange(0, add(%i, 1), 1, dtype="int32"), axis=0)'
STACK = "@tensor_get_data_float32_any_3(@tensor_array_stack_float32_3({}))"


def loop(step, result, initial="Nil"):
    """`%l` is the list, which `step` gives for each `%i` below `%n`."""
    return (
        f"let %loop = fn (%i: int32, %l) {{ if (less(%i, %n)) {{ %loop(add(%i, 1), {step}) }} "
        f"else {{ (%i, %l) }} }};\n%0 = %loop(0, {initial}); let %l = %0.1; {result}"
    )


def assert_both_give(expected, body, n=3, flexible=(), x=X):
    inputs = {"x": x, "n": np.array(n, np.int32)}
    text = program_text(body, flexible, **inputs)
    lowered = convert(text)(*inputs.values())
    expected = [np.asarray(one).tolist() for one in expected]
    assert [one.tolist() for one in (lowered if len(expected) > 1 else [lowered])] == expected
    assert interpret(text, inputs) == expected


@pytest.mark.parametrize("flexible", [(), (3,)])
@pytest.mark.parametrize(
    "constructor",
    ["tensor_constructor_float32_3", "tensor_constructor_float32_3(Tensor[(3), float32])"],
)
def test_results_are_appended_and_stacked(constructor, flexible):
    body = loop(f"@concat(%l, Cons({ROW}, Nil))", STACK.format(f"@map({constructor}, %l)"))
    assert_both_give([X[:3]], body, flexible=flexible)


def test_functions_of_a_list():
    result = "(@length(%l), @hd(%l), @nth(@tl(%l), 1), @rev(@update(%l, 1, @hd(%l))))"
    assert_both_give([3, X[2], X[0], X[[0, 2, 2]]], loop(f"Cons({ROW}, %l)", result))


def test_a_loop_that_never_runs_leaves_the_list_empty():
    assert_both_give([0], loop(f"Cons({ROW}, %l)", "@length(%l)"), n=0)


def test_items_of_different_sizes():
    step = f"if (equal(%i, 1)) {{ %l }} else {{ @concat(%l, Cons({FIRST_ROWS}, Nil)) }}"
    join = "@tensor_array_concat_float32_any_3"
    result = f"({join}(%l), @nth(%l, 1), {join}(@update(%l, 2, @hd(%l))))"
    expected = [X[[0, 0, 1, 2, 0, 1, 2, 3]], X[:3], X[[0, 0, 1, 2, 0]]]
    assert_both_give(expected, loop(step, result), n=4)


def test_half_floats_stay_half():
    body = loop(f"Cons({ROW}, %l)", "copy(@hd(%l)) /* ty=Tensor[(3), float16] */")
    assert_both_give([X[2]], body, x=X.astype(np.float16))


@pytest.mark.parametrize(
    ("suffix", "wrap"), [("float32_3", "tensor_constructor"), ("float32", "tensor1")]
)
def test_tensor_arrays_as_tensorflow_uses_them(suffix, wrap):
    order = 'arange(3, -1, -1, dtype="int32")'
    rows = "@tensor_array_unstack_float32_4_3(%x)"
    source = f"@tensor_array_scatter_{suffix}(@tensor_array_{suffix}(4), {order}, {rows})"
    item = f"negative(@tensor_get_data_float32_3(@tensor_array_read_{suffix}({source}, %i)))"
    step = f"@tensor_array_write_{suffix}(%l, %i, {wrap}_{suffix}({item}))"
    chosen = f'@tensor_array_gather_{suffix}(%l, arange(2, 0, -1, dtype="int32"))'
    body = loop(step, f"({STACK.format('%l')}, {chosen})", f"@tensor_array_{suffix}(%n)")
    assert_both_give([-X[[3, 2, 1]], -X[[1, 2]]], body)


def test_a_tensor_is_split_by_lengths():
    lengths = "stack((subtract(4, %n), %n))"
    pieces = f"@tensor_array_split_float32_any_3(@tensor_array_float32_any_3(2), %x, {lengths})"
    assert_both_give([X[:1], X[1:]], f"%0 = {pieces}; (@nth(%0, 0), @nth(%0, 1))")


def test_a_list_of_fixed_length_may_hold_anything():
    swapped = "Cons(@nth(%l, 1), Cons((add(@hd(%l).0, %x), @hd(%l).1), Nil))"
    body = loop(swapped, "%l", "Cons((%x, 1), Cons((negative(%x), 2), Nil))")
    assert_both_give([0 * X, 2, 3 * X, 1], body)


def test_maps_and_folds_are_unrolled():
    items = "@map(fn (%a) { multiply(%a, %n) }, Cons(1, Cons(10, Nil)))"
    minus = "fn (%a, %b) { subtract(%a, %b) }"
    assert_both_give([67, 73], f"(@foldl({minus}, 100, {items}), @foldr({minus}, 100, {items}))")


def test_another_function_of_the_same_name_is_inlined():
    text = "def @concat(%a, %b) { add(%a, %b) }\ndef @main(%n: int32) { @concat(%n, 2) }"
    assert interpret(text, {"n": 3}) == [5]


def test_inputs_get_back_the_names_that_the_prelude_took():
    prelude = "def @hd[A](%xs: List[A]) { %xs }\ndef @tl[A](%xs1: List[A]) { %xs1 }\n"
    main = "def @main(%xs2: int32, %y1: int32) {{ {} }}"
    assert input_names(read(prelude + main.format("@hd(Cons(%xs2, Nil))"))) == ["xs", "y1"]
    matching = "def @tl(%l) { match (%l) { Cons(%y, _) => { %y } } }\n"
    assert input_names(read(matching + main.format("@hd(Cons(%y1, Nil))"))) == ["xs2", "y"]
    assert input_names(read(prelude + main.format("%xs2"))) == ["xs2", "y1"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (loop("Cons((%i, %i), %l)", "%l"), "a list of tuples"),
        (loop(f"Cons({FIRST_ROWS}, %l)", "%l"), "may differ in shape"),
        (loop("Cons(%i, %l)", "%l", "Cons(%x, Nil)"), "cannot hold both"),
        (loop("Cons(%i, %l)", "@map(fn (%a) { exp(%a) }, %l)"), "`@map` needs a list whose length"),
        ("@hd(Nil)", "read before anything is put into it"),
        ("@nth(Cons(%x, Nil), %x)", "needs one integer"),
    ],
    ids=lambda value: value[-20:],
)
def test_refusals(body, message):
    with pytest.raises(SourceError, match=message):
        convert(program_text(body, x=X, n=np.array(3, np.int32)))
