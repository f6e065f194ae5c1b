"""Builds MIL statements, with the type of each result and the contents of short ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from irsource.arrays import Array
from irsource.errors import DAMAGED, Diagnostics, SourceError
from irsource.limits import MAX_INLINED_NODES
from irsource.source import Span
from mil2onnx.model import checked_shape
from mil2onnx.neuralnetwork.evaluation import COMPARISONS, MOST_ITEMS, items_of
from mil2onnx.neuralnetwork.shape_rules import RULES, elementwise, listed, product
from mil2onnx.neuralnetwork.tensors import Body, Node, Tensor, show
from mil2onnx.program import DTYPES, Constant

# One size: a number, or an int32 tensor of shape [1] that holds it.
Size: TypeAlias = int | Tensor
INT32_MAX = 2**31 - 1

_INDICES = "shape argsort non_zero reduce_argmax reduce_argmin"
_FLOATS = "fill one_hot random_normal random_uniform random_bernoulli select"
# The result types of the operators that do not keep their first operand's.
_ELEMENTS = {
    **dict.fromkeys(COMPARISONS, ("bool",)),
    **dict.fromkeys(_INDICES.split(), ("int32",)),
    **dict.fromkeys(_FLOATS.split(), ("fp32",)),
    "topk": ("fp32", "int32"),
    "non_maximum_suppression": ("fp32", "fp32", "int32", "int32"),
}


def literal(value: Any) -> Constant:
    """Python's numbers, and lists of them, as MIL's usual types."""
    array = np.asarray(value)
    kind = array.dtype.kind if array.size else "i"
    element = {"b": "bool", "i": "int32", "f": "fp32", "U": "string"}.get(kind)
    if element is None or (
        kind == "i" and array.size and abs(array.astype(float)).max() > INT32_MAX
    ):
        raise SourceError("a size or an index is too large", hint=DAMAGED)
    return Constant(array.astype(DTYPES[element]), element)


class Graph:
    """The builder of the MIL function for a network.

    `blobs` holds what each name stands for now, and None where a layer failed.

    With `hides_sequence` every blob has rank 5 in Core ML, and one of rank 4 here has a sequence
    of one step. That spares an image network a reshape around each layer.
    """

    def __init__(self, span: Span, diagnostics: Diagnostics, hides_sequence: bool) -> None:
        self.span = span
        self.layer_name = self.subject = ""
        self.hides_sequence = hides_sequence
        self.body = Body()
        self.blobs: dict[str, Tensor | None] = {}
        self.problems = Diagnostics()
        self._diagnostics = diagnostics
        self._count = 0

    def warn(self, message: str, hint: str | None = None) -> None:
        self._diagnostics.warn(f"{self.subject}: {message}", self.span, hint=hint)

    @contextmanager
    def inside(self, body: Body) -> Iterator[Body]:
        """Build a nested block. What it writes to `blobs` ends with it."""
        outer = self.body, self.blobs, self.span, self.layer_name, self.subject
        self.body, self.blobs = body, dict(self.blobs)
        try:
            yield body
        finally:
            self.body, self.blobs, self.span, self.layer_name, self.subject = outer

    def append(
        self, op: str, arguments: dict[str, Any], results: list[Tensor], *blocks: Body
    ) -> list[Tensor]:
        self._count += 1
        if self._count > MAX_INLINED_NODES:
            raise SourceError(f"the network passes the limit of {MAX_INLINED_NODES} operators")
        node = Node(op, arguments, results, self.span, blocks)
        for result in results:
            checked_shape(result.shape)
            result.node, result.name = node, result.name or f"{self.layer_name}_{op}"
        self.body.nodes.append(node)
        return results

    def op(self, op: str, /, **arguments: Any) -> Tensor:
        return self.multi(op, **arguments)[0]

    def multi(self, op: str, /, **arguments: Any) -> list[Tensor]:
        """Add an operator and return all its results. Arguments that are None are left out."""
        arguments = {name: value for name, value in arguments.items() if value is not None}
        found = RULES[op](**arguments) if op in RULES else elementwise(**arguments)
        shapes = found if isinstance(found, list) else [found]
        first = next(iter(arguments.values()))
        first = first[0] if isinstance(first, list) and first else first
        kept = first.element if isinstance(first, Tensor) else "fp32"
        kept = "fp32" if op.startswith("constexpr_") else arguments.get("dtype", kept)
        elements = _ELEMENTS.get(op) or [kept] * len(shapes)
        results = list(map(Tensor, shapes, elements))
        stored = {
            name: value if _is_operand(value) else literal(value)
            for name, value in arguments.items()
        }
        self.append(op, stored, results)
        results[0].items = items_of(op, arguments, shapes[0])
        return results

    def constant(self, value: Any) -> Tensor:
        stored = literal(value)
        array = stored.array
        is_short = array.size <= MOST_ITEMS and stored.element != "string"
        result = Tensor(array.shape, stored.element, array.astype(float) if is_short else None)
        return self.append("const", {"val": stored}, [result])[0]

    def cast(self, x: Tensor, element: str) -> Tensor:
        return x if x.element == element else self.op("cast", x=x, dtype=element)

    def floats(self, x: Tensor) -> Tensor:
        return self.cast(x, "fp32")

    def integers(self, x: Tensor) -> Tensor:
        return self.cast(x, "int32")

    def alike(self, *operands: Tensor | float) -> list[Tensor]:
        """The operands in one type: int32 for sizes among whole numbers, and otherwise fp32."""
        tensors = [x if isinstance(x, Tensor) else self.constant(float(x)) for x in operands]
        sizes = [x.element == "int32" and x.items is not None for x in tensors]
        whole = [x.known is not None and _is_whole(x.known) for x in tensors]
        exact = any(sizes) and all(a or b for a, b in zip(sizes, whole, strict=True))
        return [self.cast(x, "int32" if exact else "fp32") for x in tensors]

    def binary(self, op: str, x: Tensor | float, y: Tensor | float) -> Tensor:
        x, y = self.alike(x, y)
        return self.op(op, x=x, y=y)

    def expand(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.op("expand_dims", x=x, axes=list(axes)) if axes else x

    def squeeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if any(x.shape[x.axis(axis)] not in (1, None) for axis in axes):
            raise SourceError(f"needs size 1 on the axes {list(axes)} of {show(x.shape)}")
        return self.op("squeeze", x=x, axes=list(axes)) if axes else x

    def ranked(self, x: Tensor, rank: int) -> Tensor:
        """`x` with at least this rank."""
        return self.expand(x, range(rank - x.rank))

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        order = [x.axis(axis) for axis in perm]
        if sorted(order) != list(range(x.rank)):
            raise SourceError(f"{list(perm)} is no order for the axes of {show(x.shape)}")
        return x if order == sorted(order) else self.op("transpose", x=x, perm=order)

    def reshape(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        """Reshape `x`. As in MIL, a 0 copies the size that is as far from the end."""
        return self.op("reshape", x=x, shape=self.vector(sizes))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("concat", values=list(parts), axis=axis)

    def slice(self, x: Tensor, axis: int, start: Size, stop: Size | None, step: int = 1) -> Tensor:
        """Python's `start:stop:step` along one axis."""
        cut = [index == x.axis(axis) for index in range(x.rank)]
        return self.op(
            "slice_by_index",
            x=x,
            begin=self.vector([start if here else 0 for here in cut]),
            end=self.vector([stop if here and stop is not None else 0 for here in cut]),
            stride=[step if here else 1 for here in cut],
            begin_mask=[not here for here in cut],
            end_mask=[not here or stop is None for here in cut],
            squeeze_mask=[False] * x.rank,
        )

    def size(self, x: Tensor, axis: int) -> Size:
        axis = x.axis(axis)
        size = x.shape[axis]
        return self.slice(self.op("shape", x=x), 0, axis, axis + 1) if size is None else size

    def sizes(self, x: Tensor) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def entries(self, vector: Tensor) -> list[Size]:
        """The sizes that a blob lists."""
        sizes = listed(vector)
        flat = self.reshape(self.integers(vector), [len(sizes)])
        flat.items = np.array(sizes, float)
        return [self.slice(flat, 0, i, i + 1) if n is None else n for i, n in enumerate(sizes)]

    def vector(self, sizes: Sequence[Size]) -> Tensor | list[int]:
        if len(fixed := [size for size in sizes if isinstance(size, int)]) == len(sizes):
            return fixed
        return self.concat([self.held(size) for size in sizes], 0)

    def held(self, size: Size) -> Tensor:
        return self.constant([size]) if isinstance(size, int) else size

    def on_images(self, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a layer that takes `[batch, C, H, W]`. All leading axes count as the batch."""
        if x.rank <= 4:
            return self.squeeze(layer(self.ranked(x, 4)), range(4 - x.rank))
        y = layer(self.reshape(x, [product(x.shape[:-3]) or -1, 0, 0, 0]))
        return self.reshape(y, [*(self.size(x, axis) for axis in range(x.rank - 3)), 0, 0, 0])


def _is_operand(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, Tensor)


def _is_whole(items: Array) -> bool:
    """Whether an operand holds whole numbers that fp32 represents exactly, up to 2**24."""
    return bool(np.all((items == items.round()) & (abs(items) <= 1 << 24)))
