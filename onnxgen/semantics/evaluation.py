"""Constant evaluation with NumPy, and symbolic evaluation of shape arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from irsource.limits import MAX_FOLDED_BYTES
from onnxgen.ir import dims
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics import compression
from onnxgen.semantics.operators import RANDOM_OPS

Rule = Callable[..., Any]


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = i if axes is None else int(axes[i])
        # ONNX clamps a start before the axis to 0 even when stepping backwards.
        start = max(start, -x.shape[axis])
        index[axis] = slice(start, end, 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _reduction(function: Rule) -> Rule:
    def rule(
        x: Array, axes: Array | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        listed = () if axes is None else tuple(axes.tolist())
        axis = listed if listed or noop_with_empty_axes else None
        return function(x, axis=axis, keepdims=bool(keepdims))

    return rule


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    count = max(math.ceil((limit.item() - start.item()) / delta.item()), 0)
    return np.asarray(start.item() + np.arange(count) * delta.item())


def _trilu(x: Array, k: Array | None = None, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


# Data movement: exact in every type, so these also work on object arrays of symbolic sizes.
MOVES: dict[str, Rule] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Tile": lambda x, repeats: np.tile(x, tuple(repeats)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}
RULES: dict[str, Rule] = {
    **MOVES,
    **compression.RULES,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "BitShift": lambda x, by, direction: x << by if direction == "LEFT" else x >> by,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Cast": lambda x, to: x.astype(to),
    "Ceil": np.ceil,
    "Clip": _clip,
    "ConstantOfShape": lambda shape, value=0: np.full(tuple(shape), np.reshape(value, ())),
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "MatMul": np.matmul,
    "Max": lambda *parts: reduce(np.maximum, parts),
    "Min": lambda *parts: reduce(np.minimum, parts),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda x, y: np.power(x.astype(np.float64), y),
    "Range": _range,
    "Reciprocal": np.reciprocal,
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Trilu": _trilu,
    "Xor": np.logical_xor,
}


def compute(
    op: str, arrays: Sequence[Array | None], attrs: Mapping[str, Any], dtype: DType
) -> Array:
    """Evaluate `op`, which must be in RULES."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(RULES[op](*arrays, **attrs)).astype(dtype, copy=False)
    except (ValueError, IndexError, OverflowError, ZeroDivisionError) as error:
        raise SourceError(f"its constant operands do not fit {op}: {error}") from error


