"""The element types of inputs and literals, from the weights and casts that they meet."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import Diagnostics
from mil2onnx.literals import constant
from mil2onnx.program import (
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
from mil2onnx.traversal import map_operands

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


def recover_elements(body: Block, diagnostics: Diagnostics) -> Block:
    elements = _Elements(body)
    body = map_operands(body, elements.typed_literal)
    return replace(body, parameters=tuple(elements.typed_inputs(body, diagnostics)))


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
        is_string = isinstance(value, Constant) and value.element == "string"
        text = str(value.array) if isinstance(value, Constant) and is_string else None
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
