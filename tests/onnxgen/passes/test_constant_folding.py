import numpy as np

from onnxgen.ir.dtypes import F16, F32, F64
from onnxgen.passes import constant_folding
from tests.support.near_misses import fires, fires_and_agrees, near_misses


@near_misses({"length": constant_folding.LARGEST_BYTES})
def test_only_a_constant_of_bounded_size_is_computed(change):
    def graph(b, length=1000):
        return b.Neg(b.constant(np.broadcast_to(np.float32(1), length)))

    assert fires(constant_folding.store_constant, graph, **change) == (not change)


def test_a_constant_whose_shape_is_not_inferred_stays_a_node():
    def graph(b):
        (values,) = b.append("Neg", [b.parameter(100)], [(F32, [None])], {})
        return values

    assert not fires_and_agrees(constant_folding.store_constant, graph)


@near_misses({"stored": F64}, {"end_is_dynamic": True})
def test_a_constant_slice_moves_above_a_widening_cast(change):
    def graph(b, stored=F16, end_is_dynamic=False):
        end = b.example(30, dynamic=[0]).dims[0] if end_is_dynamic else 30
        return b.slice(b.cast(b.parameter(100, dtype=stored), F32), 0, 0, end)

    rule = constant_folding.rearrange_before_widening
    assert fires_and_agrees(rule, graph, **change) == (not change)
