"""The types and constants of a protobuf program."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from irsource.protobuf import as_array, damaged
from mil2onnx.literals import constant, decode, stored_bytes, string_array
from mil2onnx.model import checked_shape, fixed_shape
from mil2onnx.program import Constant, ListType, TensorType, Type
from mil2onnx.proto.records import Record
from mil2onnx.proto.schema import ELEMENTS


def read_type(declared: Record) -> Type:
    """Read a `ValueType`. A state has the type of its contents, and a dict or a tuple has none."""
    if "list" in declared:
        return ListType(read_tensor_type(declared.list.item), _size(declared.list.length))
    return read_tensor_type(declared.state.wrapped if "state" in declared else declared)


def read_tensor_type(declared: Record) -> TensorType:
    if "tensor" not in declared:
        return TensorType()
    tensor = declared.tensor
    if tensor.dataType not in ELEMENTS:
        raise damaged(f"{tensor.dataType} is no element type")
    element = ELEMENTS[tensor.dataType]
    if tensor.rank < 0 or any(size.unknownSize.variadic for size in tensor.dimensions):
        return TensorType(element)
    return TensorType(element, checked_shape([_size(size) for size in tensor.dimensions]))


def _size(dimension: Record) -> int | None:
    return dimension.constant.size if "constant" in dimension else None


def read_constant(value: Record) -> Constant | None:
    """Read an immediate value: a list of scalars as a vector, and a dict or a tuple as None."""
    if "list" not in value.immediate:
        return _tensor(value)
    members = map(_tensor, value.immediate.list.values)
    items = [item for item in members if item is not None]
    if len({item.element for item in items}) != 1 or any(i.array.size != 1 for i in items):
        raise damaged("a constant list is not made of scalars of one type")
    if items[0].element == "string":
        return Constant(string_array([item.array.item() for item in items]), "string")
    return Constant(np.concatenate([item.array.reshape(1) for item in items]), items[0].element)


def _tensor(value: Record) -> Constant | None:
    if "tensor" not in value.immediate:
        return None
    declared = read_tensor_type(Record("ValueType", value.type))
    shape = fixed_shape(declared)
    if shape is None or declared.element is None:
        raise damaged("a constant has no fixed type")
    values = _elements(value.immediate.tensor, declared.element, math.prod(shape))
    return constant(values, declared.element, shape)


def _elements(contents: Record, element: str, count: int) -> Array:
    kind = (contents.given() or ["ints"])[-1]
    values = getattr(contents, kind)
    if kind == "strings":
        return string_array(values.vector)
    if kind in ("ints", "bools", "longs"):
        return np.array(values.vector, np.int64)
    if kind != "bytes":
        return as_array(values.data, "<f4" if kind == "floats" else "<f8")
    raw = as_array(values.data, "u1")
    if element == "string" or raw.size != stored_bytes(element, count):
        raise damaged(f"{raw.size} bytes stand for {count} {element} elements")
    return decode(raw, element, count)
