"""Recovers what it can of a text that lost every `<...>`, from its blobs, literals and uses.

Element types are settled here. A weight's shape waits for its use: see `mil2onnx.unshaped`.
"""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import Diagnostics, SourceError, located
from irsource.weights import Weight
from mil2onnx.graph import map_operands, map_statements, prune
from mil2onnx.literals import constant
from mil2onnx.syntax import (
    DTYPES,
    Argument,
    Blob,
    Block,
    Constant,
    Operand,
    Ref,
    Statement,
    TensorType,
    Variable,
    walk,
)

_GIVE_BOOL = (
    "equal not_equal greater greater_equal less less_equal logical_and logical_or logical_xor "
    "logical_not"
)
_GIVE_INT32 = "shape argsort reduce_argmax reduce_argmin non_zero list_length"
_FIXED_RESULTS = {
    **dict.fromkeys(_GIVE_BOOL.split(), "bool"),
    **dict.fromkeys(_GIVE_INT32.split(), "int32"),
}
# The arguments of one operator that have one element type, which is also its result's.
_DATA = (
    "x y a b values data updates update weight bias gamma beta mean variance query key value "
    "weight_ih weight_hh initial_h initial_c start end step lut nonzero_data source_val input"
)
_DATA_ARGUMENTS = frozenset(_DATA.split())
_SCALED = ("dequantize", "constexpr_affine_dequantize", "constexpr_blockwise_shift_scale")
_IOS16_CONSTEXPR = ("constexpr_lut_to_dense", "constexpr_sparse_to_dense")


def recover(body: Block, diagnostics: Diagnostics) -> Block:
    elements = _Elements(body)
    body = map_operands(body, elements.typed_literal)
    body = replace(body, parameters=tuple(elements.typed_inputs(body, diagnostics)))
    # No operator but these two tells the opsets apart by its arguments.
    old = any(s.op in _IOS16_CONSTEXPR and "shape" in s.arguments for s in walk(body.statements))
    if old:
        body = map_statements(body, lambda statement: replace(statement, opset=17))
    diagnostics.warn(
        "this text has lost its types, which are inferred from its weights; "
        f"the opset is taken to be ios{17 if old else 18}",
        hint="use the original model.mil if you can get it",
    )
    return prune(map_statements(body, _Shapes().mark))


class _Elements:
    """Groups the values that must have one element type. A group is named by a key."""

    def __init__(self, body: Block) -> None:
        self._parents: dict[object, object] = {}
        self._known: dict[object, str] = {}
        self._literals: dict[str, Constant] = {}
        for parameter in body.parameters:
            if isinstance(parameter.type, TensorType) and parameter.type.element:
                self._known[parameter.name] = parameter.type.element
        for statement in walk(body.statements):
            self._learn(statement)

    def _root(self, key: object) -> object:
        trail = []
        while key in self._parents:
            trail.append(key)
            key = self._parents[key]
        self._parents.update(dict.fromkeys(trail, key))
        return key

    def _key(self, operand: Operand) -> object:
        if isinstance(operand, Ref):
            return operand.name
        element = operand.type.element if isinstance(operand, Blob) else operand.element
        if element and element != "fp64":
            self._known.setdefault(self._root(operand), element)
        return operand

    def _join(self, keys: list[object]) -> None:
        first, *others = dict.fromkeys(map(self._root, keys))
        for other in others:
            if first in self._known and self._known.get(other) not in (None, self._known[first]):
                continue
            self._parents[other] = first
            if other in self._known:
                self._known[first] = self._known[other]

    def _learn(self, statement: Statement) -> None:
        op, arguments = statement.op, statement.arguments
        results: list[object] = [result.name for result in statement.results[:1]]
        if op == "const" and results and isinstance(value := arguments.get("val"), Constant):
            self._literals[statement.results[0].name] = value
        wanted = {"const": ("val",), "quantize": ("input", "scale"), "slice_by_index": ("x",)}
        members = ("scale",) if op in _SCALED else wanted.get(op, _DATA_ARGUMENTS)
        data = [self._key(operand) for name, operand in statement.operands() if name in members]
        stated = self._text(arguments.get("dtype", arguments.get("output_dtype")))
        if fixed := stated or _FIXED_RESULTS.get(op):
            self._known.update(dict.fromkeys(results, fixed))
            results = []
        if data:
            self._join(data + results)
        for name, operand in statement.operands():
            if name == "indices" and isinstance(operand, Ref):
                self._known.setdefault(self._root(operand.name), "int32")
            elif name in ("epsilon", "alpha", "constant_val") and data:
                self._join([data[0], self._key(operand)])

    def _text(self, argument: Argument | None) -> str | None:
        value = self._literals.get(argument.name) if isinstance(argument, Ref) else argument
        spelt = isinstance(value, Constant) and value.element == "string"
        text = str(value.array) if isinstance(value, Constant) and spelt else None
        return text if text in DTYPES else None

    def typed_literal(self, statement: Statement, argument: str, operand: Operand) -> Operand:
        if not isinstance(operand, Constant) or operand.element != "fp64":
            return operand
        element = self._known.get(self._root(operand))
        return constant(operand.array, "fp16" if element == "fp16" else "fp32", operand.array.shape)

    def typed_inputs(self, body: Block, diagnostics: Diagnostics) -> list[Variable]:
        typed = []
        for parameter in body.parameters:
            element = self._known.get(self._root(parameter.name))
            if element is None:
                diagnostics.warn(
                    f"nothing shows the element type of `{parameter.name}`; it is taken to be fp32",
                    parameter.span,
                )
            shape = parameter.type.shape if isinstance(parameter.type, TensorType) else None
            typed.append(replace(parameter, type=TensorType(element or "fp32", shape)))
        return typed


