"""Type and shape inference for one standard node: our shape rules first, then ONNX's."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, shape_inference

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.ir import protos
from onnxgen.ir.dims import Dim, at_most, show
from onnxgen.ir.dtypes import F32, from_onnx
from onnxgen.ir.graph import Value
from onnxgen.options import WORKING_OPSET
from onnxgen.semantics import shape_rules
from onnxgen.semantics.evaluation import LONGEST_ITEMS, items_of, small_contents
from onnxgen.semantics.schemas import signature

ResultType = tuple[DType, shape_rules.Shape]


def bound_types(op: str, inputs: Sequence[Value | None]) -> dict[str, DType]:
    """The element type that the operands bind to each type variable (`T`) of the schema."""
    found = signature(op)
    bound: dict[str, DType] = {}
    for index, value in enumerate(inputs):
        if value is not None:
            first = bound.setdefault(found.input_variable(index), value.dtype)
            if first != value.dtype:
                raise SourceError(f"its operands have different types, {first} and {value.dtype}")
    return bound


def inference_key(
    op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]
) -> list[Hashable]:
    """All that decides a node's result types and symbolic items. Large constants are not read."""
    key: list[Hashable] = [op]
    for x in inputs:
        if x is None:
            key.append(None)
        elif x.is_constant and at_most(x.size, LONGEST_ITEMS):
            key.append((x, x.dtype, x.dims))  # Precision passes retype a value in place.
        elif x.is_constant:
            key.append((x.dtype, x.dims, x.weight is None, x.unrounded is None))
        else:
            key.append((x.dtype, x.dims, None if x.items is None else (*x.items.flat,)))
    for name, attr in attrs.items():
        key.append((name, frozen_attribute(attr)))
    return key


def frozen_attribute(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        return attr.dtype, attr.shape, attr.tobytes()
    return attr if isinstance(attr, (int, str, np.dtype)) else repr(attr)


def infer(
    op: str, inputs: Sequence[Value | None], outputs: int, attrs: Mapping[str, Any]
) -> list[ResultType]:
    found, bound = signature(op), bound_types(op, inputs)
    for variable, dtype in bound.items():
        if dtype not in found.allowed[variable]:
            raise SourceError(f"ONNX's {op} cannot take an operand of type {dtype}")
    if op == "Split" and len(inputs) > 1 and inputs[0] and (sizes := items_of(inputs[1])):
        return _split(inputs[0], sizes, attrs.get("axis", 0))
    shape = shape_rules.RULES[op](*inputs, **attrs) if op in shape_rules.RULES else None
    if shape is None:
        return _ask_onnx(op, inputs, outputs, attrs)
    if op == "Cast":
        return [(attrs["to"], shape)]
    if op == "ConstantOfShape":
        return [(attrs["value"].dtype if "value" in attrs else F32, shape)]
    variables = [found.output_variable(index) for index in range(outputs)]
    return [(bound[v] if v in bound else min(found.allowed[v]), shape) for v in variables]


def _split(x: Value, sizes: Sequence[Dim], axis: int) -> list[ResultType]:
    axis = x.axis(axis)
    gap = sum(sizes) - x.dims[axis]
    if isinstance(gap, int) and gap:
        raise SourceError(f"parts of sizes {show(sizes)} do not add up to {x.dims[axis]}")
    return [(x.dtype, [*x.dims[:axis], size, *x.dims[axis + 1 :]]) for size in sizes]


def _ask_onnx(
    op: str, inputs: Sequence[Value | None], outputs: int, attrs: Mapping[str, Any]
) -> list[ResultType]:
    node = protos.lone_node(op, inputs, outputs, attrs)
    named = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
    symbols = {str(dim): dim for value in named.values() for dim in value.dims}
    types = {
        name: protos.tensor_type(
            value.dtype, [n if isinstance(n, int) else str(n) for n in value.dims]
        )
        for name, value in named.items()
    }
    data = {
        name: protos.tensor(array, name)
        for name, value in named.items()
        if value.rank <= 1 and (array := small_contents(value)) is not None
    }
    opsets = [helper.make_opsetid("", WORKING_OPSET)]
    try:
        results = shape_inference.infer_node_outputs(
            signature(op).schema, node, types, data, opset_imports=opsets
        )
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        shapes = ", ".join(show(value.dims) for value in named.values())
        cause = re.sub(r"^\[\w+\] ", "", str(error))
        raise SourceError(f"operands of shapes {shapes} do not fit {op}: {cause}") from None
    return [_result_type(op, results.get(name), symbols) for name in node.output]


def _result_type(op: str, proto: onnx.TypeProto | None, symbols: Mapping[str, Dim]) -> ResultType:
    if proto is None or not proto.tensor_type.HasField("shape"):
        assert op in shape_rules.RULES, f"{op} needs a shape rule, as ONNX cannot infer its rank"
        raise SourceError(
            f"the rank of the result of {op} depends on values that are known only at run time",
            hint="supply the weights that decide it, or set static sizes with --input-shape",
        )
    return from_onnx(proto.tensor_type.elem_type), [
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param)
        for dim in proto.tensor_type.shape.dim
    ]
