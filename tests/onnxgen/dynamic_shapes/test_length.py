import numpy as np
import pytest
from numpy.testing import assert_allclose

from irsource.errors import SourceError
from onnxgen.ir.dtypes import BOOL, I64
from tests.support.dynamic_shapes import dynamic, softmax
from tests.support.graphs import normal

L = 8
POSITIONS, KERNEL = normal(L, 4, seed=1), normal(4, 4, 3)
EXAMPLES = {"x": normal(1, L, 4), "mask": np.ones((1, L), np.float32)}
X, SEEN = normal(1, 5, 4), np.float32([[1, 1, 1, 1, 0]])


def shorter(function, **more):
    return dynamic(function, EXAMPLES, length={"x": 1, "mask": 1}, **more)


def attention(hide):
    def function(b, x, mask):
        x = b.Add(x, POSITIONS)
        scores = hide(b, b.MatMul(x, b.swap_last_axes(x)), b.unsqueeze(mask, [1]))
        return b.MatMul(b.Softmax(scores, axis=-1), x)

    return function


def attended(visible):
    x = X + POSITIONS[:5]
    return softmax(np.where(visible, x @ x.swapaxes(1, 2), -np.inf)) @ x


def added(b, scores, mask, low=-1e4):
    return b.Add(scores, b.Mul(b.Sub(1, mask), low))


def causal(b, scores, mask, k=0):
    return b.Where(np.tri(L, k=k, dtype=bool), scores, b.scalar(-1e4, scores))


def tiled_and_causal(b, scores, mask):
    both = b.And(b.cast(b.Tile(mask, [1, L, 1]), BOOL), np.tri(L, dtype=bool))
    return b.Where(both, scores, b.scalar(-np.inf, scores))


def overwritten(b, scores, mask):
    """As coremltools writes `bias[:, :, :L] = ...`."""
    bias = b.reshape(b.expand(added(b, b.scalar(0, scores), mask), [1, L, L]), [L * L])
    whole = b.ScatterElements(np.zeros(L * L, np.float32), b.arange(L * L), bias)
    return b.Add(scores, b.reshape(whole, [1, L, L]))


def indexed(b, scores, mask):
    """As `mask[rows, columns]` is exported."""
    coordinates = np.stack([np.zeros(L), np.zeros(L), np.arange(L)], -1)[None, None]
    return added(b, scores, b.GatherND(mask, b.constant(coordinates, I64)))


@pytest.mark.parametrize(
    ("hide", "given", "visible", "padding"),
    [
        (added, SEEN, SEEN, 0),
        (overwritten, SEEN, SEEN, 0),
        (indexed, SEEN, SEEN, 0),
        (causal, SEEN, np.tri(5), 0),
        (tiled_and_causal, SEEN, np.tri(5) * SEEN, 0),
        (lambda b, scores, mask: b.Add(scores, mask), (SEEN - 1) * 1e4, SEEN, -1e4),
        (lambda b, scores, mask: b.Sub(scores, b.Mul(mask, 1e9)), 1 - SEEN, SEEN, 1),
    ],
)
def test_masked_attention_takes_fewer_tokens(hide, given, visible, padding):
    model = shorter(attention(hide))
    assert_allclose(model(X, given), attended(visible), atol=1e-5)
    assert model.ops["Attention"] == 1
    assert (model.sizes["length"].most, model.sizes["length"].padding["mask"]) == (L, padding)


@pytest.mark.parametrize(
    "hide",
    [
        lambda b, scores, mask: scores,
        lambda b, scores, mask: added(b, scores, mask, -10),
        lambda b, scores, mask: added(b, scores, b.swap_last_axes(mask)),
        lambda b, scores, mask: added(b, added(b, scores, mask), mask, 1e4),
        lambda b, scores, mask: b.Mul(added(b, scores, mask), 1e-4),
        lambda b, scores, mask: causal(b, scores, mask, k=1),
        lambda b, scores, mask: causal(b, scores, mask, k=-1),  # The first query sees no key.
    ],
)
def test_attention_that_sees_padding_is_refused(hide):
    with pytest.raises(SourceError, match="gives weight to the padding"):
        shorter(attention(hide))


def masked(b, x, mask):
    return b.Mul(b.Exp(x), b.unsqueeze(mask, [2]))


def convolved(b, x, pads):
    return b.swap_last_axes(b.Conv(b.swap_last_axes(x), KERNEL, pads=pads))


def slid(x, pads):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), pads, (0, 0)]), 3, 1)
    return np.einsum("btck,ock->bto", windows, KERNEL)


KEPT = np.exp(X) * SEEN[..., None]


def last_real(b, x, mask, offset=-1):
    count = b.cast(b.reduce("ReduceSum", mask, [1], False), I64)
    return b.Gather(b.Exp(x), b.Add(count, offset), axis=1)


