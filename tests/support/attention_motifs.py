"""Attention and rotary embedding, in random forms."""

import numpy as np

from onnxgen.ir.dtypes import BOOL, F16, F32
from tests.support.motifs import linear, scaled, softmax, with_rank
from tests.support.sketches import is_fixed, normal, require


def rotary(s, x):
    x = with_rank(s, x, 4)
    lower, upper = s.split(x, 3, 2)
    turned = s.concat(s.near([scaled(s, upper, -1), lower], [upper, scaled(s, lower, -1)]), 3)
    varying = s.pick([2], [2], [1], [0, 2], [0, 1], [1, 2], [])
    dims = [size if axis in varying else 1 for axis, size in enumerate(x.dims[:3])]
    while dims[:1] == [1] and s.chance():
        del dims[0]
    half = s.weight([*dims, x.dims[3] // 2], x.dtype)
    angles = s.concat([half, s.near(half, s.unary("abs", half))], -1)
    cos, sin = s.unary("cos", angles), s.unary("sin", angles)
    return s.binary("add", s.binary("mul", x, cos), s.binary("mul", turned, sin))


def _mask(s, dims, dtype, kind, is_alone):
    """A mask that is alone may hide every key of a query."""
    *_, queries, keys = dims
    dims = [size if s.chance(0.6) else 1 for size in dims[:-1]] + [s.pick(keys, keys, keys, 1)]
    while dims[:1] == [1] and s.chance():
        del dims[0]
    low = s.pick(-1e4, float(np.finfo(dtype).min), -np.inf, -1e4 if dtype == F16 else -1e9, -3)
    is_causal = is_fixed(queries, keys) and s.chance(0.3)
    may_hide_all = is_alone and low != -np.inf and (kind != "add" or low < -1e30) and s.chance()

    def kept(rng, shape):
        flags = np.tri(*shape, dtype=bool) if is_causal else np.asarray(rng.random(shape) < 0.5)
        if not may_hide_all:
            flags[(..., 0) if shape else ()] = True
        return flags

    dims = [queries, keys] if is_causal else dims
    if kind == "bias":
        return s.weight(dims, dtype), low
    make = s.input if s.chance() and not is_causal else s.weight
    if kind == "add":
        return make(dims, dtype, lambda rng, shape: np.where(kept(rng, shape), 0, low)), low
    return make(dims, BOOL, kept), low


def _probabilities(s, scores):
    """Scales, masks and the softmax, on scores whose last axes are queries and keys."""
    dtype, count, condition = scores.dtype, s.pick(0, 1, 1, 1, 2), None
    scores = scaled(s, scores, 0.4) if s.chance() else scores
    scores = s.cast(scores, s.pick(dtype, dtype, F32))
    for _ in range(count):
        kind = s.pick("bias", "add", "keep", "drop")
        require(scores.rank > 1)
        mask, low = _mask(s, scores.dims, scores.dtype, kind, count == 1)
        if kind == "keep":
            scores, condition = s.select(mask, scores, low), mask
        elif kind == "drop":
            scores = s.select(s.unary("not", mask), low, scores)
        else:
            scores = s.binary(s.pick("add", "sub") if kind == "bias" else "add", scores, mask)
    scores = scaled(s, scores, 0.5) if s.chance(0.1) else scores
    weights = s.cast(softmax(s, scores, scores.rank - 1), dtype)
    return s.select(condition, weights, 0) if condition and s.chance(0.3) else weights


def _attend(s, query, key, value):
    """On [batch, heads, length, width]."""
    require(query.rank == key.rank == value.rank == 4)
    kind = s.pick("plain", "plain", "folded", "transposed", "operator")
    dims = (*query.dims[:3], key.dims[2])
    if kind == "operator" and s.format == "mil":
        require(query.dims[:2] == key.dims[:2] and key.dims[:3] == value.dims[:3])
        require(query.dims[3] == key.dims[3])
        mask, _ = _mask(s, dims, query.dtype, s.pick("add", "keep"), False)
        operands = [query, key, value, mask][: s.pick(3, 4)]
        return s.emit("scaled_dot_product_attention", operands, [*dims[:3], value.dims[3]])
    if kind == "transposed":
        weights = _probabilities(s, s.swap(s.matmul(key, query, transposed=True)))
        return s.swap(s.matmul(s.swap(value), s.swap(weights)))
    if kind == "folded":
        query, key, value = (with_rank(s, t, 3) for t in (query, key, value))
        scores = s.matmul(query, key, transposed=True)
        weights = _probabilities(s, s.reshape(scores, dims) if s.chance() else scores)
        result = s.matmul(s.reshape(weights, scores.dims), value)
        return s.reshape(result, [*dims[:3], value.dims[-1]])
    return s.matmul(_probabilities(s, s.matmul(query, key, transposed=True)), value)


def _attend_in_parts(s, query, key, value):
    """Head by head, or a few queries at a time, each with the same random steps."""
    axis, count = s.pick((1, query.dims[1]), (2, 2))
    queries = s.split(query, axis, count)
    keys, values = (s.split(t, 1, count) if axis == 1 else [t] * count for t in (key, value))
    state, results = s.random.getstate(), []
    for operands in zip(queries, keys, values, strict=True):
        s.random.setstate(state)
        results.append(_attend(s, *operands))
    return s.concat(results, axis)


def _heads(s, x, count, sequence_first):
    require(x.rank == 3)
    x = s.reshape(x, [*x.dims[:2], count, x.dims[2] // count])
    return s.transpose(x, [1, 2, 0, 3] if sequence_first else [0, 2, 1, 3])


def _repeated(s, x, copies):
    require(x.rank == 4)
    batch, groups, *rest = x.dims
    if copies == 1 or (groups == 1 and s.chance()):
        return x
    if s.chance(0.2):
        return s.tile(x, [1, copies, 1, 1])
    spread = s.expand(s.unsqueeze(x, 2), [batch, groups, copies, *rest])
    return s.reshape(spread, [batch, groups * copies, *rest])


def attention(s, x):
    x, sequence_first = with_rank(s, x, 3), s.chance(0.2)
    groups, copies, width = s.pick(1, 2, 3), s.pick(1, 1, 2), s.pick(1, 2, 2, 4)
    counts = [groups * copies, groups, groups]
    if copies == 1 and s.chance(0.3):
        projected = s.split(linear(s, x, 3 * groups * width), -1, 3)
    else:
        batch = s.pick(x.dims[sequence_first], x.dims[sequence_first], 1)
        other = [s.size(), batch] if sequence_first else [batch, s.size()]
        memory = x if s.chance() else s.input([*other, 3], x.dtype, normal)
        widths = width, width, s.pick(width, width, 3)
        projected = [
            linear(s, source, count * size)
            for source, count, size in zip((x, memory, memory), counts, widths, strict=True)
        ]
    query, key, value = (
        _heads(s, t, count, sequence_first) for t, count in zip(projected, counts, strict=True)
    )
    if width > 1 and s.chance(0.3):
        query, key = rotary(s, query), rotary(s, key)
    query, key = (scaled(s, t, 0.7) if s.chance(0.3) else t for t in (query, key))
    key, value = _repeated(s, key, copies), _repeated(s, value, copies)
    require(query.rank == key.rank == value.rank == 4)
    if s.chance(0.1):
        value = s.input([s.size(), *value.dims[1:]], x.dtype)
    result = (_attend_in_parts if s.chance(0.2) else _attend)(s, query, key, value)
    if s.chance(0.2):
        return result
    result = s.transpose(result, [2, 0, 1, 3] if sequence_first else [0, 2, 1, 3])
    require(result.rank == 4)
    return s.reshape(result, [*result.dims[:2], result.dims[2] * result.dims[3]])
