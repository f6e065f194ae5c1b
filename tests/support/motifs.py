"""What the passes look for, in random forms. A motif maps any tensor to another."""

import math
from contextlib import suppress

from onnxgen.ir.dims import product
from onnxgen.ir.dtypes import BOOL, F32
from tests.support.sketches import I32, Statement, Unfit, is_fixed, normal, positive, require


def some_axis(s, x):
    require(x.rank)
    return s.pick(x.rank - 1, s.random.randrange(x.rank))


def with_rank(s, x, rank):
    """Join leading axes, or add axes of 1."""
    if x.rank > rank:
        joined = x.rank - rank + 1
        return s.reshape(x, [product(x.dims[:joined]), *x.dims[joined:]])
    for _ in range(rank - x.rank):
        x = s.unsqueeze(x, s.random.randint(0, x.rank))
    require(x.rank == rank)
    return x


def companion(s, x, axes=None, fill=normal):
    """A weight that broadcasts against `x`, and varies along `axes`."""
    if axes is None or s.chance(0.15):
        axes = [axis for axis in range(x.rank) if s.chance()]
    dims = [size if axis in axes else 1 for axis, size in enumerate(x.dims)]
    while dims[:1] == [1] and s.chance(0.7):
        del dims[0]
    dims = s.near(dims, [2, *[1] * x.rank], [1, *x.dims], [3 if n == 1 else n for n in x.dims])
    return s.weight(dims, x.dtype, fill)


def scaled(s, x, factor):
    return s.binary("mul", x, factor) if s.chance() else s.binary("div", x, 1 / factor)


def squared(s, x):
    return s.binary("mul", x, x) if s.chance() else s.binary("pow", x, 2)


def multiplied(s, *factors):
    """In any order and grouping. At most one factor is a number."""
    factors = list(factors)
    while len(factors) > 1:
        first, second, *rest = s.shuffled(factors)
        factors = [s.binary("mul", first, second), *rest]
    return factors[0]


def scales_and_offsets(s, x, axes):
    for _ in range(s.pick(0, 1, 2, 2, 3)):
        op = s.pick("mul", "mul", "add", "add", "sub", "div")
        other = companion(s, x, axes, positive if op == "div" else normal)
        x = s.binary(op, x, other if s.chance(0.8) else 1.5)
    return x


def elementwise(s, x):
    kind = s.pick("unary", "binary", "residual", "select", "integers", "scales", "cast")
    if kind == "unary":
        return s.unary(s.pick("relu", "sigmoid", "tanh", "abs", "sin", "identity"), x)
    if kind == "binary":
        other = companion(s, x)
        other = s.expand(other, x.dims) if s.chance(0.3) else other
        return s.binary(s.pick("add", "sub", "mul", "maximum", "minimum"), x, other)
    if kind == "residual":
        twins = [t for t in s.visible if (t.dims, t.dtype) == (x.dims, x.dtype)]
        return s.binary(s.pick("add", "mul"), x, s.pick(x, *twins))
    if kind == "select":
        condition = s.binary("less", companion(s, x), s.pick(0, 0, -9, 9))
        return s.select(condition, *s.shuffled([x, s.pick(0, companion(s, x))]))
    if kind == "integers":
        counts = s.weight(x.dims[-1:], I32, lambda rng, shape: rng.integers(0, 9, shape))
        for _ in range(2):
            counts = s.binary(s.pick("add", "mul", "maximum"), counts, s.pick(0, 1, 2))
        return s.binary("add", x, s.cast(counts, x.dtype))
    if kind == "scales":
        return scaled(s, scaled(s, x, s.pick(0.25, 2, 1)), s.pick(0.5, 0.3, -4))
    return s.cast(x, s.pick(F32, s.dtype))


def along_axis(s, x):
    axis, op = some_axis(s, x), s.pick("mean", "sum", "max", "softmax", "cumsum", "reverse")
    if op in ("mean", "sum", "max"):
        return s.reduce(op, x, [axis, some_axis(s, x)][: s.pick(1, 2)])
    return s.unary(op, x, axis=axis)


