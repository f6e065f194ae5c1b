"""Expands a model's compressed weights one at a time, before ONNX Runtime loads it.

The runtime would fold the same nodes itself, but keeps every intermediate result until it has
folded them all. From a file of plain tensors, it needs little more than their size.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ir2onnx.onnx_files import graphs_in, load_model
from irsource.arrays import Array
from irsource.weights import read_array
from onnxgen.output.data_file import PAGE_BYTES, data_path, point_into_file
from onnxgen.semantics.operators import RANDOM_OPS

# The runtime leaves DequantizeLinear in place, for the integer kernels that it may fuse it into.
_NEVER_FOLDED = RANDOM_OPS | {"DequantizeLinear", "If", "Loop", "Scan"}
# Shape inference must be able to read small tensors, so those stay inside the model.
_LARGEST_INLINE_BYTES = 1 << 16


def write_expanded(source: Path, target: Path) -> None:
    """Write the model at `source` to `target` and its data file, with its constants folded."""
    model, folder = load_model(source), source.parent
    graph = model.graph
    optional = {value.name for value in graph.input}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants, running = _partition(graph, stored.keys() - optional)
    inner = [found for found in graphs_in(graph) if found is not graph]
    read = {name for node in (*running, *(n for g in inner for n in g.node)) for name in node.input}
    read |= optional | {value.name for found in (graph, *inner) for value in found.output}

    def computed(name: str) -> Array:
        nodes = _ancestors(constants, name)
        needed = {operand for node in nodes for operand in node.input} & stored.keys()
        feeds = {operand: _contents(stored[operand], folder) for operand in needed}
        return _evaluate(model, nodes, feeds, name)

    tensors = []
    with data_path(target).open("wb") as stream:
        for name, tensor in stored.items():
            if name in read and uses_external_data(tensor):
                tensors.append(_stored(stream, name, _contents(tensor, folder)))
            elif name in read:
                tensors.append(tensor)
        for name in (name for node in constants for name in node.output if name in read):
            tensors.append(_stored(stream, name, computed(name)))
    folded = helper.make_graph(running, graph.name, graph.input, graph.output, tensors)
    folded.value_info.extend(graph.value_info)
    graph.CopyFrom(folded)
    target.write_bytes(model.SerializeToString())


def _partition(graph: GraphProto, known: set[str]) -> tuple[list[NodeProto], list[NodeProto]]:
    """The nodes that depend on the `known` tensors alone, and the others."""
    constants, running = [], []
    for node in graph.node:
        if node.domain or node.op_type in _NEVER_FOLDED or set(node.input) - {""} - known:
            running.append(node)
        else:
            constants.append(node)
            known.update(node.output)
    return constants, running


def _ancestors(nodes: Sequence[NodeProto], name: str) -> list[NodeProto]:
    """The nodes that computing `name` takes, in order."""
    needed, found = {name}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            found.append(node)
    return found[::-1]


def _contents(tensor: TensorProto, folder: Path) -> Array:
    """A tensor's elements. ONNX's own reader would keep them in the message, and refuses links."""
    if not uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    place, dtype = ExternalDataInfo(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    path = folder / Path(place.location).name
    return read_array(path, place.offset or 0, dtype, tuple(tensor.dims))


def _evaluate(
    model: ModelProto, nodes: Iterable[NodeProto], feeds: dict[str, Array], name: str
) -> Array:
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in feeds.items()
    ]
    graph = helper.make_graph(list(nodes), name, inputs, [onnx.ValueInfoProto(name=name)])
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    config = onnxruntime.SessionOptions()
    config.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    config.enable_cpu_mem_arena, config.intra_op_num_threads = False, 1
    session = onnxruntime.InferenceSession(
        part.SerializeToString(), config, ["CPUExecutionProvider"]
    )
    return np.asarray(session.run(None, feeds)[0])


def _stored(stream: BinaryIO, name: str, array: Array) -> TensorProto:
    """A tensor of the new model. A large one is appended to the data file."""
    if array.nbytes <= _LARGEST_INLINE_BYTES or array.dtype == object:
        return numpy_helper.from_array(array, name)
    offset = stream.seek(stream.tell() + -stream.tell() % PAGE_BYTES)
    stream.write(np.ascontiguousarray(array).data)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=element, dims=array.shape)
    point_into_file(tensor, Path(stream.name).name, offset, array.nbytes)
    return tensor
