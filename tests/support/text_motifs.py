"""Layers over a padded sequence `[batch, length, width]`. Many let the padding leak on purpose."""

import numpy as np

from onnxgen.ir.dtypes import BOOL
from tests.support import motifs
from tests.support.sketches import I32, require


def mask_fill(rng, shape):
    """Each row has its own number of real tokens, and at least one."""
    return np.arange(shape[-1]) < rng.integers(1, shape[-1] + 1, (*shape[:-1], 1))


def _masked(s, x, mask):
    return s.binary("mul", x, s.unsqueeze(mask, 2))


def positions(s, x, mask):
    return s.binary(s.pick("add", "mul"), x, s.constant(s.numbers.random(x.dims[1:]), x.dtype))


def _hide_padding(s, scores, mask):
    keys = s.unsqueeze(mask, s.pick(1, 1, 1, 1, 2))
    keys = s.expand(keys, scores.dims) if s.chance(0.3) else keys
    low = s.pick(-1e4, -1e4, -3e4, -3e4, -10, 1e4)
    if s.chance():
        return s.select(s.binary("less", keys, 0.5), low, scores)
    bias = s.binary("mul", s.binary("sub", 1, keys), low)
    return s.binary(s.pick("add", "add", "add", "sub"), scores, bias)


def _hide_future(s, scores):
    seen = np.tri(scores.dims[-1], k=s.pick(0, 0, 0, 0, -1, 1), dtype=bool)
    seen = seen.T if s.chance(0.15) else seen
    if s.chance():
        return s.select(s.constant(seen, BOOL), scores, -1e4)
    return s.binary("add", scores, s.constant(np.where(seen, 0, -1e4), scores.dtype))


def attention(s, x, mask):
    query, key, value = (s.unary("tanh", motifs.linear(s, x, 4)) for _ in range(3))
    scores = s.matmul(query, key, transposed=True)
    for hidden in s.pick(["padding"], ["padding"], ["future"], ["future", "padding"], []):
        scores = _hide_padding(s, scores, mask) if hidden == "padding" else _hide_future(s, scores)
    return s.matmul(motifs.softmax(s, scores, 2), value)


def convolution(s, x, mask):
    x = _masked(s, x, mask) if s.chance() else x
    batch, length, width = x.dims
    image = s.unsqueeze(s.swap(x), 2)
    image = motifs.padded(s, image, [[0, 0], [0, 0], [0, 0], s.pick([2, 0], [1, 1], [0, 2])])
    weight = s.constant(s.numbers.standard_normal((4, width, 1, 3)) / 3, x.dtype)
    y = s.emit(
        "conv", [image, weight], [batch, 4, 1, length], groups=1, stride=1, pad=0, layouts={}
    )
    return s.swap(s.reshape(y, [batch, 4, length]))


def along_time(s, x, mask):
    return s.unary(s.pick("cumsum", "cumsum", "reverse"), x, axis=1)


def pooled(s, x, mask):
    x, length = (_masked(s, x, mask) if s.chance(0.7) else x), x.dims[1]
    kind = s.pick("sum", "sum", "mean", "max", "slice", "gather")
    index = s.pick(0, 0, 1, length - 1)
    if kind == "slice":
        return s.slice(x, 1, index, s.pick(index + 1, length))
    if kind == "gather":
        return s.emit(kind, [x, s.constant(index, I32)], x.dims[::2], axis=1)
    return s.reduce(kind, x, [1])


def layer(s, x, mask):
    require(x.rank == 3 and x.dims[:2] == mask.dims)
    return s.pick(positions, attention, attention, attention, convolution, along_time)(s, x, mask)
