"""The declared types of the results, against real ones."""

from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import ir2onnx
from tests.support.front import (
    COUNTER,
    EXAMPLES,
    FLEXIBLE,
    MIL,
    X,
    Y,
    bundle,
    colour_classifier,
    saved,
)


def misfits(value, kind, path=""):
    """The paths within `value` that do not have their declared type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return min((misfits(value, choice, path) for choice in arguments), key=len)
    if is_typeddict(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        odd = (value.keys() - hints.keys()) | (kind.__required_keys__ - value.keys())
        parts = [(value[key], hints[key], f"{path}.{key}") for key in value.keys() - odd]
        return [f"{path}.{key}" for key in odd] + [p for part in parts for p in misfits(*part)]
    if origin in (list, dict) and isinstance(value, origin):
        items = value.values() if origin is dict else value
        return [found for item in items for found in misfits(item, arguments[-1], f"{path}[]")]
    return (
        [] if kind is Any or type(value) is kind or (type(value), kind) == (int, float) else [path]
    )


def test_inspections():
    ir2onnx.convert(colour_classifier(), "m.onnx", free="batch")
    assert misfits(ir2onnx.inspect("m.onnx"), ir2onnx.Inspection) == []
    texts = [saved("a.mil", COUNTER), saved("b.mil", FLEXIBLE), EXAMPLES / "attention.relay"]
    for source in *texts, bundle(text=MIL.replace("relu", "odd")), "colours.mlmodelc":
        assert misfits(ir2onnx.inspect(source, values=True), ir2onnx.Inspection) == []


def test_parity_reports():
    for expected in Y, Y + 1:
        report = ir2onnx.verify(bundle(), inputs={"x": X}, expected={"y": expected}).to_dict()
        assert misfits(report, ir2onnx.ParityReport) == []
    report["runs"][0]["outputs"][0]["snr_db"] = "high"
    assert misfits(report, ir2onnx.ParityReport) == [".runs[].outputs[].snr_db"]


def test_every_public_name_is_listed_and_can_be_imported():
    assert set(ir2onnx.__all__) <= set(dir(ir2onnx))
    assert all(getattr(ir2onnx, name) for name in ir2onnx.__all__)
