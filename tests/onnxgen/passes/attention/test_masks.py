import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32
from onnxgen.passes.attention import masks
from tests.support.attention import (
    BATCH,
    HEADS,
    KEPT,
    KEYS,
    QUERIES,
    TARGETS,
    K,
    Q,
    V,
    attend,
    folded_heads,
    kernels,
    plain,
)
from tests.support.graphs import build, normal
from tests.support.near_misses import fires_and_agrees, near_misses


@TARGETS
@pytest.mark.parametrize("form", [plain, folded_heads])
@pytest.mark.parametrize(
    "shape", [(BATCH, 1, 1, KEYS), (HEADS, QUERIES, KEYS), (QUERIES, 1), (KEYS,)]
)
def test_added_masks(shape, form, target):
    def graph(b, q, k, v, mask):
        return form(b, q, k, v, edit=lambda scores: b.Mul(b.Sub(scores, mask), 2.0))

    mask = normal(*shape)
    model = build(graph, Q, K, V, mask, target=target, flexible=[KEYS])
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda scores: (scores - mask) * 2)
    np.testing.assert_allclose(model(Q, K, V, mask), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize("form", [plain, folded_heads])
def test_a_mask_with_sizes_of_its_own_may_broadcast_either_way(form, target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None, 1, 1, None])
        if form is plain:
            return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask))
        return folded_heads(b, q, k, v, edit=lambda s: b.refine(b.Add(s, mask), s.dims))

    model = build(graph, Q, K, V, target=target, flexible=[BATCH, KEYS])
    assert kernels(model) == 1
    for batch, mask in (BATCH, normal(1, 1, 1, KEYS)), (BATCH, normal(BATCH, 1, 1, 1)):
        q, k, v = Q[:batch], K[:batch], V[:batch]
        np.testing.assert_allclose(model(q, k, v, mask), attend(q, k, v, mask.__add__), atol=1e-5)


@TARGETS
@pytest.mark.parametrize("number", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_filled_masks_even_where_a_query_has_no_key(number, target):
    def graph(b, q, k, v, kept):
        return plain(b, q, k, v, edit=lambda scores: b.Where(b.Not(kept), number, scores))

    model = build(graph, Q, K, V, KEPT, target=target)
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda scores: np.where(KEPT, scores, number))
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


@TARGETS
def test_an_added_mask_of_the_lowest_float_even_where_a_query_has_no_key(target):
    mask = np.where(KEPT, 0, np.finfo(np.float32).min).astype(np.float32)
    model = build(
        lambda b, q, k, v, m: plain(b, q, k, v, edit=lambda s: b.Add(s, m)),
        Q,
        K,
        V,
        mask,
        target=target,
    )
    np.testing.assert_allclose(model(Q, K, V, mask), attend(Q, K, V, lambda s: s + mask), atol=1e-5)


@TARGETS
def test_a_mask_that_is_applied_again_after_the_softmax(target):
    def graph(b, q, k, v, kept):
        return plain(
            b, q, k, v, edit=lambda s: b.Where(kept, s, -1e4), after=lambda w: b.Where(kept, w, 0.0)
        )

    model = build(graph, Q, K, V, KEPT, target=target)
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda s: np.where(KEPT, s, -1e4), lambda w: w * KEPT)
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize(("diagonal", "is_causal"), [(0, True), (1, False)])
def test_only_a_lower_triangle_becomes_the_causal_flag(diagonal, is_causal, target):
    mask = np.where(np.tri(KEYS, k=diagonal), 0, -np.inf).astype(np.float32)
    model = build(
        lambda b, k, v: plain(b, k, k, v, edit=lambda s: b.Add(s, mask)), K, V, target=target
    )
    (kernel,) = (node for node in model.compiled.model.graph.node if "Attention" in node.op_type)
    assert (len(kernel.input) == 3) == is_causal
    np.testing.assert_allclose(model(K, V), attend(K, K, V, lambda s: s + mask), atol=1e-5)


