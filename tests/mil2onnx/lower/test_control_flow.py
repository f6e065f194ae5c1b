"""Branches, loops, states and lists."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from irsource.errors import SourceError
from tests.support.mil_programs import convert, program

PAIR = "tensor<fp32, [2]>"
LIST = "list<tensor<fp32, [?]>, ?>"
X = np.float32([1, 2])


def counting_loop(kind, initial, body):
    """Runs `body`, which makes `next` from `v` and `i`, `n` times. The result is `last`."""
    return f"""
        int32 count, {kind} last = while_loop(loop_vars = (int32(0), {initial}))
        block0(int32 j, {kind} u) {{
            bool more = less(x = j, y = n);
        }} -> (more)
        block1(int32 i, {kind} v) {{
            int32 after = add(x = i, y = int32(1));
            {body}
        }} -> (after, next);"""


@pytest.mark.parametrize(
    ("flag", "y", "state"), [(True, [11, 22], [1, 2]), (False, [1, 2], [10, 20])]
)
def test_a_branch_writes_its_state_only_when_taken(flag, y, state):
    text = f"""
        {PAIR} y = cond(pred = p)
        block0() {{
            {PAIR} old = read_state(input = s);
            write_state(input = s, data = x);
            {PAIR} sum = add(x = old, y = x);
        }} -> (sum)
        block1() {{ }} -> (x);"""
    model = convert(program(text, {"p": "bool", "x": X, "s": f"state<{PAIR}>"}))
    assert_array_equal(model(flag, X, 10 * X), [y, state])


@pytest.mark.parametrize("steps", [0, 3])
def test_a_loop_carries_the_states_that_it_writes(steps):
    body = f"""
        {PAIR} old = read_state(input = s);
        {PAIR} new = add(x = old, y = v);
        write_state(input = s, data = new);
        {PAIR} next = mul(x = v, y = fp32(2));"""
    text = counting_loop(PAIR, "x", body) + f"{PAIR} y = read_state(input = s);"
    model = convert(program(text, {"n": "int32", "x": X, "s": f"state<{PAIR}>"}, "last, y"))
    assert_array_equal(model(np.int32(steps), X, X), [X * 2**steps] * 3)


def test_a_loop_variable_may_grow():
    kind = "tensor<fp32, [?]>"
    body = f"{kind} next = concat(values = (v, x), axis = int32(0));"
    model = convert(program(counting_loop(kind, "x", body), {"n": "int32", "x": X}, "last"))
    assert_array_equal(model(np.int32(2), X), [1, 2] * 3)


@pytest.mark.parametrize("size", ["int32(2)", 'string("width")'])
def test_a_list_grows_in_a_loop(size):
    body = f"""
        fp32 factor = cast(x = after, dtype = string("fp32"));
        {PAIR} item = mul(x = x, y = factor);
        {LIST} next = list_write(ls = v, index = i, value = item);"""
    text = f"""
        {LIST} empty = make_list(elem_shape = {size}, init_length = int32(1));
        {counting_loop(LIST, "empty", body)}
        int32 length = list_length(ls = last);
        tensor<fp32, [2, ?]> y = list_gather(ls = last, indices = tensor<int32, [2]>([2, 0]));"""
    length, y = convert(program(text, {"n": "int32", "x": X}, "length, y"))(np.int32(4), X)
    assert length == 4
    assert_array_equal(y, [[3, 6], [1, 2]])


@pytest.mark.parametrize("dtype", ["fp16", "int32", "bool"])
def test_unwritten_entries_are_zeros(dtype):
    kind = f"list<tensor<{dtype}, [2]>, ?>"
    text = f"""
        {kind} empty = make_list(elem_shape = int32(2), init_length = n, dtype = string("{dtype}"));
        {kind} full = list_scatter(ls = empty, indices = tensor<int32, [2]>([3, 1]), value = x);
        tensor<{dtype}, [2]> gap = list_read(ls = full, index = int32(2));
        tensor<{dtype}, [2]> y = list_read(ls = full, index = int32(3));
        int32 length = list_length(ls = full);"""
    x = np.array([[1, 0], [1, 1]], dtype.replace("fp", "float"))
    model = convert(program(text, {"n": "int32", "x": x}, "gap, y, length"))
    for start, length in (0, 4), (6, 6):
        assert [r.tolist() for r in model(np.int32(start), x)] == [[0, 0], [1, 0], length]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("write_state(input = s, data = fp32(1));", "the state is float32"),
        ("write_state(input = x, data = x);", "`input` must be a State"),
        (
            f"""{LIST} a = make_list(elem_shape = int32(3));
            {LIST} c = list_write(ls = a, index = int32(0), value = x);
            {PAIR} z = list_read(ls = c, index = int32(0));
            write_state(input = s, data = z);""",
            r"holds tensors of shape \[3\]",
        ),
    ],
)
def test_misfits_are_refused(statements, message):
    with pytest.raises(SourceError, match=message):
        convert(program(statements, {"x": X, "s": f"state<{PAIR}>"}, "x"))
