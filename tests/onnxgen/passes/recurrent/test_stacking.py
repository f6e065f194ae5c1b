"""Steps that were cut from one tensor are stacked again without a copy of each."""

import numpy as np
import pytest

from onnxgen.passes.recurrent.stacking import restack_steps
from tests.support.graphs import normal
from tests.support.rewrites import check_rules


@pytest.mark.parametrize(
    "miss", [None, "two steps", "a longer part", "joined with an input", "constant", "integers"]
)
def test_only_three_float_steps_of_one_shape_are_restacked(miss):
    dtype = np.int32 if miss == "integers" else np.float32
    x, other = dtype(9 * normal(4, 9000)), dtype(9 * normal(1, 9000))

    def steps(x, other, cut, join):
        parts = [cut(x, t, t + 1) for t in range(2 if miss == "two steps" else 3)]
        if miss == "joined with an input":
            parts = [join([part, other], 1) for part in parts]
        return join([*parts, x] if miss == "a longer part" else parts, 0)

    def graph(b, given, other):
        sequence = b.constant(x) if miss == "constant" else given
        return steps(sequence, other, lambda x, start, stop: b.slice(x, 0, start, stop), b.concat)

    expected = steps(x, other, lambda x, start, stop: x[start:stop], np.concatenate)
    check_rules([restack_steps], graph, [x, other], expected, fires=not miss)
