"""Reads the type nodes of a saved module."""

from __future__ import annotations

from irsource.errors import SourceError
from irsource.limits import MAX_NESTING, MAX_RANK
from relay2onnx.dtypes import DTYPES
from relay2onnx.object_graph import ObjectGraph
from relay2onnx.program import TensorType
from relay2onnx.text.syntax import Type

# Tuples can share their fields, so a few nodes can describe a huge one.
_MOST_FIELDS = 1 << 16


class TypeReader:
    def __init__(self, graph: ObjectGraph) -> None:
        self._graph = graph
        self._known: dict[int, tuple[Type | None, int]] = {}
        self._heights: dict[int, int] = {}

    def type(self, index: int) -> Type | None:
        """The type at a node, or None if TVM had not inferred it."""
        return self._counted(index, 0)[0]

    def _counted(self, index: int, depth: int) -> tuple[Type | None, int]:
        if index not in self._known:
            is_tuple = self._graph.kind(index) == "TupleType"
            self._known[index] = self._tuple(index, depth) if is_tuple else (self._leaf(index), 1)
        return self._known[index]

    def _tuple(self, index: int, depth: int) -> tuple[Type | None, int]:
        items = self._graph.items(self._graph.child(index, "fields"))
        fields = [self._counted(item, depth + 1) for item in items if depth < MAX_NESTING]
        self._heights[index] = 1 + max((self._heights.get(item, 0) for item in items), default=0)
        if max(depth + 1, self._heights[index]) > MAX_NESTING:
            raise SourceError(f"a type is nested deeper than the limit of {MAX_NESTING} levels")
        count = 1 + sum(size for _, size in fields)
        if count > _MOST_FIELDS:
            raise SourceError(f"a tuple has more than the limit of {_MOST_FIELDS:,} fields")
        known = tuple(field for field, _ in fields if field is not None)
        return known if len(known) == len(fields) else None, count

    def _leaf(self, index: int) -> Type | None:
        graph = self._graph
        kind = graph.kind(index)
        if kind in ("", "IncompleteType"):
            return None
        if kind == "TypeCall":
            header = graph.child(index, "func")
            return f"{graph.name(header)}[...]" if graph.child(header, "var") == 0 else kind
        if kind != "TensorType":
            return kind
        sizes, dtype = graph.items(graph.child(index, "shape")), graph.field(index, "dtype")
        if len(sizes) > MAX_RANK:
            raise SourceError(f"a tensor has {len(sizes)} axes, above the limit of {MAX_RANK}")
        shape = tuple(map(self._size, sizes))
        return TensorType(DTYPES[dtype], shape) if dtype in DTYPES else f"Tensor[{shape}, {dtype}]"

    def _size(self, index: int) -> int | None:
        if not self._graph.kind(index).endswith("IntImm"):
            return None
        size = int(self._graph.field(index, "value"))
        if size >= 2**62:
            raise SourceError(f"a tensor has the impossible size {str(size)[:30]}")
        return None if size < 0 else size
