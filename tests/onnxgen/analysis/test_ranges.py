import numpy as np
import pytest

from onnxgen.analysis.ranges import value_range
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I8, I32, I64, U8

INF, INT64 = np.inf, (-(2.0**63), 2.0**63)


def pool_indices(b, x, byte):
    return b.multi("MaxPool", b.Clip(x, 0, 1), outputs=2, kernel_shape=[2])[1]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (lambda b, x, byte: b.Min(b.Relu(x), 6), (0, 6)),
        (lambda b, x, byte: b.Clip(x, None, 2), (-INF, 2)),
        (lambda b, x, byte: b.Max(x, b.HardSigmoid(x)), (0, INF)),
        (lambda b, x, byte: b.concat([b.Relu(x), x], 0), (-INF, INF)),
        (lambda b, x, byte: b.Pad(b.Clip(x, 1, 2), [1] * 6), (0, 2)),
        (lambda b, x, byte: b.Pad(b.Clip(x, 1, 2), [0] * 5 + [1], mode="edge"), (1, 2)),
        (lambda b, x, byte: b.Pad(b.Clip(x, 1, 2), [1] * 6, np.nan), (-INF, INF)),
        # 5.6 rounds up, so the bounds of the operand do not hold.
        (lambda b, x, byte: b.Round(b.Clip(x, 0, 5.6)), (-INF, INF)),
        (lambda b, x, byte: b.Sub(b.cast(byte, I32), 3), (-3, 252)),
        (lambda b, x, byte: b.Mul(b.cast(byte, I32), b.Neg(b.cast(byte, I32))), (-65025, 0)),
        (lambda b, x, byte: b.cast(byte, I8), (-128, 127)),
        (lambda b, x, byte: b.cast(b.Less(x, 0), I64), (0, 1)),
        (lambda b, x, byte: b.Gather(b.constant([3, 9]), b.ArgMax(x)), (3, 9)),
        (pool_indices, INT64),
    ],
)
def test_bounds(graph, expected):
    b = Builder()
    x, byte = b.input("x", F32, [2, 2, 8]), b.input("byte", U8, [4])
    assert value_range(graph(b, x, byte)) == expected
