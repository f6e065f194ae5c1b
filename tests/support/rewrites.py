"""Apply chosen rules alone, so that no other rule can hide or undo a near miss.

The test gives the expected values, so unlike in `near_misses.py` the graph may hold pseudo-ops and
`com.microsoft` operators, which ONNX's reference implementation cannot run.
"""

import numpy as np
import pytest

from onnxgen.rewriting.driver import Rewriter
from tests.support.graphs import build


def check_rules(rules, function, inputs, expected, *, fires=False, atol=1e-4, **options):
    """Assert whether `rules` change `function(b, *inputs)`, and that it then gives `expected`.

    A function that returns a list has a list of expected arrays. `options` are those of `build`.
    """

    def graph(b, *values):
        results = function(b, *values)
        outputs = [b.Identity(y) for y in (results if isinstance(results, list) else [results])]
        assert Rewriter(b).run(rules, required=True) == fires
        return outputs

    model = build(graph, *inputs, optimize=False, **options)
    got = model(*inputs)
    pairs = zip(got, expected, strict=True) if isinstance(expected, list) else [(got, expected)]
    for found, wanted in pairs:
        assert found.shape == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, atol=atol)
    return model


def cases(table):
    """Parametrize a test's `case` by the values of `table`, with its keys as their names."""
    return pytest.mark.parametrize("case", table.values(), ids=table)


def first_rows(b, constant, count):
    """`constant[:count]`, as a constant whose number of rows is not inferred."""
    return b.Gather(constant, b.squeeze(b.NonZero(b.constant(np.arange(4096) < count)), [0]))
