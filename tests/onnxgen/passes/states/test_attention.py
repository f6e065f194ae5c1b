"""Attention over a cache that has just been written skips the keys that its mask hides."""

import numpy as np
import pytest

from onnxgen.passes.attention.fuse import attention
from onnxgen.passes.states.attention import cache_read, skip_hidden_keys
from onnxgen.passes.states.writes import CACHE_WRITE, scatter_into_cache
from onnxgen.rewriting.driver import Rewriter
from tests.support.graphs import build, normal
from tests.support.layers import attended
from tests.support.rewrites import cases

CACHE, UPDATE = normal(1, 2, 160, 4), normal(1, 2, 1, 4)
WRITTEN = np.concatenate([CACHE[:, :, :3], UPDATE, CACHE[:, :, 4:]], 2)


def check(read, keys, *, is_read, fires=False, causal=False, mask_length=None):
    """`read` takes `keys` from the written cache. The mask shows the first four."""
    query = normal(*keys.shape[:2], 2, keys.shape[3])
    visible = np.arange(mask_length or keys.shape[2]) < 4
    bias = np.float32(np.where(visible, 0, -np.inf)) + np.zeros((1, 1, 2, 1), np.float32)

    def graph(b, cache, update, query, bias):
        operands = [cache, update, b.constant([3])]
        (written,) = b.append(CACHE_WRITE, operands, [(cache.dtype, cache.dims)], {"axis": 2})
        keys = read(b, written)
        result = b.Identity(attention(b, [query, keys, keys, bias], 1, causal))
        assert (cache_read(keys) is not None) == is_read
        assert Rewriter(b).run([skip_hidden_keys]) == fires
        Rewriter(b).run([scatter_into_cache])
        return result

    inputs = CACHE, UPDATE, query, bias
    expected = attended(query, keys, keys, bias, causal)
    np.testing.assert_allclose(build(graph, *inputs)(*inputs), expected, atol=1e-5)


@pytest.mark.parametrize("miss", [{}, {"causal": True}, {"mask_length": 1}])
def test_hidden_keys_of_the_whole_cache_are_skipped(miss):
    check(lambda b, x: x, WRITTEN, is_read=True, fires=not miss, **miss)


def test_the_first_positions_are_a_read_that_is_trimmed_already():
    check(lambda b, x: b.slice(x, 2, 0, 150), WRITTEN[:, :, :150], is_read=True)


@cases(
    {
        "positions split": (lambda b, x: b.reshape(x, [1, 4, 80, 4]), WRITTEN.reshape(1, 4, 80, 4)),
        "positions reordered": (
            lambda b, x: b.reshape(b.transpose(b.reshape(x, [2, 80, 2, 4]), [0, 2, 1, 3]), x.dims),
            WRITTEN.reshape(2, 80, 2, 4).swapaxes(1, 2).reshape(WRITTEN.shape),
        ),
        "heads as positions": (lambda b, x: b.transpose(x, [0, 2, 1, 3]), WRITTEN.swapaxes(1, 2)),
        "a later start": (lambda b, x: b.slice(x, 2, 1), WRITTEN[:, :, 1:]),
        "a stride": (lambda b, x: b.slice(x, 2, step=2), WRITTEN[:, :, ::2]),
        "fewer heads": (lambda b, x: b.slice(x, 1, 0, 1), WRITTEN[:, :1]),
        "narrower too": (lambda b, x: b.Slice(x, [0, 0], [9, 2], [2, 3]), WRITTEN[:, :, :9, :2]),
    }
)
def test_other_parts_of_a_cache_are_no_read_of_its_first_positions(case):
    check(*case, is_read=False)


def test_positions_that_were_split_and_merged_again_have_no_single_factor():
    def read(b, x):
        halves = b.transpose(b.reshape(x, [2, 2, 80, 4]), [0, 2, 1, 3])
        return b.reshape(b.transpose(halves, [0, 2, 1, 3]), x.dims)

    check(read, WRITTEN, is_read=False)
