"""Reads the structure of a finished ONNX file, without its external weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ir2onnx.metadata import ModelInfo, read_metadata
from irsource.errors import SourceError
from irsource.frontend import Port


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise SourceError(
            f"{path} is a damaged ONNX file", hint="download or convert it again"
        ) from None


def read_info(path: Path) -> ModelInfo:
    """What the file's metadata says about the model."""
    return info_of(load_model(path))


def info_of(model: onnx.ModelProto) -> ModelInfo:
    ports = [
        Port(value.name, onnx.helper.tensor_dtype_to_np_dtype(element), shape_of(value))
        for value in model.graph.input
        if (element := value.type.tensor_type.elem_type) in onnx.helper.get_all_tensor_dtypes()
    ]
    properties = {entry.key: entry.value for entry in model.metadata_props}
    return read_metadata(properties, ports, [value.name for value in model.graph.output])


def load_graph(path: Path, *, with_shapes: bool = False) -> onnx.GraphProto:
    model = load_model(path)
    if with_shapes:
        with suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model)
    return model.graph


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the branches and loop bodies within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for found in graphs_in(graph):
        yield from found.node


def shape_of(value: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    sizes = value.type.tensor_type.shape.dim
    return tuple(size.dim_value if size.HasField("dim_value") else None for size in sizes)
