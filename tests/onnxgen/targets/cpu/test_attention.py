"""When the CPU fuses attention, and when it takes the tiled kernel."""

import pytest

from onnxgen.passes.attention.fuse import attention
from onnxgen.targets.cpu.attention import fuse_attention_for_cpu, tiled_attention
from tests.support.graphs import normal
from tests.support.layers import attended
from tests.support.rewrites import check_rules


@pytest.mark.parametrize(
    ("queries", "keys", "fires"), [(1, 200, False), (1, 100, True), (40, 200, True)]
)
def test_few_queries_of_a_long_transposed_cache_stay_unfused(queries, keys, fires):
    q, k, v = normal(1, 2, queries, 8), normal(1, 2, 8, keys), normal(1, 2, 8, keys, seed=1)

    def graph(b, q, k, v):
        return b.MatMul(b.Softmax(b.MatMul(q, k), axis=3), b.swap_last_axes(v))

    check_rules([fuse_attention_for_cpu], graph, [q, k, v], attended(q, k.mT, v.mT), fires=fires)


@pytest.mark.parametrize("miss", [None, "mask", "causal", "short"])
def test_only_long_unmasked_attention_is_tiled(miss):
    length, causal = 640 if miss == "short" else 641, miss == "causal"
    inputs = [normal(1, 1, length, 4, seed=seed) for seed in range(3)]
    inputs += [normal(1, 1, length, length)] * (miss == "mask")

    def graph(b, *inputs):
        return attention(b, inputs, 1, causal)

    expected = attended(*inputs, causal=causal)
    check_rules([tiled_attention], graph, inputs, expected, fires=not miss)
