"""The rules that simplify the attention pseudo-op, each on a match and on its near misses."""

import numpy as np

from onnxgen.ir.dtypes import F32
from onnxgen.passes.attention import simplify
from onnxgen.passes.attention.fuse import attention
from tests.support.attention import SCALE, attend_by_head
from tests.support.graphs import normal
from tests.support.near_misses import near_misses
from tests.support.rewrites import check_rules

CAUSAL = np.where(np.tri(4), 0, -1e4).astype(F32).reshape(1, 1, 4, 4)


@near_misses({"bias": CAUSAL[..., :1, :]}, {"bias": CAUSAL / 2}, {"has_own_length": True})
def test_a_constant_mask_becomes_the_causal_flag(change):
    bias, q = change.get("bias", CAUSAL), normal(1, 2, 4, 3)
    k = normal(1, 2, 4, 3, seed=1)

    def graph(b, q, k, stop):
        if change.get("has_own_length"):
            k = b.Slice(k, [0], stop, [2])
        return attention(b, [q, k, k, b.constant(bias)], SCALE)

    want = attend_by_head(q, k, k, bias)
    check_rules([simplify.read_constant_mask], graph, [q, k, np.array([4])], want, fires=not change)


@near_misses({"value_heads": 1}, {"value_heads": 4})
def test_keys_and_values_share_heads_only_if_both_repeat_alike(change):
    q, k, v = normal(1, 4, 5, 3), normal(1, 2, 6, 3), normal(1, change.get("value_heads", 2), 6, 3)

    def graph(b, q, *shared):
        copies = [
            b.expand(b.unsqueeze(x, [2]), [1, x.dims[1], 4 // x.dims[1], 6, 3]) for x in shared
        ]
        return attention(b, [q, *(b.reshape(x, [1, 4, 6, 3]) for x in copies)], SCALE)

    want = attend_by_head(q, k, v)
    check_rules([simplify.share_key_heads], graph, [q, k, v], want, fires=not change)


@near_misses(
    {"key_heads": 2},
    {"width": 1},
    {"perm": (2, 3, 1, 0)},
    {"bias": normal(2, 1, 5, 6)},
    {"bias": normal(1, 4, 5, 6)},
)
def test_sequence_first_heads_are_regrouped_into_one_batch(change):
    width, perm = change.get("width", 3), change.get("perm", (1, 2, 0, 3))
    q, k = normal(2, 4, 5, width), normal(2, change.get("key_heads", 4), 6, width)
    bias = change.get("bias", normal(2, 4, 5, 6))

    def graph(b, stored, k, bias):
        return attention(b, [b.transpose(stored, perm), k, k, bias], SCALE)

    inputs = [q.transpose(np.argsort(perm)).copy(), k, bias]
    want = attend_by_head(q, k, k, bias)
    check_rules([simplify.regroup_heads], graph, inputs, want, fires=not change)


@near_misses({"is_shared": True}, {"bias_heads": 2}, {"last_scale": 2 * SCALE})
def test_attentions_merge_if_they_are_alike_and_only_joined(change):
    q, k, bias = (
        normal(1, 4, 5, 3),
        normal(1, 4, 6, 3),
        normal(1, change.get("bias_heads", 1), 5, 6),
    )
    halves = (0, SCALE), (2, change.get("last_scale", SCALE))

    def graph(b, q, k, bias):
        parts = [
            attention(b, [*(b.slice(x, 1, at, at + 2) for x in (q, k, k)), bias], scale)
            for at, scale in halves
        ]
        return [b.concat(parts, 1), parts[0] if change.get("is_shared") else q]

    parts = [
        attend_by_head(*(x[:, at : at + 2] for x in (q * scale / SCALE, k, k)), bias)
        for at, scale in halves
    ]
    want = [np.concatenate(parts, 1), parts[0] if change.get("is_shared") else q]
    check_rules([simplify.merge_attentions], graph, [q, k, bias], want, fires=not change)
