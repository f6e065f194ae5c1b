"""The stages that prepare features."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irsource.errors import SourceError
from irsource.frontend import Keys
from mil2onnx.classical.stage import Stage, element_of, require, require_size, shape_of, width_of
from mil2onnx.program import Variable
from mil2onnx.proto.records import Record, as_dict

_IMPUTED = ("DoubleValue", "Int64Value", "StringValue", "DoubleArray", "Int64Array")


def listed(model: Record, *fields: str) -> Keys:
    """The strings or integers in whichever of these fields is given."""
    values = tuple(getattr(model, model.choice(*fields)).vector)
    require(values, f"`{model.choice(*fields)}` is empty")
    return values


def _distinct(model: Record, *fields: str) -> Keys:
    values = listed(model, *fields)
    require(len(set(values)) == len(values), f"`{model.choice(*fields)}` lists a value twice")
    return values


def _element_for(value: object) -> str:
    return "string" if isinstance(value, str) else "int64"


def _category(s: Stage, like: object) -> Variable:
    x = s.row(s.only_input, _element_for(like))
    require(width_of(x) == 1, f"it takes one category, but `{s.only_input}` has {width_of(x)}")
    return x


def _per_feature(values: list[Any], x: Variable, what: str) -> list[Any]:
    width = width_of(x)
    require(len(values) in (1, width), f"it has {len(values)} {what} for {width} features")
    return values


def scaler(s: Stage, model: Record) -> None:
    x = s.row(s.only_input)
    shift = _per_feature(model.shiftValue or [0.0], x, "shifts")
    scale = _per_feature(model.scaleValue or [1.0], x, "scales")
    s.give(s.on_rows("scale_features", x, shift=shift, scale=scale))


def imputer(s: Stage, model: Record) -> None:
    if s.is_dictionary(name := s.only_input):
        raise SourceError(
            "it fills in the keys that a dictionary lacks, which a dense vector cannot show",
            hint=f"fill them in yourself, and pass --cut-inputs {s.label_name}",
        )
    fill = getattr(model, model.choice(*(f"imputed{kind}" for kind in _IMPUTED)))
    fill = fill.vector if isinstance(fill, Record) else [fill]
    given = [getattr(model, field) for field in model.given() if field.startswith("replace")]
    x = s.row(name, None)
    x = x if element_of(x) in ("string", "int64") else s.cast(x, "fp64")
    missing = given[-1] if given else math.nan
    fits = {"string": (str,), "int64": (int,), "fp64": (int, float)}[element_of(x)]
    typed = all(isinstance(value, fits) for value in (missing, *fill))
    require(typed, f"it needs a value to replace and a new one, both of the type of `{name}`")
    fill = _per_feature(fill, x, "values")
    s.give(s.op("impute", element_of(x), shape_of(x), x=x, missing=missing, fill=fill))


def normalizer(s: Stage, model: Record) -> None:
    if model.normType == "max":
        s.warn(
            "it is taken to divide by the largest magnitude, as scikit-learn does",
            "nothing to do unless features are negative; Core ML may then use the largest value",
        )
    s.give(s.on_rows("normalize", s.row(s.only_input), norm=model.normType))


def one_hot_encoder(s: Stage, model: Record) -> None:
    keys = list(_distinct(model, "stringCategories", "int64Categories"))
    strict = model.handleUnknown == "ErrorOnUnknown"
    s.give(s.on_rows("encode_category", _category(s, keys[0]), len(keys), keys=keys, strict=strict))


def categorical_mapping(s: Stage, model: Record) -> None:
    table = as_dict(getattr(model, model.choice("stringToInt64Map", "int64ToStringMap")).map)
    require(table, "its table is empty")
    keys, values = list(table), list(table.values())
    fallback = "strValue" if isinstance(values[0], str) else "int64Value"
    values += [getattr(model, fallback)] * (fallback in model)
    x, element = _category(s, keys[0]), _element_for(values[0])
    s.give(s.op("map_category", element, shape_of(x), x=x, keys=keys, values=values))


def extractor(s: Stage, model: Record) -> None:
    x, indices = s.row(s.only_input), model.extractIndex
    require(indices, "it extracts nothing")
    for index in indices:
        require(0 <= index < width_of(x), f"it reads feature {index}, but there are {width_of(x)}")
    s.give(s.on_rows("select_features", x, len(indices), indices=np.array(indices)))


def feature_vectorizer(s: Stage, model: Record) -> None:
    parts = []
    require_size(16, sum(abs(column.inputDimensions) for column in model.inputList))
    for column in model.inputList:
        name, size = column.inputColumn, column.inputDimensions
        require(size > 0, f"it gives `{name}` {size} places")
        x = s.dictionary(name, tuple(range(size))) if s.is_dictionary(name) else s.row(name)
        require(width_of(x) == size, f"it gives `{name}` {size} places for {width_of(x)} elements")
        parts.append(x)
    s.give(s.join(parts))


def dict_vectorizer(s: Stage, model: Record) -> None:
    s.give(s.dictionary(s.only_input, _distinct(model, "stringToIndex", "int64ToIndex")))


def identity(s: Stage, model: Record) -> None:
    for name in s.outputs:
        s.pass_on(name)