def _by_reference(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    # Slow to import and to run, so it serves only the rare operator that RULES lacks.
    from onnx.reference import ReferenceEvaluator

    from onnxgen.ir.protos import lone_node
    from onnxgen.options import WORKING_OPSET

    proto = lone_node(node.op, node.inputs, len(node.outputs), node.attrs)
    feeds = {name: array for name, array in zip(proto.input, arrays, strict=True) if name}
    try:
        results = ReferenceEvaluator(proto, opsets={"": WORKING_OPSET}).run(None, feeds)
    except Exception as error:
        raise SourceError(f"cannot compute a constant {node.op}: {error}") from None
    return [np.asarray(a, v.dtype) for a, v in zip(results, node.outputs, strict=False)]


def is_computable(node: Node) -> bool:
    """Whether the node's results depend on constants alone."""
    is_plain = "." not in node.op and node.op not in RANDOM_OPS and not node.subgraphs
    is_plain = is_plain or node.op in compression.COMPRESSED
    return is_plain and all(value.is_constant for value in node.operands)


def contents(value: Value) -> Array | None:
    """The elements of a constant, computed now if it is an expression; None for other values."""
    if value.weight is not None:
        return value.weight.load()
    if not value.is_constant:
        return None
    found: dict[Value, Array] = {}
    pending = [value]
    while pending:
        current = pending.pop()
        if current in found:
            continue
        if current.weight is not None:
            found[current] = current.weight.load()
            continue
        node = current.node
        assert node is not None
        if waiting := [operand for operand in node.operands if operand not in found]:
            pending += [current, *waiting]
            continue
        if current.is_static and current.nbytes > MAX_FOLDED_BYTES:
            raise SourceError(
                f"a constant of shape {dims.show(current.dims)} would have to be computed, "
                f"which is over the limit of {MAX_FOLDED_BYTES >> 20} MiB",
                node.site.span if node.site else None,
                hint="check the sizes on this line, or cut the model before it with --outputs",
            )
        arrays = [None if operand is None else found[operand] for operand in node.inputs]
        if node.op in RULES:
            found[current] = compute(node.op, arrays, node.attrs, current.dtype)
        else:
            found.update(zip(node.outputs, _by_reference(node, arrays), strict=True))
    return found[value]


def small_contents(value: Value | None, most: int = 64) -> Array | None:
    """Like `contents`, for a constant of at most `most` elements."""
    if value is None or not value.is_constant:
        return None
    return contents(value) if isinstance(value.size, int) and value.size <= most else None


# The longest constant that is read as a list of sizes.
LONGEST_ITEMS = 4096


def items_of(value: Value | None) -> list[dims.Dim] | None:
    """The elements of a shape-like tensor as sizes, such as `[s1, 12, 64]`; None if unknown."""
    if value is None or value.dtype.kind not in "iu":
        return None
    array = small_contents(value, LONGEST_ITEMS) if value.items is None else value.items
    return None if array is None else list(array.ravel().tolist())


class _Undecided(Exception):
    """Raised where the answer depends on the sizes at run time."""


def _divide_sizes(a: dims.Dim, b: dims.Dim) -> dims.Dim:
    if a == b != 0:  # s1 / s1: if s1 is 0 at run time, the source's result is undefined too.
        return 1
    if not (dims.at_least(a, 0) and dims.at_least(b, 1)):
        raise _Undecided
    return a // b


def _comparison(holds: Rule, fails: Rule) -> Rule:
    def compare(a: dims.Dim, b: dims.Dim) -> bool:
        if not holds(a, b) and not fails(a, b):
            raise _Undecided
        return bool(holds(a, b))

    return np.frompyfunc(compare, 2, 1)


def _more(a: dims.Dim, b: dims.Dim) -> bool:
    return dims.at_least(a, b + 1)


def _fewer(a: dims.Dim, b: dims.Dim) -> bool:
    return _more(b, a)


_ON_SIZES: dict[str, Rule] = {
    **MOVES,
    **{op: RULES[op] for op in ("Add", "Sub", "Mul", "Neg", "ReduceProd", "ReduceSum")},
    "Cast": lambda x, to: x,
    "Div": np.frompyfunc(_divide_sizes, 2, 1),
    "Mod": np.frompyfunc(lambda a, b: a - _divide_sizes(a, b) * b, 2, 1),
    "Max": lambda *parts: reduce(np.frompyfunc(dims.maximum, 2, 1), parts),
    "Min": lambda *parts: reduce(np.frompyfunc(dims.minimum, 2, 1), parts),
    "Equal": _comparison(lambda a, b: a == b, dims.differ),
    "Greater": _comparison(_more, dims.at_most),
    "GreaterOrEqual": _comparison(dims.at_least, _fewer),
    "Less": _comparison(_fewer, dims.at_least),
    "LessOrEqual": _comparison(dims.at_most, _more),
}


def symbolic_items(
    op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], dtype: DType
) -> Array | None:
    """Evaluate shape arithmetic symbolically: an object array of sizes, or None if unknown."""
    if op == "Shape" and inputs[0] is not None:
        return np.array(inputs[0].dims[attrs.get("start", 0) : attrs.get("end")], object)
    # coremltools casts sizes to 16 bits. Overflow is undefined there, so we assume that they fit.
    holds_sizes = dtype.kind in "iu" and dtype.itemsize >= 2
    if op not in _ON_SIZES or not (holds_sizes or (dtype.kind == "b" and op != "Cast")):
        return None
    if all(value is None or value.items is None for value in inputs):
        return None
    arrays = []
    for index, value in enumerate(inputs):
        array = small_contents(value) if value is None or value.items is None else value.items
        is_data = index == 0 or op not in MOVES or op in ("Concat", "Where")
        if value is not None and (array is None or (array.dtype == object and not is_data)):
            return None
        arrays.append(array.astype(object) if array is not None and is_data else array)
    try:
        options = {} if op == "Mod" else attrs
        return np.array(_ON_SIZES[op](*arrays, **options), object)
    except (_Undecided, IndexError):
        return None
