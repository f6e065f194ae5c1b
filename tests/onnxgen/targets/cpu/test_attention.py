"""When the CPU takes plain products for attention, and when it takes the tiled kernel."""

import pytest

from onnxgen.passes.attention.fuse import attention
from onnxgen.targets.cpu.attention import attend_to_transposed_cache, tiled_attention
from tests.support.graphs import normal
from tests.support.layers import attended
from tests.support.rewrites import check_rules


@pytest.mark.parametrize("miss", [None, "short", "queries", "keys", "values"])
def test_few_queries_of_a_long_transposed_cache_take_plain_products(miss):
    q = normal(1, 2, 40 if miss == "queries" else 1, 8)
    k, v = (normal(1, 2, 100 if miss == "short" else 200, 8, seed=seed) for seed in (1, 2))
    stored = [k if miss == "keys" else k.mT, v if miss == "values" else v.mT]

    def graph(b, q, *caches):
        k, v = (x if x.dims[3] == 8 else b.swap_last_axes(x) for x in caches)
        return attention(b, [q, k, v], 1)

    rules = [attend_to_transposed_cache]
    check_rules(rules, graph, [q, *stored], attended(q, k, v), fires=not miss)


@pytest.mark.parametrize("miss", [None, "mask", "causal", "short"])
def test_only_long_unmasked_attention_is_tiled(miss):
    length, causal = 640 if miss == "short" else 641, miss == "causal"
    inputs = [normal(1, 1, length, 4, seed=seed) for seed in range(3)]
    inputs += [normal(1, 1, length, length)] * (miss == "mask")

    def graph(b, *inputs):
        return attention(b, inputs, 1, causal)

    expected = attended(*inputs, causal=causal)
    check_rules([tiled_attention], graph, inputs, expected, fires=not miss)
