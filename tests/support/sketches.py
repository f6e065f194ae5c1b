"""A random program under construction, in operators that both formats have."""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from onnxgen.ir.dims import evaluate, product, symbol
from onnxgen.ir.dtypes import BOOL, F16, F32

I32 = np.dtype(np.int32)
SYMBOLS = "abc"


class Unfit(Exception):
    """The random choices so far make no valid program."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """The text shows a symbolic size as `?`, so only the generator knows which are equal."""

    name: str
    dims: tuple
    dtype: np.dtype

    @property
    def rank(self):
        return len(self.dims)


@dataclass
class Statement:
    op: str
    results: list
    operands: list
    attrs: dict


@dataclass
class Block:
    parameters: list = field(default_factory=list)
    statements: list = field(default_factory=list)
    results: list = field(default_factory=list)


def is_fixed(*dims):
    return all(isinstance(size, int) for size in dims)


def require(condition):
    if not condition:
        raise Unfit


def broadcast(*shapes):
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    require(all(len(found) == 1 for found in sizes))
    return tuple(found.pop() for found in sizes)


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.uniform(0.5, 2, shape)


class Sketch:
    """With the chance `noise` a step is changed a little; with `leaks` it is also an output."""

    def __init__(self, seed, source_format):
        self.seed, self.format = seed, source_format
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.pick(F32, F32, F16)
        self.dynamic_share = self.pick(0, 0, 0.3, 0.7)
        self.noise, self.leaks = self.pick(0, 0, 0.03, 0.1), self.pick(0, 0, 0.03, 0.1)
        # Some programs have one size only, so that a tensor fits its own transposes.
        self.only_size = self.pick(None, None, self.size_at_random())
        self.main = self.block = Block()
        self.inputs, self.constants, self.visible = {}, {}, []
        self._names = count()

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def near(self, usual, *others):
        """Now and then one of the near misses."""
        return self.pick(*others) if self.chance(self.noise) else usual

    def size(self):
        return self.only_size if self.only_size and self.chance(0.9) else self.size_at_random()

    def size_at_random(self):
        """Sizes are few, so that different axes often have the same."""
        if self.chance(self.dynamic_share):
            return symbol(self.pick(*SYMBOLS), 1)
        return self.pick(1, 2, 2, 3, 4, 4, 6)

    def tensor(self, dims, dtype):
        require(len(dims) <= 6 and evaluate(product(dims), dict.fromkeys(SYMBOLS, 4)) < 20_000)
        return Tensor(f"t{next(self._names)}", tuple(dims), dtype)

    def input(self, dims, dtype=None, fill=normal):
        """`fill` makes contents from a generator and a shape, or lists sizes to be held."""
        tensor = self.tensor(dims, dtype or self.dtype)
        self.inputs[tensor] = fill
        return tensor

    def constant(self, contents, dtype=None):
        with np.errstate(over="ignore"):
            array = np.asarray(contents).astype(dtype or self.dtype)
        tensor = self.tensor(array.shape, array.dtype)
        self.constants[tensor] = array
        return tensor

    def weight(self, dims, dtype=None, fill=normal):
        """Mostly a new constant; else an input, or a weight that is in use already."""
        dims, dtype = tuple(dims), dtype or self.dtype
        if not is_fixed(*dims) or self.chance(0.15):
            return self.input(dims, dtype, fill)
        used = [t for t in self.constants if (t.dims, t.dtype) == (dims, dtype) and t.rank]
        if used and fill is normal and self.chance(0.2):
            return self.pick(*used)
        return self.constant(fill(self.numbers, dims), dtype)

    def feeds(self, sizes, seed):
        rng, arrays = np.random.default_rng([self.seed, seed]), {}
        for tensor, fill in self.inputs.items():
            shape = tuple(evaluate(size, sizes) for size in tensor.dims)
            contents = fill(rng, shape) if callable(fill) else [evaluate(n, sizes) for n in fill]
            with np.errstate(over="ignore"):
                arrays[tensor.name] = np.asarray(contents).astype(tensor.dtype)
        return arrays

    def emit(self, op, operands, dims, dtype=None, **attrs):
        result = self.tensor(dims, dtype or operands[0].dtype)
        self.block.statements.append(Statement(op, [result], list(operands), attrs))
        self.visible.append(result)
        if self.block is self.main and self.chance(self.leaks):
            self.main.results.append(result)
        if result.dtype.kind == "f" and self.chance(self.noise / 2):
            return self._disturbed(result)
        return result

    def _disturbed(self, x):
        other_float = F32 if x.dtype == F16 else np.dtype(np.float64)
        twins = [t for t in self.visible if (t.dims, t.dtype) == (x.dims, x.dtype)]
        order = self.shuffled(range(x.rank))
        return self.pick(
            lambda: self.binary(self.pick("mul", "add", "div", "sub"), x, self.pick(0.5, 1, 3, -1)),
            lambda: self.cast(self.cast(x, other_float), x.dtype) if x.dtype == F16 else x,
            lambda: self.transpose(self.transpose(x, order), np.argsort(order).tolist()),
            lambda: self.transpose(x, order),
            lambda: self.binary("mul", x, self.constant(np.full([1] * (x.rank + 1), 2), x.dtype)),
            lambda: self.pick(*twins),
        )()

    @contextmanager
    def nested(self):
        outer, seen = self.block, list(self.visible)
        self.block = Block()
        try:
            yield self.block
        finally:
            self.block, self.visible = outer, seen

    def unary(self, op, x, **attrs):
        """Any operator that keeps the type of its only operand."""
        return self.emit(op, [x], x.dims, **attrs)

    def _operand(self, value, like):
        if isinstance(value, Tensor):
            return value
        if like.dtype.kind == "f":
            value = self.near(value, value * 1.25, -value, value + 0.5)
        return self.constant(np.full([1] * self.pick(0, 0, 0, like.rank), value), like.dtype)

    def binary(self, op, x, y):
        """Either operand may be a number."""
        like = x if isinstance(x, Tensor) else y
        operands = [self._operand(x, like), self._operand(y, like)]
        require(operands[0].dtype == operands[1].dtype)
        if self.chance(0.5 if op in ("add", "mul", "maximum", "minimum") else self.noise / 2):
            operands.reverse()
        dims = broadcast(*(operand.dims for operand in operands))
        return self.emit(op, operands, dims, BOOL if op == "less" else None)

    def select(self, condition, x, y):
        like = x if isinstance(x, Tensor) else y
        operands = [condition, self._operand(x, like), self._operand(y, like)]
        return self.emit("select", operands, broadcast(*(t.dims for t in operands)), like.dtype)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.emit("cast", [x], x.dims, dtype)

    def from_either_end(self, axis, x):
        """The axis, counted from either end."""
        return axis % x.rank - self.pick(0, x.rank)

    def reduce(self, op, x, axes):
        """The result has the rank of `x`, though perhaps only by a second step."""
        axes = sorted({self.near(axis, *range(x.rank)) % x.rank for axis in axes})
        kept = [1 if axis in axes else size for axis, size in enumerate(x.dims)]
        written = [self.from_either_end(axis, x) for axis in axes]
        if self.chance(0.75):
            return self.emit(op, [x], kept, axes=written, keep=True)
        rest = [size for axis, size in enumerate(x.dims) if axis not in axes]
        reduced = self.emit(op, [x], rest, axes=written, keep=False)
        return reduced if self.chance(self.noise) else self.reshape(reduced, kept)

    def transpose(self, x, perm):
        require(sorted(perm) == list(range(x.rank)))
        return (
            self.emit("transpose", [x], [x.dims[i] for i in perm], perm=list(perm)) if perm else x
        )

    def swap(self, x, first=-1, second=-2):
        require(x.rank > 1)
        perm = list(range(x.rank))
        perm[first], perm[second] = perm[second], perm[first]
        return self.transpose(x, perm)

    def sizes(self, dims):
        """A vector that holds `dims`, read off the shapes of any tensors that have them."""
        if is_fixed(*dims):
            return self.constant(dims, I32)
        if self.chance(0.1):
            return self.input([len(dims)], I32, list(dims))
        parts = []
        for size in dims:
            holders = [t for t in (*self.visible, *self.inputs) if size in t.dims]
            if is_fixed(size) or not holders:
                parts.append(self.sizes([size]) if is_fixed(size) else self.input([1], I32, [size]))
                continue
            holder = self.pick(*holders)
            shape, axis = self.emit("shape", [holder], [holder.rank], I32), holder.dims.index(size)
            parts.append(self.slice(shape, 0, axis, axis + 1))
        return self.concat(parts, 0)

    def reshape(self, x, dims):
        require(product(dims) == product(x.dims) and len(dims))
        dynamic = [size for size in dims if not is_fixed(size)]
        if len(dynamic) > 1 or (dynamic and self.chance(0.3)):
            return self.emit("reshape_to", [x, self.sizes(dims)], dims)
        return self.emit("reshape", [x], dims, shape=[n if is_fixed(n) else -1 for n in dims])

    def unsqueeze(self, x, axis):
        dims = [*x.dims[:axis], 1, *x.dims[axis:]]
        return (
            self.emit("unsqueeze", [x], dims, axis=axis) if self.chance() else self.reshape(x, dims)
        )

    def expand(self, x, dims):
        require(broadcast(x.dims, dims) == tuple(dims))
        if x.dims == tuple(dims):
            return x
        if x.rank == len(dims):
            counts = [1 if have == size else size for have, size in zip(x.dims, dims, strict=True)]
            if is_fixed(*counts) and (self.format == "mil" or self.chance()):
                return self.tile(x, counts)
        if self.format == "mil":
            return self.binary("mul", x, self.emit("ones", [self.sizes(dims)], dims, x.dtype))
        return self.emit("expand", [x, self.sizes(dims)], dims)

    def tile(self, x, counts):
        dims = [size * times for size, times in zip(x.dims, counts, strict=True)]
        return self.emit("tile", [x], dims, counts=counts)

    def slice(self, x, axis, start, stop, step=1):
        require(x.rank and is_fixed(x.dims[axis]))
        dims, axis = list(x.dims), axis % x.rank
        dims[axis] = len(range(dims[axis])[start:stop:step])
        require(dims[axis])
        return self.emit("slice", [x], dims, axis=axis, start=start, stop=stop, step=step)

    def split(self, x, axis, parts):
        """Equal parts, by one operator or by slices."""
        require(x.rank and is_fixed(x.dims[axis]) and x.dims[axis] % parts == 0)
        dims = list(x.dims)
        size = dims[axis] = dims[axis] // parts
        if parts == 1 or self.chance():
            return [self.slice(x, axis, i * size, (i + 1) * size) for i in range(parts)]
        results = [self.tensor(dims, x.dtype) for _ in range(parts)]
        self.block.statements.append(
            Statement("split", list(results), [x], {"axis": axis % x.rank})
        )
        return results

    def concat(self, parts, axis):
        first = parts[0]
        require(first.rank)
        axis %= first.rank
        require(len({(p.rank, p.dims[:axis], p.dims[axis + 1 :], p.dtype) for p in parts}) == 1)
        dims = [*first.dims[:axis], sum(p.dims[axis] for p in parts), *first.dims[axis + 1 :]]
        return self.emit("concat", parts, dims, axis=self.from_either_end(axis, first))

    def matmul(self, x, y, transposed=False):
        """x @ y, or x times the transpose of y. Relay has it for ranks 2 and 3 only."""
        require(min(x.rank, y.rank) > 1 and x.dtype == y.dtype)
        if self.chance(0.3):
            y, transposed = self.swap(y), not transposed
        inner, columns = y.dims[:-3:-1] if transposed else y.dims[-2:]
        require(min(x.rank, y.rank) > 1 and x.dims[-1] == inner)
        batch = broadcast(x.dims[:-2], y.dims[:-2])
        dims = [*batch, x.dims[-2], columns]
        if self.format == "mil" or x.rank == y.rank <= 3:
            return self.emit("matmul", [x, y], dims, transposed=transposed)
        x, y = (
            self.reshape(self.expand(t, [*batch, *t.dims[-2:]]), [product(batch), *t.dims[-2:]])
            for t in (x, y)
        )
        require(x.rank == y.rank == 3)
        return self.reshape(self.matmul(x, y, transposed), dims)
