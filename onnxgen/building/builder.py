"""The graph builder that lowerings and rewrites use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from onnxgen.building.emitter import Emitter
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from onnxgen.semantics import evaluation
from onnxgen.semantics.shape_rules import resolve_reshape

END = 2**63 - 1


class Builder(Emitter):
    """An emitter with helpers that take integer or symbolic sizes, and emit no node for a no-op."""

    def input(self, name: str, dtype: DType, shape: Sequence[Dim | None]) -> Value:
        """Declare a model input. None is a dynamic size of its own, which may be 0.

        Pass a symbol from `b.symbols.new()` to share a size, or to give it a lower bound.
        """
        sizes, named = list(shape), self.main.size_names
        for axis, size in enumerate(shape):
            chosen = self.input_sizes.get((name, axis), size)
            if isinstance(chosen, str):  # One name is one symbol.
                own = size if size is not None and size not in named else self.symbols.new(1)
                sizes[axis] = symbol = next((n for n in named if named[n] == chosen), own)
                named[symbol] = chosen
            else:
                sizes[axis] = chosen
        value = self.fresh(dtype, sizes)
        value.label = name
        self.main.inputs.append(value)
        return value

    def label(self, value: Value, name: str) -> None:
        """Name `value` after the source tensor that it equals, unless it has a name already."""
        is_literal = value.weight is not None and d.at_most(value.size, 64)
        if value.label is None and not is_literal:
            value.label = name
        elif value.label is None and value.is_parameter:  # Equal literals are one value.
            value.origin = value.origin or name
        self.label_flat(value, name)

    def label_flat(self, value: Value, name: str) -> None:
        """Record that `value` is a reshape of `name`, so that `verify` finds it after fusion."""
        while value.flat_label is None and not value.is_constant:
            value.flat_label = name
            if view := value.made_by("Reshape", "Squeeze", "Unsqueeze"):
                value = view[0]

    def known(self, value: Value) -> Array | None:
        """The contents of a constant of any size, evaluated now; None for a run-time value."""
        return evaluation.contents(value)

    def items(self, value: Value) -> list[Dim] | None:
        """The elements of a shape-like tensor as sizes, such as `[s1, 12, 64]`, if known."""
        return evaluation.items_of(value)

    def scalar(self, number: float, like: Value) -> Value:
        return self.constant(number, like.dtype)

    def sizes(self, dims: Sequence[Dim], dtype: DType = I64) -> Value:
        return self.cast(self.shape_tensor(dims), dtype)

    def size(self, dim: Dim, dtype: DType = I64) -> Value:
        """One size as a scalar."""
        if isinstance(dim, int):
            return self.constant(dim, dtype)
        return self.cast(self.Squeeze(self.sizes([dim]), [0]), dtype)

    def refine(self, value: Value, shape: Sequence[Dim | None]) -> Value:
        """Replace the inferred symbolic sizes of `value` by those that the caller knows.

        A Reshape of `[s1, s2, 8]` to `[-1, 8]` can be refined to `[s1*s2, 8]`. None keeps the
        inferred size. No node is emitted, and a provable mismatch is an error.
        """
        if tuple(shape) == value.dims:
            return value
        if len(shape) != value.rank or any(
            size is not None and d.differ(size, found)
            for size, found in zip(shape, value.dims, strict=True)
        ):
            raise SourceError(f"the result has shape {d.show(value.dims)}, not {d.show(shape)}")
        if value.node is not None:
            value.dims = tuple(
                found if size is None or isinstance(found, int) else size
                for size, found in zip(shape, value.dims, strict=True)
            )
        return value

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.Cast(x, to=dtype)

    def reshape(self, x: Value, dims: Sequence[Dim]) -> Value:
        """Reshape `x`. One size may be -1. Unlike in ONNX, a 0 is an empty axis."""
        target = resolve_reshape(x.dims, dims)
        if tuple(target) == x.dims:
            return x
        if 0 in target:
            return self.refine(self.Reshape(x, target, allowzero=1), target)
        dynamic = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
        written = list(target)
        if len(dynamic) == 1:
            written[dynamic[0]] = -1
        elif all(x.dims[axis : axis + 1] == (target[axis],) for axis in dynamic):
            written = [0 if axis in dynamic else size for axis, size in enumerate(target)]
        else:
            return self.refine(self.Reshape(x, target, allowzero=1), target)
        return self.refine(self.Reshape(x, written), target)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        order = [x.axis(axis) for axis in perm]
        return x if order == list(range(x.rank)) else self.Transpose(x, perm=order)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != x.axis(source)]
        order.insert(x.axis(destination), x.axis(source))
        return self.transpose(x, order)

    def swap_last_axes(self, x: Value) -> Value:
        return self.move_axis(x, -1, -2)

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """Insert axes of size 1 at these positions of the result."""
        return self.Unsqueeze(x, sorted(x.axis(a, len(axes)) for a in axes)) if axes else x

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.Squeeze(x, sorted({x.axis(axis) for axis in axes})) if axes else x

    def expand(self, x: Value, dims: Sequence[Dim]) -> Value:
        """Broadcast `x` to exactly `dims`."""
        if tuple(dims) == x.dims:
            return x
        padded = (None,) * (len(dims) - x.rank) + x.dims
        written = [1 if size == have else size for size, have in zip(dims, padded, strict=False)]
        return self.refine(self.Expand(x, written), dims)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise SourceError("there is nothing to join")
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=parts[0].axis(axis))

    def slice(
        self, x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
    ) -> Value:
        """Python's `start:stop:step` along one axis."""
        axis = x.axis(axis)
        if step == 1 and start in (None, 0) and stop in (None, x.dims[axis]):
            return x
        first = (0 if step > 0 else -1) if start is None else start
        last = (END if step > 0 else -END) if stop is None else stop
        return self.Slice(x, [first], [last], [axis], None if step == 1 else [step])

    def full(self, dims: Sequence[Dim] | Value, number: float, dtype: DType) -> Value:
        shape = self.cast(dims, I64) if isinstance(dims, Value) else self.sizes(dims)
        with np.errstate(over="ignore"):
            return self.ConstantOfShape(shape, value=np.array([number]).astype(dtype))

    def arange(self, count: Dim, dtype: DType = I64) -> Value:
        return self.cast(self.refine(self.Range(0, self.size(count), 1), [count]), dtype)

    def reduce(self, op: str, x: Value, axes: Iterable[int], keepdims: bool = True) -> Value:
        """A reduction such as `ReduceSum`. With no axes each element is reduced alone."""
        listed = sorted({x.axis(axis) for axis in axes})
        if not listed:
            return self.op(op, self.unsqueeze(x, [0]), [0], keepdims=0)
        return self.op(op, x, listed, keepdims=keepdims)
