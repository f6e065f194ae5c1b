"""Builds single ONNX protobuf messages: tensors, types, attributes and nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from onnxgen.ir.dtypes import to_onnx
from onnxgen.ir.graph import Value
from onnxgen.options import WORKING_OPSET


def tensor(array: Array, name: str = "") -> onnx.TensorProto:
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def tensor_type(dtype: DType, dims: Sequence[int | str | None]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(to_onnx(dtype), dims)


def attribute(op: str, name: str, value: Any) -> AttributeProto:
    """Build an attribute of the type that the schema gives, since `1` or `[]` fits several."""
    if isinstance(value, np.dtype):
        value = to_onnx(value)
    elif isinstance(value, np.ndarray):
        value = tensor(value)
    elif isinstance(value, np.generic):
        value = value.item()
    kind = None
    if defs.has(op, WORKING_OPSET) and name in defs.get_schema(op, WORKING_OPSET).attributes:
        declared = defs.get_schema(op, WORKING_OPSET).attributes[name].type
        kind = getattr(AttributeProto, str(declared).rpartition(".")[2])
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(item) for item in value]
    try:
        return helper.make_attribute(name, value, attr_type=kind)
    except ValueError:
        raise SourceError(f"{name} = {value} is out of range") from None


def lone_node(
    op: str, inputs: Sequence[Value | None], outputs: int, attrs: Mapping[str, Any]
) -> onnx.NodeProto:
    proto = onnx.NodeProto(op_type=op)
    proto.input.extend("" if value is None else f"in{i}" for i, value in enumerate(inputs))
    proto.output.extend(f"out{i}" for i in range(outputs))
    proto.attribute.extend(attribute(op, name, value) for name, value in attrs.items())
    return proto
