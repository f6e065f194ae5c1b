"""A pipeline's NonMaximumSuppression stage, as a function of one statement."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irsource.protobuf import damaged
from mil2onnx.literals import constant
from mil2onnx.model import Function, blank_port, checked_shape
from mil2onnx.program import (
    NEWEST_OPSET,
    PIPELINE_NMS,
    Argument,
    Block,
    Ref,
    Statement,
    TensorType,
    Variable,
)
from mil2onnx.proto.description import array_ranges, by_name
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.records import Record


def read_suppression(stage: Record, description: Record, listing: Listing) -> Function:
    inputs = by_name(description.input)
    outputs = by_name(description.output)
    sources = {"confidence": stage.confidenceInput, "coordinates": stage.coordinatesInput}
    targets = [stage.confidenceOutput, stage.coordinatesOutput]
    if not inputs.keys() >= set(sources.values()) or not outputs.keys() >= set(targets):
        raise damaged("the suppression stage names an input or an output that it does not have")
    listing.new_line()
    span = listing.write(f"{', '.join(targets)} = {PIPELINE_NMS}({', '.join(sources.values())})")
    arguments: dict[str, Argument] = {key: Ref(name, span) for key, name in sources.items()}
    types = {name: _input_type(inputs[name]) for name in sources.values()}
    ports = {name: blank_port(name) for name in types}
    for key, name, value in (
        ("iou_threshold", stage.iouThresholdInput, stage.iouThreshold),
        ("confidence_threshold", stage.confidenceThresholdInput, stage.confidenceThreshold),
    ):
        if name:  # Often only the pipeline, not the stage, lists it among its inputs.
            arguments[key], types[name] = Ref(name, span), TensorType("fp32", (1,))
            ports[name] = replace(blank_port(name), default_value=value)
        else:
            arguments[key] = constant(np.array(value), "fp32", ())
    arguments["per_class"] = constant(np.array(stage.pickTop.perClass), "bool", ())
    for key, count in zip(("min_boxes", "max_boxes"), _rows(outputs[targets[0]]), strict=True):
        arguments[key] = constant(np.array(count), "int32", ())
    results = tuple(Variable(name, TensorType("fp32"), span) for name in targets)
    body = Block(
        tuple(Variable(name, declared, span) for name, declared in types.items()),
        (Statement(PIPELINE_NMS, results, arguments, span, NEWEST_OPSET),),
        tuple(Ref(name, span) for name in targets),
    )
    labels = stage.stringClassLabels.vector or stage.int64ClassLabels.vector
    return Function(body, ports, labels=tuple(labels), model_type="NonMaximumSuppression")


def _input_type(feature: Record) -> TensorType:
    array = feature.type.array
    ranged = [lowest if lowest == highest else None for lowest, highest in array_ranges(array)]
    fixed = [size or None for size in array.shape]
    return TensorType("fp32", checked_shape(ranged or fixed) or (None, None))


def _rows(feature: Record) -> tuple[int, int]:
    """The fewest and the most boxes that an output may have; -1 is no limit."""
    array = feature.type.array
    if ranges := array_ranges(array):
        lowest, highest = ranges[0]
        return lowest, -1 if highest is None else highest
    rows = (array.shape or [0])[0]
    return (rows, rows) if rows > 0 else (0, -1)