SAFE = {
    "last real token": (last_real, np.exp(X[:, 3:4])),
    "masked sum": (lambda b, *v: b.reduce("ReduceSum", masked(b, *v), [1], False), KEPT.sum(1)),
    "mean": (lambda b, *v: b.reduce("ReduceMean", masked(b, *v), [1], False), KEPT.sum(1) / L),
    "first token": (lambda b, x, _: b.slice(x, 1, 0, 1), X[:, :1]),
    "all but the first": (lambda b, x, _: b.slice(x, 1, 1, L), X[:, 1:]),
    "running sum": (lambda b, x, _: b.CumSum(b.Exp(x), 1), np.exp(X).cumsum(1)),
    "causal convolution": (lambda b, x, _: convolved(b, b.Exp(x), [2, 0]), slid(np.exp(X), (2, 0))),
    "masked convolution": (lambda b, *v: convolved(b, masked(b, *v), [1, 1]), slid(KEPT, (1, 1))),
}  # fmt: skip
LEAKING = {
    "sum": lambda b, x, _: b.reduce("ReduceSum", b.Exp(x), [1]),
    "maximum of zeros": lambda b, x, _: b.reduce("ReduceMax", x, [1]),
    "bias after the mask": lambda b, *v: b.reduce("ReduceSum", b.Add(masked(b, *v), 1), [1]),
    "last token": lambda b, x, _: b.Gather(x, L - 1, axis=1),
    "first padding": lambda b, *v: last_real(b, *v, offset=0),
    "last but one, or none": lambda b, *v: last_real(b, *v, offset=-2),
    "largest activation": lambda b, x, _: b.ArgMax(x, axis=1),
    "first half": lambda b, x, _: b.slice(x, 1, 0, L // 2),
    "sum from the end": lambda b, x, _: b.CumSum(b.Exp(x), 1, reverse=1),
    "convolution": lambda b, x, _: convolved(b, b.Exp(x), [1, 1]),
    "ones beside the zeros": lambda b, x, _: b.reduce(
        "ReduceSum", b.Pad(x, [0, 1, 1, 0, 0, 0], 1), [1]
    ),
    "token at the end": lambda b, x, _: b.Concat(x, b.constant(POSITIONS[None, :1]), axis=1),
    "weight for each position": lambda b, x, _: b.MatMul(b.swap_last_axes(x), POSITIONS),
}


@pytest.mark.parametrize("name", SAFE)
def test_operators_that_padding_cannot_change(name):
    function, wanted = SAFE[name]
    assert_allclose(shorter(function)(X, SEEN), wanted, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", LEAKING)
def test_operators_that_padding_changes_are_refused(name):
    with pytest.raises(SourceError, match="`length` cannot be a dynamic length"):
        shorter(LEAKING[name])


def test_the_padding_token_is_found():
    def function(b, ids):
        kept = b.cast(b.Not(b.Equal(ids, 3)), POSITIONS.dtype)
        return b.MatMul(b.unsqueeze(kept, [1]), b.Gather(POSITIONS, ids))

    model = dynamic(function, {"ids": np.zeros((1, L), np.int64)}, length={"ids": 1})
    assert_allclose(model(np.int64([[5, 0, 3]]))[0, 0], POSITIONS[5] + POSITIONS[0])
    assert model.sizes["length"].padding == {"ids": 3}


def test_pooling_at_the_largest_token():
    def function(b, ids):
        coordinates = b.Concat(b.constant([[0]]), b.ArgMax(ids, axis=1), axis=1)
        return b.GatherND(b.CumSum(b.Gather(POSITIONS, ids), 1), coordinates)

    examples = {"ids": np.zeros((1, L), np.int64)}
    model = dynamic(function, examples, batch={"ids": 0}, length={"ids": 1})
    wanted = [POSITIONS[2] + POSITIONS[7], POSITIONS[7]]
    assert_allclose(model(np.int64([[2, 7, 0], [7, 1, 1]])), wanted, atol=1e-6)


def test_a_static_length_cannot_pass_the_sources():
    assert shorter(attention(added), static=5).session.get_outputs()[0].shape == [1, 5, 4]
    with pytest.raises(SourceError, match="cannot be 9: the source's is the longest"):
        shorter(attention(added), static=9)


def test_a_mask_still_hides_keys_once_the_queries_have_a_length_of_their_own():
    def cross_attention(b, queries, keys, mask):
        is_real = b.And(np.ones((1, 5, 1), bool), b.unsqueeze(b.cast(mask, np.dtype(bool)), [1]))
        scores = b.MatMul(queries, b.swap_last_axes(keys))
        bias = b.Where(is_real, np.zeros((1, 5, L), np.float32), np.float32(-1e9))
        return b.MatMul(b.Softmax(b.Add(scores, bias), axis=-1), keys)

    examples = {"queries": normal(1, 5, 4), "keys": normal(1, L, 4), "mask": np.ones((1, L), int)}
    lengths = {"target_length": {"queries": 1}, "source_length": {"keys": 1, "mask": 1}}
    queries, keys = normal(1, 2, 4), normal(1, 3, 4)
    found = dynamic(cross_attention, examples, **lengths)(queries, keys, np.ones((1, 3), int))
    assert_allclose(found, softmax(queries @ keys.swapaxes(1, 2)) @ keys, atol=1e-5)
