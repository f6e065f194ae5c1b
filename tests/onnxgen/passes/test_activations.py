"""GELU and softmax are fused from their formulas, and formulas that only look alike are not."""

import math

from onnxgen.ir.dtypes import F32, F64
from onnxgen.passes import activations
from tests.support.near_misses import fires_and_agrees, near_misses

ROOT = math.sqrt(2 / math.pi)


@near_misses(
    {"terms": {1: ROOT}},
    {"terms": {0: 0.1, 1: ROOT, 3: 0.044715 * ROOT}},
    {"terms": {1: ROOT, 2: 0.1, 3: 0.044715 * ROOT}},
    {"terms": {1: ROOT, 3: 0.05 * ROOT}},
    {"terms": {1: 1.1 * ROOT, 3: 0.044715 * 1.1**3 * ROOT}},
    {"offset": 2.0},
    {"dtype": F64},
)
def test_gelu_needs_its_own_polynomial(change):
    def graph(b, terms=None, offset=1.0, dtype=F32):
        x = b.example(4, 5, dtype=dtype)
        powers = [b.scalar(1, x), x, b.Mul(x, x), b.Pow(x, 3.0)]
        terms = terms or {1: ROOT, 3: 0.044715 * ROOT}
        argument, *others = (b.Mul(powers[power], factor) for power, factor in terms.items())
        for other in others:
            argument = b.Add(argument, other)
        return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(argument), offset))

    assert fires_and_agrees(activations.fuse_gelu, graph, **change) == (not change)


@near_misses(
    {"gain": 2.0},
    {"sums_another": True},
    {"peak_axes": [0, 1], "sum_axes": [0, 1]},
    {"peak_axes": [0]},
    {"peak_of_another": True, "peak_axes": [0]},
    {"sum_scale": 2.0},
)
def test_softmax_needs_the_sum_of_the_same_exponentials(change):
    def graph(
        b,
        gain=None,
        sums_another=False,
        peak_of_another=False,
        peak_axes=(1,),
        sum_axes=(1,),
        sum_scale=None,
    ):
        x, other = b.example(4, 4), b.example(4, 4)
        peak = b.reduce("ReduceMax", other if peak_of_another else x, peak_axes)
        raised = b.Exp(b.Sub(x, peak))
        total = b.reduce("ReduceSum", b.Exp(other) if sums_another else raised, sum_axes, False)
        total = b.unsqueeze(b.Mul(total, sum_scale) if sum_scale else total, sum_axes)
        return b.Div(b.Mul(raised, gain) if gain else raised, total)

    assert fires_and_agrees(activations.fuse_softmax, graph, **change) == (not change)