def view(s, x):
    axis = some_axis(s, x)
    before, size, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
    kind = s.pick("transpose", "transpose", "join", "part", "unsqueeze", "squeeze")
    if kind == "transpose":
        return s.transpose(x, s.shuffled(range(x.rank)))
    if kind == "join":
        return s.reshape(x, [*before[:-1], product(before[-1:]) * size, *after])
    if kind == "part":
        return s.reshape(x, [*before, *s.shuffled([2, size // 2]), *after])
    if kind == "unsqueeze":
        return s.unsqueeze(x, s.pick(axis, x.rank))
    return s.reshape(x, [size for size in x.dims if size != 1])


def views(s, x):
    for _ in range(s.pick(1, 2, 3)):
        x = view(s, x)
    return x


def cut_or_grow(s, x):
    axis, kind = some_axis(s, x), s.pick("slice", "slice", "cut", "pad", "tile", "gather", "concat")
    if kind == "slice":
        return s.slice(x, axis, s.pick(0, 1, -2), s.pick(-1, 2, 3, 99), s.pick(1, 1, 1, 2))
    if kind == "cut":
        dims = [1 if size == 2 else size for size in x.dims]
        return s.emit("cut", [x, s.input([x.rank], I32, dims)], dims)
    if kind == "pad":
        return padded(s, x, [[s.pick(0, 0, 1), s.pick(0, 0, 2)] for _ in x.dims])
    if kind == "tile":
        return s.tile(x, [s.pick(1, 1, 2) for _ in x.dims])
    if kind == "gather":
        shape, last = s.pick((), (1,), (2,)), x.dims[axis] if is_fixed(x.dims[axis]) else 1
        indices = s.constant(s.numbers.integers(0, last, shape), I32)
        return s.emit("gather", [x, indices], x.dims[:axis] + shape + x.dims[axis + 1 :], axis=axis)
    return s.concat(s.shuffled([x, s.pick(x, s.weight(x.dims, x.dtype), s.unary("abs", x))]), axis)


def padded(s, x, pads):
    require(len(pads) == x.rank)
    dims = [size + sum(pair) for size, pair in zip(x.dims, pads, strict=True)]
    return s.emit("pad", [x], dims, pads=pads, value=s.pick(0, 0, 0, 1))


def split_and_join(s, x):
    """Each part takes the same random steps."""
    parts, state = s.split(x, some_axis(s, x), s.pick(2, 2, 3)), s.random.getstate()
    for index, part in enumerate(parts):
        s.random.setstate(state)
        parts[index] = s.pick(view, views, elementwise, lambda _, same: same)(s, part)
    return s.concat(s.near(parts, parts[::-1], parts[1:]), some_axis(s, parts[0]))


def pairwise(s, x):
    """A tensor meets its own transpose, as in the heads that score pairs of tokens."""
    axis = some_axis(s, x)
    if s.chance(0.3) or x.dims.count(x.dims[axis]) < 2:
        x = s.binary(s.pick("add", "sub", "mul"), s.unsqueeze(x, axis), s.unsqueeze(x, axis + 1))
    require(axis < x.rank)
    partner = s.pick(*(i for i, size in enumerate(x.dims) if size == x.dims[axis]))
    return _combined(s, x, s.swap(x, axis, partner))


def _combined(s, x, y):
    op = s.pick("add", "add", "sub", "mul", "maximum", "select", "concat")
    if op == "select":  # The choice is the larger operand, so rounding cannot make it jump.
        return s.select(s.binary("less", x, y), y, x)
    return s.concat([x, y], some_axis(s, x)) if op == "concat" else s.binary(op, x, y)


def tangle(s, x):
    """A dense graph of views and arithmetic, whose operands are any of the earlier results."""
    pool = [x, *[s.input(x.dims, x.dtype)] * s.chance()]
    for _ in range(s.pick(3, 6, 12)):
        first, second = s.pick(*pool), s.pick(*pool)
        with suppress(Unfit):
            pool.append(_tangle_step(s, first, second))
    s.block.results += [s.pick(*pool[2:] or [x])] * (s.block is s.main and len(pool) > 2)
    return pool[-1]


def _tangle_step(s, x, y):
    kind = s.pick(*["transpose", "combine"] * 4, "reshape", "view", "unary", "reduce", "cut")
    if kind == "transpose":
        return s.transpose(x, s.shuffled(range(x.rank)))
    if kind == "combine":
        return _combined(s, x, y)
    if kind == "reshape":
        return s.reshape(x, s.pick(y.dims, s.shuffled(x.dims)))
    if kind == "unary":
        return s.unary(s.pick("relu", "tanh", "sigmoid"), x)
    return {"view": view, "reduce": along_axis, "cut": cut_or_grow}[kind](s, x)


def integers(s, x):
    """Rewrites that hold for floats need not hold here."""
    y = s.input(x.dims, I32, lambda rng, shape: rng.integers(-9, 9, shape))
    for _ in range(3):
        y = s.pick(views, cut_or_grow, lambda _, same: same)(s, y)
        op = s.pick("add", "sub", "mul", "maximum", "sum", "max")
        if op in ("sum", "max"):
            y = s.binary("sub", y, s.reduce(op, y, [some_axis(s, y)]))
        else:
            y = s.binary(op, y, s.pick(0, 1, 2, -1))
    return s.binary("add", s.cast(y, x.dtype), s.reduce("max", x, range(x.rank)))


def linear(s, x, width=None):
    x = with_rank(s, x, max(x.rank, 2))
    width, inner = width or s.pick(1, 2, 4, 6, 12), x.dims[-1]

    def fill(rng, shape):
        return normal(rng, shape) / math.sqrt(inner if is_fixed(inner) else 3)

    if s.chance() and (s.format == "mil" or x.rank == 2) and is_fixed(inner):
        operands = [x, s.weight([width, inner], x.dtype, fill)]
        operands += [s.weight([width], x.dtype)] * (s.format == "mil" and s.chance())
        return s.emit("linear", operands, [*x.dims[:-1], width])
    leading = s.pick((), (), (1,), x.dims[:-2])
    weight = s.weight([*(1 for _ in leading), inner, width], x.dtype, fill)
    return s.matmul(x, s.expand(weight, [*leading, inner, width]))


def dense_layer(s, x):
    y = linear(s, x)
    return scales_and_offsets(s, y, [y.rank - 1])


def _mean(s, x, axes):
    count = product(x.dims[axis] for axis in axes)
    if is_fixed(count) and s.chance(0.3):
        return scaled(s, s.reduce("sum", x, axes), 1 / count)
    return s.reduce("mean", x, axes)


def _inverse_root(s, x):
    return s.pick(
        lambda: s.unary("rsqrt", x),
        lambda: s.binary("pow", x, -0.5),
        lambda: s.binary("div", 1, s.unary("sqrt", x)),
    )()


def norm(s, x):
    dtype, axis = x.dtype, some_axis(s, x)
    axes = s.pick([axis], [axis], list(range(axis, x.rank)), [0, axis][axis == 0 :])
    kind = s.pick("operator", "centred", "centred", "moments", "tensorflow", "rms", "rms")
    if kind == "operator":
        require(is_fixed(x.dims[axis]))
        gamma, beta = (s.constant(normal(s.numbers, x.dims[axis]), dtype) for _ in range(2))
        return scales_and_offsets(
            s, s.emit("layer_norm", [x, gamma, beta], x.dims, axis=axis), axes
        )
    x = s.cast(x, s.pick(dtype, dtype, F32))
    mean = None if kind == "rms" else _mean(s, x, axes)
    centred = s.binary("sub", x, mean) if mean else x
    if kind == "moments":
        variance = s.binary("sub", _mean(s, squared(s, x), axes), squared(s, mean))
        variance = s.binary("maximum", variance, 0) if s.chance() else variance
    else:
        variance = scaled(s, _mean(s, squared(s, centred), axes), s.pick(1, 1, 1, 1.5))
    spread = s.binary("add", variance, s.pick(0.01, 0.3))
    if kind == "tensorflow":
        scale = s.binary("mul", _inverse_root(s, spread), companion(s, x, axes))
        shift = s.binary("sub", companion(s, x, axes), s.binary("mul", mean, scale))
        y = s.binary("add", s.binary("mul", x, scale), shift)
    elif s.chance():
        y = s.binary("div", centred, s.unary("sqrt", spread))
    else:
        y = multiplied(s, centred, _inverse_root(s, spread), *[companion(s, x, axes)] * s.chance())
    return scales_and_offsets(s, s.cast(y, s.pick(dtype, y.dtype)), axes)


def residual_norm(s, x):
    require(x.rank)
    branch = linear(s, x, x.dims[-1])
    return norm(s, s.binary("add", x, s.binary("add", branch, companion(s, x, [x.rank - 1]))))


def gelu(s, x):
    x = s.cast(x, s.pick(x.dtype, x.dtype, F32))
    if s.chance():
        gate = s.unary("erf", scaled(s, x, math.sqrt(0.5)))
    else:
        cube = s.binary("pow", x, 3) if s.chance() else multiplied(s, x, x, x)
        inner = s.binary("add", x, s.binary("mul", cube, 0.044715))
        gate = s.unary("tanh", s.binary("mul", inner, math.sqrt(2 / math.pi)))
    if s.chance(0.3):
        return s.binary("mul", x, s.binary("add", scaled(s, gate, 0.5), 0.5))
    return multiplied(s, x, s.binary("add", gate, 1), 0.5)


def feed_forward(s, x):
    y = linear(s, x)
    return linear(s, gelu(s, s.binary("add", y, companion(s, y, [y.rank - 1]))))


def hard_sigmoid(s, x):
    clipped = s.unary("clip", s.binary("add", x, 3), low=s.near(0, -1), high=s.near(6, 4))
    return scaled(s, s.binary("mul", clipped, x) if s.chance(0.3) else clipped, 1 / 6)


def softmax(s, x, axis=None):
    axis = some_axis(s, x) if axis is None else s.near(axis, some_axis(s, x))
    if s.chance(0.7):
        return s.unary("softmax", x, axis=s.from_either_end(axis, x))
    raised = s.unary("exp", s.binary("sub", x, s.reduce("max", x, [axis])))
    return s.binary("div", raised, s.reduce("sum", raised, [axis]))


def branch(s, x, motif):
    flag = s.input([], BOOL, lambda rng, _: rng.random() < 0.7)
    with s.nested() as taken:
        y = motif(s, x)
        taken.results.append(y)
    with s.nested() as other:
        other.results.append(
            x if (x.dims, x.dtype) == (y.dims, y.dtype) else s.weight(y.dims, y.dtype)
        )
    return s.emit("branch", [flag], y.dims, y.dtype, blocks=[taken, other])


def loop(s, x, motif):
    """Sums the motif of `x`, or of a variable that starts as `x`, over two rounds."""
    rounds, zero, one = s.input([], I32, lambda *_: 2), s.constant(0, I32), s.constant(1, I32)
    step, carried = s.tensor([], I32), s.tensor(x.dims, x.dtype)
    with s.nested() as body:
        y = motif(s, s.pick(carried, carried, x))
        total = s.tensor(y.dims, y.dtype)
        body.results += [s.emit("add", [step, one], []), s.unary("sin", carried)]
        body.results.append(s.binary("add", total, y))
    with s.nested() as condition:
        condition.results.append(s.emit("less", [step, rounds], [], BOOL))
    condition.parameters = body.parameters = [step, carried, total]
    require([t.dims for t in body.results] == [t.dims for t in body.parameters])
    results = [s.tensor(t.dims, t.dtype) for t in body.parameters]
    initial = [zero, x, s.weight(y.dims, y.dtype)]
    s.block.statements.append(Statement("loop", results, initial, {"blocks": [condition, body]}))
    return results[-1]
