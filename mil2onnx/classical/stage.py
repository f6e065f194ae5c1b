"""Builds the function of one classical model. Between its inputs and outputs, values are rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from irsource.errors import DAMAGED, SourceError
from irsource.frontend import Keys, Port
from irsource.limits import MAX_FOLDED_BYTES
from irsource.source import Span
from mil2onnx.literals import string_array
from mil2onnx.model import Function, Request, blank_port, checked_shape
from mil2onnx.program import (
    CLASSICAL_OPSET,
    Argument,
    Block,
    Constant,
    Ref,
    Statement,
    TensorType,
    Variable,
)
from mil2onnx.proto.description import by_name
from mil2onnx.proto.records import Record
from mil2onnx.traversal import Names

_SCALARS = {"int64": "int64", "double": "fp64", "string": "string"}
_ARRAYS = {0: "fp64", 65552: "fp16", 65568: "fp32", 65600: "fp64", 131104: "int32"}


def require(condition: object, message: str) -> None:
    if not condition:
        raise SourceError(message, hint=DAMAGED)


def require_size(*sizes: int) -> None:
    """Refuse a table of doubles that a few bytes of a damaged file could ask for."""
    limit = f"the limit of {MAX_FOLDED_BYTES >> 30} GiB"
    fits = min(sizes) >= 0 and 8 * math.prod(sizes) <= MAX_FOLDED_BYTES
    require(fits, f"a table of {' x '.join(map(str, sizes))} numbers passes {limit}")


def element_of(x: Variable) -> str:
    assert isinstance(x.type, TensorType)
    return x.type.element or ""


def shape_of(x: Variable) -> tuple[int | None, ...]:
    assert isinstance(x.type, TensorType)
    return x.type.shape or ()


def width_of(x: Variable) -> int:
    return shape_of(x)[-1] or 0


class Stage:
    """The inputs, statements and outputs of one model.

    A scalar is a tensor `[1]`. A dictionary is a vector with an element for each of its keys.
    """

    def __init__(self, description: Record, request: Request, span: Span, subject: str) -> None:
        self.inputs, self.outputs = by_name(description.input), by_name(description.output)
        require(self.inputs and self.outputs, "it needs an input and an output")
        self.label_name: str = description.predictedFeatureName or next(iter(self.outputs))
        self.labels: Keys = ()
        self._request, self._span, self._subject = request, span, subject
        self._names = Names([*self.inputs, *self.outputs])
        self._parameters: dict[str, Variable] = {}
        self._ports: dict[str, Port] = {}
        self._statements: list[Statement] = []
        self._results: dict[str, str] = {}
        self._keys: dict[str, Keys] = {}

    @property
    def only_input(self) -> str:
        require(len(self.inputs) == 1, f"it takes one input, but declares {len(self.inputs)}")
        return next(iter(self.inputs))

    def warn(self, message: str, hint: str) -> None:
        self._request.diagnostics.warn(f"{self._subject}: {message}", self._span, hint=hint)

    def op(
        self, op: str, element: str, sizes: Sequence[int | None], name: str = "", /, **given: Any
    ) -> Variable:
        """Append a statement, and return its result."""
        name = name or self._names.fresh(f"{self.label_name}_{op}")
        result = Variable(name, TensorType(element, tuple(sizes)), self._span)
        arguments = {key: self._argument(x) for key, x in given.items() if x is not None}
        self._statements.append(Statement(op, (result,), arguments, self._span, CLASSICAL_OPSET))
        return result

    def on_rows(self, op: str, x: Variable, width: int = 0, /, **given: Any) -> Variable:
        """Append an operator that gives a row of `width` doubles for each row of `x`."""
        return self.op(op, "fp64", (shape_of(x)[0], width or width_of(x)), x=x, **given)

    def cast(self, x: Variable, element: str, name: str = "") -> Variable:
        """`name` is the input or output that declares one of the two types."""
        have = element_of(x)
        require((have == "string") == (element == "string"), f"`{name}` is {have}, not {element}")
        return x if have == element else self.op("cast", element, shape_of(x), x=x, dtype=element)

    def reshape(self, x: Variable, shape: Sequence[int | None]) -> Variable:
        if tuple(shape) == shape_of(x):
            return x
        return self.op("reshape", element_of(x), shape, x=x, shape=[size or -1 for size in shape])

    def join(self, parts: Sequence[Variable]) -> Variable:
        require(parts, "it has no features")
        if len(parts) == 1:
            return parts[0]
        shape = shape_of(parts[0])[0], sum(map(width_of, parts))
        return self.op("concat", "fp64", shape, values=tuple(parts), axis=1)

    def row(self, name: str, element: str | None = "fp64") -> Variable:
        """A scalar or an array as `[rows, elements]`. With no `element` it keeps its type."""
        require(name in self.inputs, f"it reads `{name}`, which is not among its inputs")
        declared = self.inputs[name].type
        kind = next((kind for kind in (*_SCALARS, "array") if kind in declared), None)
        require(kind, f"its input `{name}` must be a number, a string or an array")
        if kind in _SCALARS:
            x = self._parameter(name, _SCALARS[kind], ())
        else:
            known = self._request.fed.get(name) or self._request.shapes.get(name) or ()
            shape = declared.array.shape or [size for size in known if size]
            if not shape or 0 in shape:
                hint = f"give its size, as in --input-shape {name}=20"
                raise SourceError(f"the model does not give the shape of `{name}`", hint=hint)
            x = self._parameter(name, _array_element(declared), shape)
        return self.cast(x, element or element_of(x), name)

    def joined_inputs(self) -> Variable:
        """The features of a predictor: all of its inputs, in their declared order."""
        return self.join([self.row(name) for name in self.inputs])

    def is_dictionary(self, name: str) -> bool:
        return name in self.inputs and "dictionary" in self.inputs[name].type

    def dictionary(self, name: str, keys: Keys) -> Variable:
        """The values of a dictionary for `keys`, with 0 for each key that it cannot hold."""
        require(self.is_dictionary(name), f"its input `{name}` must be a dictionary")
        held = self._keys[name] = self._request.keys.get(name) or self._keys.get(name) or keys
        x = self._parameter(name, "fp64", [len(held)])
        self._ports[name] = replace(self._ports[name], keys=held)
        if held == keys:
            return x
        if name not in self._request.fed and not set(held) >= set(keys):
            raise SourceError(
                f"it reads other keys of the input `{name}` than an earlier stage",
                hint="give this stage's output yourself, by naming it with --cut-inputs",
            )
        positions = {key: position for position, key in enumerate(held)}
        indices = [positions.get(key, -1) for key in keys]
        return self.on_rows("select_features", x, len(keys), indices=indices)

    def give(self, x: Variable, name: str = "", keys: Keys = ()) -> None:
        """Make rows the output `name`, or the only one, in its declared type and shape."""
        name = name or self.label_name
        require(name in self.outputs, f"it predicts `{name}`, which is not among its outputs")
        declared, (rows, width) = self.outputs[name].type, (shape_of(x)[0], width_of(x))
        scalar = next((element for kind, element in _SCALARS.items() if kind in declared), None)
        if scalar:
            require(width == 1, f"it gives {width} values for the scalar `{name}`")
            x = self.reshape(self.cast(x, scalar, name), [rows])
        elif "dictionary" in declared:
            self._keys[name] = keys or tuple(range(width))
            x = x if keys or rows != 1 else self.reshape(x, [width])
        else:
            require("array" in declared, f"its output `{name}` has a type that it cannot give")
            shape = checked_shape(declared.array.shape)
            shape = shape if shape and math.prod(size or 0 for size in shape) == width else (width,)
            x = self.cast(x, _array_element(declared), name)
            x = self.reshape(x, shape if rows == 1 else (rows, *shape))
        self._name_output(name, x)

    def pass_on(self, name: str) -> None:
        """Make an input the output of the same name."""
        self.row(name, None)
        self._results[name] = name

    def classify(self, scores: Variable, labels: Keys, shares: Variable | None) -> None:
        """Give the label of the highest score, and `shares` as the probabilities."""
        count = width_of(scores)
        require(count == len(labels), f"it has {len(labels)} labels for {count} scores")
        require(self.label_name in self.outputs, f"it has no output `{self.label_name}`")
        self.labels, element = labels, "string" if isinstance(labels[0], str) else "int64"
        label = self.op("best_label", element, shape_of(scores)[:1], x=scores, labels=list(labels))
        self._name_output(self.label_name, label)
        for name in self.outputs:
            if name != self.label_name and shares:
                self.give(shares, name, labels)

    def function(self) -> Function:
        names = [name for name in self.outputs if name in self._results]
        parameters = [self._parameters[name] for name in self.inputs if name in self._parameters]
        outputs = tuple(Ref(self._results[name], self._span) for name in names)
        return Function(
            Block(tuple(parameters), tuple(self._statements), outputs),
            self._ports,
            labels=self.labels,
            keys=self._keys,
            output_names=tuple(names),
        )

    def _name_output(self, name: str, x: Variable) -> None:
        """A stage may reuse its input's name for its output, which a function cannot."""
        own = self._names.fresh(f"{name}_out") if name in self.inputs else name
        self._results[name] = self.op("identity", element_of(x), shape_of(x), own, x=x).name

    def _parameter(self, name: str, element: str, declared: Sequence[int]) -> Variable:
        """Declare an input, and return it as rows. An array has a batch axis only on request."""
        request, sizes = self._request, checked_shape(declared)
        require_size(width := math.prod(declared))
        shape = request.fed.get(name)
        if shape is None or math.prod(size or 1 for size in shape) != width:
            has_batch = request.batched or len(request.shapes.get(name, ())) > len(sizes)
            shape = (1, *sizes) if not sizes or (has_batch and name not in request.fed) else sizes
        x = self._parameters[name] = Variable(name, TensorType(element, shape), self._span)
        self._ports[name] = replace(blank_port(name), is_feature=True)
        return self.reshape(x, (None if None in shape else 1, width))

    def _argument(self, value: Any) -> Argument:
        if isinstance(value, Variable):
            return Ref(value.name, self._span)
        if isinstance(value, tuple):
            return tuple(Ref(part.name, self._span) for part in value)
        is_words = isinstance(value, list) and value and isinstance(value[0], str)
        array = string_array(value) if is_words else np.asarray(value)
        element = "string" if array.dtype.kind == "U" else array.dtype.name.replace("float", "fp")
        return Constant(array, element)


def _array_element(declared: Record) -> str:
    require(declared.array.dataType in _ARRAYS, f"unknown array type {declared.array.dataType}")
    return _ARRAYS[declared.array.dataType]
