"""Chains of reshapes, transposes and slices become shorter, and keep every element in place."""

import numpy as np

from onnxgen.ir.dtypes import F16, I64
from onnxgen.passes import layout
from tests.support.near_misses import fires, fires_and_agrees, near_misses


def test_a_single_reshape_is_not_traced(monkeypatch):
    monkeypatch.setattr(layout, "traces", None)
    assert not fires(layout.shorten_view_chain, lambda b: b.reshape(b.example(2, 3), [6]))


@near_misses({"is_known": False})
def test_reshapes_merge_only_if_the_sizes_are_known_to_agree(change):
    def graph(b, is_known=True):
        shape = [6, 1]
        if not is_known:
            shape = b.example(2, dtype=I64)
            b.examples[shape] = np.array([6, 1])
        return b.Reshape(b.reshape(b.example(2, 3), [3, 2]), shape)

    assert fires_and_agrees(layout.merge_reshapes, graph, **change) == (not change)


@near_misses(
    {"starts": (4, 0)},
    {"starts": (0, 5)},
    {"last_order": (0, 2, 1)},
    {"shape": (4, 6, 1)},
)
def test_slices_rejoin_if_they_are_consecutive_and_viewed_alike(change):
    def graph(b, starts=(0, 4), shape=(6, 2, 2), last_order=(0, 1, 2)):
        x = b.example(6, 9)
        parts = [b.reshape(b.slice(x, 1, start, start + 4), shape) for start in starts]
        return b.concat([parts[0], b.transpose(parts[1], last_order)], 0)

    assert fires_and_agrees(layout.rejoin_slices, graph, **change) == (not change)


@near_misses({"is_shared": True}, {"is_output": False})
def test_a_cast_moves_behind_a_reshape_only_into_an_output(change):
    def graph(b, is_shared=False, is_output=True):
        y = b.reshape(b.share(b.cast(b.example(2, 3), F16), is_shared), [6])
        return y if is_output else b.Neg(y)

    assert fires_and_agrees(layout.cast_into_output, graph, **change) == (not change)
