"""What GroupQueryAttention is given for a rotary embedding."""

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.targets.cpu.kernel_rotary import rotary_table, take_rotation
from tests.support.graphs import build, normal
from tests.support.rewrites import cases

TABLE = normal(12, 8)


@cases(
    {
        "the first columns": (TABLE, lambda b, x: b.slice(x, 1, 0, 4), TABLE[:, :4]),
        "the last columns": (TABLE, lambda b, x: b.slice(x, 1, 4), TABLE[:, 4:]),
        "every other column": (TABLE, lambda b, x: b.slice(x, 1, step=2), TABLE[:, ::2]),
        "a repeated column": (TABLE[:, :1], lambda b, x: b.expand(x, [2, 4]), TABLE[:, [0] * 4]),
    }
)
def test_the_table_holds_the_rows_at_their_positions(case):
    table, columns, expected = case
    window = np.int64([5]), np.int64([7])

    def graph(b, start, stop):
        positions = b.refine(b.Slice(b.arange(12), start, stop), [2])
        rows = b.refine(b.Slice(b.constant(table), start, stop), [2, None])
        return rotary_table(b, b.unsqueeze(columns(b, rows), [0]), positions, 12)

    np.testing.assert_array_equal(build(graph, *window)(*window)[5:7], expected[5:7])


@pytest.mark.parametrize("has_positions", [False, True])
def test_a_rotation_with_its_own_positions_is_not_handed_over(has_positions):
    b = Builder()
    tables = [b.constant(TABLE if has_positions else TABLE[None, :2])] * 2
    operands = [b.input("x", F32, [1, 3, 2, 16]), *tables, *[b.constant([[7, 1]])] * has_positions]
    (rotated,) = b.append("RotaryEmbedding", operands, [(F32, [1, 3, 2, 16])], {})
    assert take_rotation(b, rotated, rotated)[2] is (None if has_positions else rotated.node)