def test_a_tensor_that_scales_the_mask_too_is_declined():
    gain, mask = normal(HEADS, 1, 1), normal(KEYS)
    model = build(lambda b, *x: plain(b, *x, edit=lambda s: b.Mul(b.Add(s, mask), gain)), Q, K, V)
    assert model.declined == ["a tensor multiplies the scores after a mask"]
    want = attend(Q, K, V, lambda s: (s + mask) * gain)
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@pytest.mark.parametrize(("last", "fuses"), [(-1e9, True), (0, False)])
def test_a_fill_that_is_stored_at_full_size(last, fuses):
    fill = np.full((BATCH, HEADS, QUERIES, KEYS), -1e9, F32)
    fill[0, -1, 1, -1] = last
    kept = np.broadcast_to(KEPT, fill.shape)
    model = build(lambda b, *x: plain(b, *x, edit=lambda s: b.Where(kept, s, fill)), Q, K, V)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: np.where(KEPT, s, fill))
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@pytest.mark.parametrize("flexible", [(), (KEYS,)])
@pytest.mark.parametrize(("level", "fuses"), [(1, True), (0.9999, False)])
def test_masking_by_multiplication(level, fuses, flexible):
    table = np.tri(QUERIES, KEYS + 2, dtype=F32) * level

    def graph(b, q, k, v):
        flags = b.slice(b.constant(table), 1, 0, k.dims[1])
        hidden = b.Mul(b.Sub(1.0, flags), 1e4)
        return plain(b, q, k, v, edit=lambda s: b.Sub(b.Mul(s, flags), hidden))

    model, flags = build(graph, Q, K, V, flexible=flexible), table[:, :KEYS]
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: s * flags - (1 - flags) * 1e4)
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@TARGETS
def test_a_mask_of_unknown_sizes_on_a_batch_of_one(target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None] * 4)
        return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask))

    single = Q[:1], K[:1], V[:1]
    model = build(graph, *single, target=target)
    assert kernels(model) == 1
    for mask in normal(1, 1, 1, KEYS), normal(3, HEADS, QUERIES, KEYS):
        want = attend(*(np.repeat(x, len(mask), 0) for x in single), mask.__add__)
        np.testing.assert_allclose(model(*single, mask), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize("is_added", [True, False])
def test_a_mask_with_sizes_of_its_own_between_two_reshapes(is_added, target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None, 1, None, None])
        edit = b.Add if is_added else lambda s, m: b.Where(b.Greater(m, 0.0), s, -1e9)
        return folded_heads(b, q, k, v, edit=lambda scores: edit(scores, mask))

    model = build(graph, Q, K, V, target=target, flexible=[BATCH, QUERIES, KEYS])
    assert kernels(model) == 1
    for mask in normal(1, 1, 1, KEYS), normal(BATCH, 1, QUERIES, KEYS), normal(1, 1, QUERIES, 1):
        edit = mask.__add__ if is_added else lambda s, m=mask: np.where(m > 0, s, -1e9)
        np.testing.assert_allclose(model(Q, K, V, mask), attend(Q, K, V, edit), atol=1e-5)


@TARGETS
@pytest.mark.parametrize(("floor", "fuses"), [(float(np.finfo(F32).min), True), (-1.0, False)])
def test_masked_scores_that_are_clamped(floor, fuses, target):
    def graph(b, q, k, v, mask):
        return plain(b, q, k, v, edit=lambda scores: b.Max(b.Add(scores, mask), floor))

    mask = np.where(KEPT, 0, -np.inf).astype(F32)
    model = build(graph, Q, K, V, mask, target=target)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda scores: np.maximum(scores + mask, floor))
    np.testing.assert_allclose(model(Q, K, V, mask), want, atol=1e-5)


@TARGETS
def test_an_infinite_fill_after_a_bias_weighs_all_alike_where_no_key_is_left(target):
    def graph(b, q, k, v, kept):
        return plain(b, q, k, v, edit=lambda s: b.Where(kept, b.Add(s, bias), -np.inf))

    bias = normal(HEADS, QUERIES, KEYS)
    want = attend(Q, K, V, lambda s: np.where(KEPT, s + bias, -1e30))
    model = build(graph, Q, K, V, KEPT, target=target)
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


# With the last three keys padded, the last query has no key left in its window.
WINDOW = np.abs(np.arange(KEYS) - np.arange(QUERIES)[:, None] - 2) <= 1
UNPADDED = (np.arange(KEYS) < KEYS - 3).astype(np.int32)
LOWEST = float(np.finfo(F32).min)


