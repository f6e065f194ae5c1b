"""Appends ONNX nodes to a graph, inferring their types and folding small constants."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import groupby
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Site
from irsource.limits import MAX_RANK
from irsource.weights import Weight
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Atom, Dim, Symbolic
from onnxgen.ir.dtypes import BOOL, F16, F32, I64, STRING, is_lossless
from onnxgen.ir.graph import Graph, Node, Value, origin_of
from onnxgen.ir.symbols import Symbols, Unreadable, find_axis
from onnxgen.semantics import evaluation
from onnxgen.semantics.inference import ResultType, bound_types, infer, inference_key
from onnxgen.semantics.quantization import QUANTIZATION_OPS, result_type
from onnxgen.semantics.schemas import running_type, signature
from onnxgen.semantics.shape_rules import broadcast_dims

Operand: TypeAlias = Value | Array | float | Dim | Sequence[Dim] | Sequence[float] | None

# Constant results up to this many elements are computed at once: shapes, axes, scalars.
EAGER_ELEMENTS = 64
MAX_ELEMENTS = 2**62


class Operator(Protocol):
    def __call__(self, *inputs: Operand, **attrs: Any) -> Value: ...


class _Inferred(NamedTuple):
    types: Sequence[ResultType]
    items: Array | None


class Emitter:
    """Appends nodes: `b.Add(x, 1)` is the ONNX operator of that name, as opset 21 defines it.

    Numbers and lists become constants of the type that the operator wants. Attributes that are
    None are left out. Types for which ONNX Runtime has no kernel are widened around the node.
    """

    def __init__(self, diagnostics: Diagnostics | None = None) -> None:
        self.diagnostics = diagnostics or Diagnostics()
        self.main = self.graph = Graph()
        self.site: Site | None = None
        self.symbols = Symbols()
        # By input and axis, a name or a number for a dimension that is dynamic in the source.
        self.input_sizes: Mapping[tuple[str, int], str | int] = {}
        # Whether static sizes may yet become dynamic, so that recipes keep what depends on them.
        self.for_dynamic_shapes = False
        self._exact_types = False
        self._literals: dict[tuple[Any, ...], Value] = {}
        # Layers repeat, so most nodes have the types of an earlier one.
        self._inferred: dict[Hashable, Value | _Inferred] = {}
        self._index_vectors: dict[tuple[Any, ...], Value] = {}

    def __getattr__(self, op: str) -> Operator:
        if not op[0].isupper():
            raise AttributeError(op)
        vars(self)[op] = emit = partial(self.op, op)
        return emit

    def op(self, op: str, *inputs: Operand, **attrs: Any) -> Value:
        return self.multi(op, *inputs, outputs=1, **attrs)[0]

    def multi(self, op: str, *inputs: Operand, outputs: int, **attrs: Any) -> list[Value]:
        """Append an operator that has `outputs` results."""
        attrs = {
            name: int(value) if isinstance(value, bool) else value
            for name, value in attrs.items()
            if value is not None
        }
        if op in QUANTIZATION_OPS:
            given = [value for value in inputs if isinstance(value, Value)]
            shape = broadcast_dims(*(value.dims for value in given))
            return self.append(op, given, [(result_type(op, given, attrs), shape)], attrs)
        values = self._operands(op, inputs)
        key = (outputs, self._exact_types, *inference_key(op, values, attrs))
        if (inferred := self._inferred.get(key)) is None:
            dtype = bound_types(op, values).get(signature(op).data_variable or "")
            if dtype is not None and running_type(op, dtype) not in (dtype, None):
                return self._widened(op, values, outputs, attrs, dtype)
            inferred = self._infer(op, values, outputs, attrs)
            # The key tells only small constants apart, and a folded result depends on contents.
            if not isinstance(inferred, Value) or all(map(_is_small, values)):
                self._inferred[key] = inferred
        if isinstance(inferred, Value):
            return [inferred]
        results = self.append(op, values, inferred.types, attrs)
        results[0].items = inferred.items
        return results

    def _infer(
        self, op: str, values: Sequence[Value | None], outputs: int, attrs: dict[str, Any]
    ) -> Value | _Inferred:
        """The result if it is a small constant, or else what is known of it."""
        types = infer(op, values, outputs, attrs)
        if outputs == 1 and (folded := self._folded(op, values, attrs, types[0])):
            return folded
        items = evaluation.symbolic_items(op, values, attrs, types[0][0])
        if items is not None and not any(isinstance(item, Symbolic) for item in items.flat):
            return self.constant(items, types[0][0])
        return _Inferred(types, items)

    def append(
        self,
        op: str,
        inputs: Sequence[Value | None],
        types: Sequence[ResultType],
        attrs: dict[str, Any],
    ) -> list[Value]:
        """Append a node without inference: for control flow, and fused and contrib operators."""
        results = [self.fresh(dtype, shape) for dtype, shape in types]
        node = Node(op, inputs, results, attrs, self.site)
        node.exact_types = self._exact_types
        node.was_half = F16 in [value.dtype for value in results]
        if evaluation.is_computable(node):
            for value in results:
                value.is_constant, value.origin = True, origin_of(node.operands)
        self.graph.nodes.append(node)
        return results

    def fresh(self, dtype: DType, shape: Sequence[Dim | None]) -> Value:
        """A value with no producer yet. Sizes that are None become new symbols."""
        known = [size for size in shape if type(size) is int]
        if len(shape) > MAX_RANK or min(known, default=0) < 0:
            raise SourceError(f"a tensor cannot have the shape {d.show(shape)}")
        if math.prod(filter(None, known)) >= MAX_ELEMENTS:
            raise SourceError(f"a tensor of shape {d.show(shape)} is over the size limit")
        value = Value(STRING if dtype.kind in "US" else dtype, known)
        if len(known) < len(shape):
            adopt = self.symbols.adopt
            value.dims = tuple(
                [n if type(n) is int else adopt(n, value, axis) for axis, n in enumerate(shape)]
            )
        return value

    def constant(self, contents: Any, dtype: DType | None = None) -> Value:
        """A literal. Python integers default to int64 and Python floats to fp32."""
        given = np.asarray(contents)
        if dtype is None:
            plain = not isinstance(contents, np.ndarray | np.generic)
            dtype = F32 if plain and given.dtype.kind == "f" else given.dtype
        array = given
        if given.dtype != dtype or dtype.kind in "US":
            with np.errstate(all="ignore"):
                array = given.astype(STRING if dtype.kind in "US" else dtype)
        if array.size > EAGER_ELEMENTS or array.dtype == STRING:
            value = self.weight(Weight.of(array))
        else:
            meant = given.astype(np.float64) if dtype == F16 else array
            key = (array.dtype, array.shape, meant.tobytes())
            if key not in self._literals:
                self._literals[key] = self.weight(Weight.of(array))
            value = self._literals[key]
        if dtype == F16 and given.dtype != F16 and not np.array_equal(array, given):
            value.unrounded = given
        return value

    def weight(self, weight: Weight) -> Value:
        """An initializer. It is loaded lazily: by the writer, or by a rewrite that needs it."""
        return Value(weight.dtype, weight.shape, weight)

    def shape_tensor(self, sizes: Sequence[Dim]) -> Value:
        """`sizes` as an int64 vector. Symbolic ones are computed from `Shape` nodes."""
        parts: list[Value] = []
        for is_fixed, run in groupby(sizes, key=lambda size: not isinstance(size, Symbolic)):
            group = list(run)
            parts += [self.constant(group, I64)] if is_fixed else map(self._emit_size, group)
        if len(parts) > 1:
            return self.Concat(*parts, axis=0)
        return parts[0] if parts else self.constant([], I64)

    @contextmanager
    def at(self, site: Site | None) -> Iterator[None]:
        """Attribute the nodes made in this block to the source statement `site`."""
        outer, self.site = self.site, site
        try:
            yield
        finally:
            self.site = outer

    @contextmanager
    def exact_types(self, exact: bool = True) -> Iterator[None]:
        """Give the nodes made in this block `exact_types`, so no pass retypes or rewrites them."""
        outer, self._exact_types = self._exact_types, exact
        try:
            yield
        finally:
            self._exact_types = outer

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[Graph]:
        outer, self.graph = self.graph, graph
        try:
            yield graph
        finally:
            self.graph = outer

    def warn(self, message: str, hint: str | None = None) -> None:
        self.diagnostics.warn(message, self.site.span if self.site else None, hint=hint)

    def _emit_size(self, size: Dim) -> Value:
        """One size as an int64 vector of one element."""
        try:
            return self._emit_polynomial(size)
        except Unreadable:
            if (place := find_axis(size, self.symbols.nearby)) is None:
                raise
        result = self._read_axis(*place)
        result.items = np.array([size], object)
        return result

    def _emit_polynomial(self, size: Dim) -> Value:
        if isinstance(size, int):
            return self.constant([size], I64)
        terms = []
        for atoms, coefficient in size.terms:
            factors = [self._emit_atom(atom) for atom in atoms]
            if coefficient != 1 or not atoms:
                factors.append(self.constant([coefficient], I64))
            terms.append(reduce(self.Mul, factors))
        return reduce(self.Add, terms)

    def _emit_atom(self, atom: Atom) -> Value:
        operands = [self._emit_polynomial(operand) for operand in atom.operands]
        if atom.operation == "symbol":
            value, axis = self.symbols.witness(atom)
            if value.node is not None and not value.node.alive:
                raise Unreadable(atom.text)
            result = self._read_axis(value, axis)
        elif atom.operation == "floordiv":
            dividend, divisor = operands
            if not d.at_least(atom.operands[0], 0):  # Div truncates; Mod takes the divisor's sign.
                dividend = self.Sub(dividend, self.Mod(dividend, divisor))
            result = self.Div(dividend, divisor)
        elif atom.operation == "broadcast":
            result = reduce(lambda x, y: self.Where(self.Equal(x, 1), y, x), operands)
        else:
            result = self.op(atom.operation.title(), *operands)
        if not result.is_constant:
            result.items = np.array([d.from_atom(atom)], object)
        return result

    def _read_axis(self, value: Value, axis: int) -> Value:
        return self.append("Shape", [value], [(I64, [1])], {"start": axis, "end": axis + 1})[0]

    def _operands(self, op: str, inputs: Sequence[Operand]) -> list[Value | None]:
        found = signature(op)
        values: list[Value | None] = []
        for index, item in enumerate(inputs):
            if item is None or isinstance(item, Value):
                values.append(item)
                continue
            variable = found.input_variable(index)
            if variable == "tensor(int64)" and isinstance(item, list) and _is_index_vector(item):
                if (key := tuple(item)) not in self._index_vectors:
                    self._index_vectors[key] = self.constant(item, I64)
                values.append(self._index_vectors[key])
                continue
            given = bound_types(op, [x if isinstance(x, Value) else None for x in inputs])
            array = np.asarray(item)
            dtype = given.get(variable) or _literal_type(item, found.allowed[variable])
            if array.dtype == object:
                sizes = self.shape_tensor(array.ravel().tolist())
                sizes = sizes if array.ndim else self.Squeeze(sizes, [0])
                values.append(sizes if dtype == I64 else self.Cast(sizes, to=dtype))
            else:
                values.append(self.constant(array, dtype))
        while values and values[-1] is None:
            values.pop()
        return values

    def _widened(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: int,
        attrs: dict[str, Any],
        dtype: DType,
    ) -> list[Value]:
        found, wide = signature(op), running_type(op, dtype)
        assert wide is not None
        if not is_lossless(dtype, wide):
            self.warn(f"ONNX Runtime has no {dtype} kernel for {op}, so it is computed in {wide}")
        inputs = [
            self.Cast(value, to=wide)
            if value and found.input_variable(index) == found.data_variable
            else value
            for index, value in enumerate(inputs)
        ]
        return [
            self.Cast(value, to=dtype)
            if found.output_variable(index) == found.data_variable
            else value
            for index, value in enumerate(self.multi(op, *inputs, outputs=outputs, **attrs))
        ]

    def _folded(
        self, op: str, inputs: Sequence[Value | None], attrs: dict[str, Any], result: ResultType
    ) -> Value | None:
        dtype, shape = result
        operands = [value for value in inputs if value is not None]
        if op not in evaluation.RULES or any(value.weight is None for value in operands):
            return None
        sizes = [size for size in shape if isinstance(size, int)]
        if len(sizes) < len(shape) or not d.at_most(d.product(sizes), EAGER_ELEMENTS):
            return None
        # fp16 arithmetic is not folded yet: the result differs if the graph is widened to fp32.
        if dtype == F16 and op not in evaluation.MOVES and not self._exact_types:
            return None
        if any(value.unrounded is not None for value in operands):
            return None
        arrays = [value.weight.load() if value and value.weight else None for value in inputs]
        folded = self.constant(np.array(evaluation.compute(op, arrays, attrs, dtype)))
        if folded.is_parameter:
            folded.origin = folded.origin or origin_of(operands)
        return folded


def _is_small(value: Value | None) -> bool:
    return value is None or not value.is_constant or d.at_most(value.size, EAGER_ELEMENTS)


def _is_index_vector(items: Sequence[object]) -> bool:
    return len(items) <= EAGER_ELEMENTS and set(map(type, items)) == {int}


def _literal_type(literal: Operand, allowed: frozenset[DType]) -> DType:
    """The type for a literal that shares its type variable with no tensor."""
    array = np.asarray(literal)
    if isinstance(literal, np.ndarray | np.generic) and array.dtype in allowed:
        return array.dtype
    kind = array.dtype.kind if array.size else "i"
    usual = BOOL if kind == "b" else F32 if kind == "f" else I64
    return usual if usual in allowed else F32 if F32 in allowed else min(allowed)
