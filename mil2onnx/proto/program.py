"""The functions, blocks and operations of a protobuf program."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache

from irsource.errors import DAMAGED, SourceError, located
from irsource.limits import MAX_NESTING
from irsource.protobuf import damaged
from mil2onnx.model import Function, absent_blob, blank_port, known_opset
from mil2onnx.program import (
    Argument,
    Block,
    Constant,
    Operand,
    Ref,
    Statement,
    TensorType,
    Type,
    Variable,
)
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.records import Record, as_dict
from mil2onnx.proto.values import read_constant, read_type

_OPSET = re.compile(r"CoreML(\d{1,3})")
# `CoreML5` is iOS 15; after `CoreML8` Apple's version numbers jump from 18 to 26.
_LAST_BEFORE_JUMP, _JUMP = 8, 7
# Every layer repeats the same few types and small constants, so each is decoded once.
_REMEMBERED_TYPES, _SHARED_BYTES = 1024, 128
# How the entry of the `name` attribute starts. Every operation has one, and none needs it.
_NAME_KEY = b"\n\x04name"


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        message = f"the model is nested deeper than the limit of {MAX_NESTING} levels"
        raise SourceError(message, hint=DAMAGED)


def read_function(name: str, data: memoryview, listing: Listing) -> Function:
    function = Record("Function", data)
    opset_name = function.opset
    number = int(found[1]) if (found := _OPSET.fullmatch(opset_name)) else 0
    opset = known_opset(number + 10 + _JUMP * (number > _LAST_BEFORE_JUMP), opset_name)
    specializations = as_dict(function.blocks)
    if opset_name not in specializations:
        raise damaged(f"the function `{name}` has no body")
    reader = _Reader(listing, opset)
    listing.new_line()
    listing.skip(f"func {name}<ios{opset}>")
    body = reader.block(Record("Block", specializations[opset_name]), function.inputs, 0)
    ports = {}
    for variable, given in zip(body.parameters, function.inputs, strict=True):
        if not isinstance(variable.type, TensorType) or variable.type.element is None:
            raise SourceError(
                f"the input `{variable.name}` is not a tensor, which is not supported",
                variable.span,
                hint="export the model with tensors as its inputs",
            )
        is_state = "state" in Record("ValueType", given.type)
        port = blank_port(variable.name)
        ports[variable.name] = replace(port, kind="state") if is_state else port
    return Function(body, ports)


class _Reader:
    def __init__(self, listing: Listing, opset: int) -> None:
        self._listing = listing
        self._opset = opset
        self._constants: dict[bytes | None, Constant] = {}

    def block(self, block: Record, inputs: list[Record], depth: int) -> Block:
        check_depth(depth)
        listing = self._listing
        listing.skip("(")
        parameters = self._variables(inputs)
        listing.skip(") {")
        operations = (Record("Operation", data) for data in block.operations)
        statements = tuple([self._statement(operation, depth + 1) for operation in operations])
        listing.new_line(depth)
        listing.skip("} ->")
        outputs: list[Ref] = []
        for name in block.outputs:
            listing.skip(", " if outputs else " ")
            outputs.append(Ref(name, listing.write(name)))
        return Block(parameters, statements, tuple(outputs))

    def _variables(self, declarations: list[Record]) -> tuple[Variable, ...]:
        variables: list[Variable] = []
        for declaration in declarations:
            name = declaration.name
            if not name:
                raise damaged("a value has no name")
            declared, text = _declared_type(bytes(declaration.type))
            self._listing.skip(f", {text} " if variables else f"{text} ")
            variables.append(Variable(name, declared, self._listing.write(name)))
        return tuple(variables)

    def _statement(self, operation: Record, depth: int) -> Statement:
        listing = self._listing
        listing.new_line(depth)
        results = self._variables(operation.outputs)
        listing.skip(" = " if results else "")
        op = operation.type
        span = listing.write(op)
        listing.skip("(")
        with located(span):
            arguments = self._inputs(operation)
            attributes = self._attributes(operation, arguments)
        listing.skip(")")
        blocks = []
        for block in operation.blocks:
            listing.skip(" ")
            blocks.append(self.block(block, block.inputs, depth))
        return Statement(op, results, arguments, span, self._opset, tuple(blocks), (), attributes)

    def _inputs(self, operation: Record) -> dict[str, Argument]:
        listing = self._listing
        arguments: dict[str, Argument] = {}
        for name, argument in as_dict(operation.inputs).items():
            listing.skip(f"{', ' if arguments else ''}{name} =")
            found = [self._operand(binding) for binding in Record("Argument", argument).bindings]
            arguments[name] = found[0] if len(found) == 1 else tuple(found)
        return arguments

    def _attributes(self, operation: Record, arguments: dict[str, Argument]) -> frozenset[str]:
        """Add the attributes that can be operands to `arguments`, and return their names."""
        found = dict(filter(None, map(_attribute, operation.attributes)))
        for name in sorted(found):
            self._listing.skip(f", {name} = " if arguments else f"{name} = ")
            arguments[name] = self._value(found[name])
        return frozenset(found)

    def _operand(self, binding: Record) -> Operand:
        self._listing.skip(" ")
        if "value" in binding:
            return self._value(binding.value)
        return Ref(binding.name, self._listing.write(binding.name))

    def _value(self, data: bytes | memoryview) -> Operand:
        key = bytes(data) if len(data) <= _SHARED_BYTES else None
        if key in self._constants:
            self._listing.write_constant(self._constants[key])
            return self._constants[key]
        value = Record("Value", data)
        if "blob" in value:
            path, offset = value.blob.path, value.blob.offset
            declared, _ = _declared_type(bytes(value.type))
            if not isinstance(declared, TensorType) or declared.element is None or offset < 0:
                raise damaged("a weight has no type or no offset")
            span = self._listing.write(f"BLOBFILE({path!r}, {offset})")
            return absent_blob(path, offset, declared, span)
        found = read_constant(value)
        if found is None:
            raise damaged("an operand is not a tensor")
        if key is not None:
            self._constants[key] = found
        self._listing.write_constant(found)
        return found


@lru_cache(_REMEMBERED_TYPES)
def _declared_type(data: bytes) -> tuple[Type, str]:
    """A type, and its text in the listing."""
    declared = read_type(Record("ValueType", data))
    return declared, str(declared)


def _attribute(entry: memoryview) -> tuple[str, bytes | memoryview] | None:
    """An entry of an operation's attributes, if it can be an operand."""
    if entry[: len(_NAME_KEY)] == _NAME_KEY:
        return None
    return _small_attribute(bytes(entry)) if len(entry) <= _SHARED_BYTES else _read_attribute(entry)


def _read_attribute(entry: bytes | memoryview) -> tuple[str, bytes | memoryview] | None:
    pair = Record("Entry", entry)
    name, data = pair.key, pair.value
    is_operand = name != "name" and _is_operand(bytes(Record("Value", data).type))
    return (name, data) if is_operand else None


_small_attribute = lru_cache(_REMEMBERED_TYPES)(_read_attribute)


@lru_cache(_REMEMBERED_TYPES)
def _is_operand(value_type: bytes) -> bool:
    kinds = Record("ValueType", value_type)
    return "tensor" in kinds or "list" in kinds
