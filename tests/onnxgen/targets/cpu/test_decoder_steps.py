"""Small nodes that are removed between the packed products of a decoder."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from onnxgen.targets.cpu.decoder_steps import keep_batch_axis, rejoin_split
from tests.support.compressed import Quantized, packed_linear
from tests.support.graphs import normal
from tests.support.rewrites import cases, check_rules

X, W, LARGE = normal(1, 4, 64), Quantized((40, 64), (40, 2)), normal(1, 200, 64)


@pytest.mark.parametrize(("order", "axis", "fires"), [(1, 2, True), (-1, 2, False), (1, 1, False)])
def test_a_split_is_undone_only_in_its_order_and_on_its_axis(order, axis, fires):
    def graph(b, x):
        return b.concat(b.multi("Split", x, [32, 32], outputs=2, axis=2)[::order], axis)

    expected = np.concatenate(np.split(X, 2, 2)[::order], axis)
    check_rules([rejoin_split], graph, [X], expected, fires=fires)


@cases(
    {
        "a packed product": (lambda b, x: packed_linear(b, x, W), X[0] @ W.dense.T, True),
        "a norm over the default axis": (
            lambda b, x: packed_linear(
                b,
                b.append("RMSNormalization", [x, b.full([64], 1, F32)], [(F32, x.dims)], {})[0],
                W,
            ),
            X[0] / np.sqrt(np.square(X[0]).mean(1, keepdims=True) + 1e-5) @ W.dense.T,
            True,
        ),
        "a result of rank 3": (lambda b, x: b.Mul(x, X), X * X, False),
        "a sum far from packed products": (lambda b, x: b.Add(x, 1.0), X[0] + 1, False),
        "a constant": (
            lambda b, x: b.Mul(b.squeeze(b.constant(LARGE), [0]), 2.0),
            2 * LARGE[0],
            False,
        ),
    }
)
def test_the_batch_axis_is_kept_around_packed_products(case):
    graph, expected, fires = case
    check_rules(
        [keep_batch_axis], lambda b, x: graph(b, b.squeeze(x, [0])), [X], expected, fires=fires
    )