@TARGETS
@pytest.mark.parametrize("is_filled_first", [False, True])
@pytest.mark.parametrize(
    ("added", "fill", "fuses"),
    [
        (-1e4, -1e4, False),
        (-1e9, -1e4, False),
        (LOWEST, -1e9, False),
        (-3, -1e4, True),
        (-1e4, -1e9, True),
        (-1e4, LOWEST, True),
    ],
)
def test_a_row_that_two_masks_hide_together(added, fill, fuses, is_filled_first, target):
    def masked(scores, mask, add, where):
        if is_filled_first:
            return add(where(WINDOW, scores, fill), mask)
        return where(WINDOW, add(scores, mask), fill)

    def graph(b, q, k, v, unpadded):
        mask = b.Mul(b.Sub(1.0, b.cast(unpadded, F32)), added)
        return plain(b, q, k, v, edit=lambda s: masked(s, mask, b.Add, b.Where))

    model = build(graph, Q, K, V, UNPADDED, target=target)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: masked(s, (1 - UNPADDED) * added, np.add, np.where))
    # Beside 1e4, fp32 rounds a score to steps of 1e-3.
    np.testing.assert_allclose(model(Q, K, V, UNPADDED), want, atol=3e-3)


@pytest.mark.parametrize("is_filled_first", [False, True])
@pytest.mark.parametrize(
    ("added", "fill"), [(-1e4, LOWEST), (-1e9, LOWEST), (LOWEST, -1e13), (-1e9, -np.inf)]
)
def test_two_fp32_masks_keep_their_order_beside_fp16_queries(added, fill, is_filled_first):
    def masked(scores, mask, add, where):
        if is_filled_first:
            return add(where(WINDOW, scores, fill), mask)
        return where(WINDOW, add(scores, mask), fill)

    def graph(b, q, k, v, unpadded):
        mask = b.Mul(b.Sub(1.0, b.cast(unpadded, F32)), added)
        edits = {
            "edit": lambda scores: masked(b.cast(scores, F32), mask, b.Add, b.Where),
            "after": lambda weights: b.cast(weights, F16),
        }
        return plain(b, q, k, v, **edits)

    inputs = [*(x.astype(F16) for x in (Q, K, V)), UNPADDED]
    model = build(graph, *inputs, precision="source")
    assert kernels(model) == 1
    mask = np.float32((1 - UNPADDED) * added)
    want = attend(Q, K, V, lambda scores: masked(np.float32(scores), mask, np.add, np.where))
    np.testing.assert_allclose(model(*inputs), want, atol=5e-3)


@pytest.mark.parametrize("number", [-1e4, LOWEST])
def test_two_masks_of_which_one_is_applied_again_after_the_softmax(number):
    def graph(b, q, k, v, mask):
        edits = {
            "edit": lambda scores: b.Where(WINDOW, b.Add(scores, mask), number),
            "after": lambda weights: b.Where(WINDOW, weights, 0.0),
        }
        return plain(b, q, k, v, **edits)

    mask = np.where(UNPADDED, 0, number).astype(F32)
    want = attend(Q, K, V, lambda s: np.where(WINDOW, s + mask, number), lambda w: w * WINDOW)
    np.testing.assert_allclose(build(graph, Q, K, V, mask)(Q, K, V, mask), want, atol=3e-3)


def test_a_position_bias_from_a_table_is_no_second_mask():
    table, places = normal(9), np.arange(QUERIES * KEYS).reshape(QUERIES, KEYS) % 9

    def graph(b, q, k, v, places):
        bias = b.Div(b.Gather(table, places), 2.0)
        return plain(b, q, k, v, edit=lambda scores: b.Where(KEPT, b.Add(scores, bias), -1e4))

    model = build(graph, Q, K, V, places)
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda scores: np.where(KEPT, scores + table[places] / 2, -1e4))
    np.testing.assert_allclose(model(Q, K, V, places), want, atol=1e-5)


@near_misses({"is_input": False})
def test_a_repeated_fill_is_shrunk_unless_the_whole_choice_is_constant(change):
    def graph(b, is_input=True):
        scores = b.parameter(40, 50, is_input=is_input)
        return b.Where(normal(40, 50) > 0, scores, np.full((40, 50), -1e4, F32))

    assert fires_and_agrees(masks.shrink_repeated_choices, graph, **change) == (not change)


@near_misses({"rows": 0}, {"fill": -2})
def test_masking_by_constant_flags(change):
    def graph(b, rows=3, fill=-1e4):
        flags = np.tri(rows, 4, dtype=F32)
        return b.Add(b.Mul(b.example(rows, 4), flags), (1 - flags) * fill)

    assert fires_and_agrees(masks.fill_instead_of_multiplying, graph, **change) == (not change)