class _Shapes:
    """Follows shapeless weights through casts and decompressions to the operator that uses them."""

    def __init__(self) -> None:
        self._constants: dict[str, Constant | Blob] = {}
        self._unshaped: set[str] = set()

    def _is_unshaped(self, operand: Operand) -> bool:
        if isinstance(operand, Ref):
            return operand.name in self._unshaped
        return isinstance(operand, Blob) and operand.type.shape is None

    def mark(self, statement: Statement) -> Statement:
        lost = tuple(name for name, operand in statement.operands() if self._is_unshaped(operand))
        results = [result.name for result in statement.results]
        if statement.op == "const" and isinstance(
            value := statement.arguments.get("val"), Constant | Blob
        ):
            self._constants.update(dict.fromkeys(results, value))
        if statement.op.startswith("constexpr_"):
            with located(statement.span, statement.subject):
                statement = self._decompression(statement, lost)
            if "shape" in statement.arguments:
                return statement
        elif statement.op not in ("const", "cast", "identity"):
            return replace(statement, unshaped=lost) if lost else statement
        if lost:
            self._unshaped.update(results)
        return statement

    def _decompression(self, statement: Statement, lost: tuple[str, ...]) -> Statement:
        """Give the operands shapes under which the elements come out in the right order."""
        arguments = {
            name: self._constants.get(found.name, found) if isinstance(found, Ref) else found
            for name, found in statement.arguments.items()
        }
        stored = {name: x for name, x in arguments.items() if isinstance(x, Constant | Blob)}
        codes = next((stored[n] for n in ("quantized_data", "data") if n in stored), None)
        for name in stored.keys() & {"zero_point", "offset"}:
            if isinstance(codes, Blob) and isinstance(zero := stored[name], Constant):
                stored[name] = constant(zero.array, codes.type.element or "int8", zero.array.shape)
        for name, shape in _operand_shapes(statement.op, stored).items() if lost else ():
            stored[name] = _reshaped(stored[name], shape)
        return replace(statement, arguments=arguments | stored)


def _count(operand: Constant | Blob) -> int:
    return operand.array.size if isinstance(operand, Constant) else operand.weight.size


def _operand_shapes(op: str, stored: dict[str, Constant | Blob]) -> dict[str, tuple[int, ...]]:
    counts = {name: _count(operand) for name, operand in stored.items()}
    if op in ("constexpr_cast", "constexpr_sparse_to_dense") or "shape" in stored:
        return {}
    if op == "constexpr_affine_dequantize":
        rows = max(counts.get("scale", 1), counts.get("zero_point", 1), 1)
        axis, total = stored.get("axis"), counts.get("quantized_data", 0)
        on_rows = isinstance(axis, Constant) and axis.array.tolist() == 0
        if total and total % rows == 0 and (on_rows or rows == 1):
            return {"quantized_data": (rows, total // rows, 1, 1, 1)[: 2 if on_rows else 5]}
    if op == "constexpr_blockwise_shift_scale" and counts.get("scale") == 1:
        return {name: (count,) for name, count in counts.items()}
    indices = stored.get("indices")
    if op == "constexpr_lut_to_dense" and isinstance(indices, Blob):
        entries = 1 << (indices.weight.bits or 8)
        if counts.get("lut") == entries:
            return {"lut": (1, entries, 1)}
    raise SourceError(
        "the text has lost the shapes that say how this weight is split into blocks",
        hint="get the original model.mil",
    )


def _reshaped(operand: Constant | Blob, shape: tuple[int, ...]) -> Constant | Blob:
    if isinstance(operand, Constant):
        return Constant(operand.array.reshape(shape), operand.element)
    flat: Weight = operand.weight
    weight = replace(flat, shape=shape, load=lambda: flat.load().reshape(shape))
    return replace(operand, weight=weight)
