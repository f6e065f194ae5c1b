"""Reads an ONNX file in the source's terms, and runs it with its inner values exposed."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, TensorProto, numpy_helper

from ir2onnx.onnx_files import graphs_in, load_graph, load_model, nodes_in, read_info
from ir2onnx.options import Provider
from ir2onnx.parity.tolerances import FP16, FP32, INT8, Precision
from ir2onnx.sessions.in_place import InPlaceEngine
from ir2onnx.sessions.providers import PROVIDERS
from ir2onnx.sessions.runtime import inputs_of, port_of, running
from irsource.arrays import Array
from irsource.errors import Diagnostics
from irsource.frontend import Site, state_output
from irsource.paths import native_path
from irsource.split_states import SplitState, split_arrays
from onnxgen.output.export import flat_name
from onnxgen.passes.constant_folding import NODE_BYTES
from onnxgen.passes.weights.matmul_nbits import INT8_ACTIVATIONS

_NODE_NAME = re.compile(r"(.*):\d+(?:#\d+)?", re.DOTALL)
# These give the same result in fp16 as in fp32.
_EXACT = {
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_QUANTIZERS = {"QLinearConv", "QLinearMatMul", "QuantizeLinear"}
_FATAL_ONLY = 4
# Up to this many scales are stored in fp32, since a Cast would take as many bytes as it saves.
_MOST_WIDENED = NODE_BYTES // 2
# The source rounds each `code * scale` to fp16, and MatMulNBits does not: about 73 dB a layer.
PACKED_FP32 = Precision("fp32", noise=2.0**-13, min_snr=50, floor_snr=35, operator_snr=60)
# How many decibels one input may fall below what the held-out samples reached together. Made-up
# inputs are not what the model was calibrated for.
REAL_INPUT_MARGIN = 6
MADE_UP_INPUT_MARGIN = 12
# Calibration compares with our own fp32, which is not much closer than this to the interpreter.
HIGHEST_REACHED = 56


def source_name(node: NodeProto) -> str | None:
    """Return the source value that a node helps to compute. Nodes are named VALUE:LINE."""
    found = _NODE_NAME.fullmatch(node.name)
    return found[1] if found else None


def _quantizes(node: NodeProto) -> bool:
    """Whether the node rounds activations to int8 as it runs."""
    if node.op_type == "MatMulNBits":
        return any(a.name == "accuracy_level" and a.i == INT8_ACTIVATIONS for a in node.attribute)
    return node.op_type == "DynamicQuantizeLinear" or node.op_type in _QUANTIZERS


class Model:
    """An ONNX file whose weights stay on disk. It is checked on real inputs, or on made-up ones."""

    def __init__(self, path: Path, has_real_inputs: bool = False) -> None:
        self.path = path
        self._has_real_inputs = has_real_inputs
        self.graph = load_graph(path)
        self.info = read_info(path)
        self.split, self.outputs = self.info.split, self.info.interface.outputs
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.producers = {name: node for node in self.graph.node for name in node.output if name}

    @cached_property
    def computed(self) -> set[str]:
        """The values that depend on an input."""
        found = {value.name for value in self.graph.input} - self.initializers.keys()
        for node in self.graph.node:
            if not found.isdisjoint(node.input) or any(a.HasField("g") for a in node.attribute):
                found.update(filter(None, node.output))
        return found

    @cached_property
    def _halves(self) -> set[str]:
        typed = self.graph if self.graph.value_info else load_graph(self.path, with_shapes=True)
        return {
            value.name
            for graph in graphs_in(typed)
            for value in (*graph.value_info, *graph.output)
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16
        }

    @cached_property
    def _arithmetic(self) -> list[NodeProto]:
        return [node for node in nodes_in(self.graph) if node.op_type not in _EXACT]

    @cached_property
    def computes_in_fp16(self) -> bool:
        """Whether any arithmetic is in fp16. Storing or moving fp16 values does not count."""
        constants = self.producers.keys() - self.computed
        halves = self._halves - constants
        return any(not halves.isdisjoint(node.output) for node in self._arithmetic)

    @cached_property
    def precision(self) -> Precision:
        """What the graph computes in, whatever its inputs, outputs and weights are stored as."""
        if any(map(_quantizes, self._arithmetic)):
            reached = self.info.reached_snr.items()
            return replace(
                INT8,
                quantized_outputs=frozenset(filter(self._is_quantizer_output, self.outputs)),
                output_snr=frozenset((name, self._bar(snr)) for name, snr in reached),
                is_measured=bool(reached) and self._has_real_inputs,
            )
        if self.computes_in_fp16:
            return FP16
        return PACKED_FP32 if any(map(self._has_half_scales, self._arithmetic)) else FP32

    def _bar(self, reached: float) -> float:
        """The bar for an output that reached so many decibels in calibration."""
        margin = REAL_INPUT_MARGIN if self._has_real_inputs else MADE_UP_INPUT_MARGIN
        return round(min(reached, HIGHEST_REACHED) - margin, 1)

    def _is_quantizer_output(self, name: str) -> bool:
        """Whether the value comes from a quantiser, apart from reshapes, casts and clips."""
        node = self.producers.get(name)
        while node and node.op_type in (*_EXACT, "BitwiseXor", "Clip", "MaxPool"):
            node = self.producers.get(node.input[0])
        return node is not None and node.op_type in _QUANTIZERS

    def _has_half_scales(self, node: NodeProto) -> bool:
        if node.op_type != "MatMulNBits":
            return False
        names = [node.input[2]]
        for name in names:
            names += self.producers[name].input if name in self.producers else []
        stored = (self.initializers[name] for name in names if name in self.initializers)
        return any(map(self._holds_halves, stored))

    def _holds_halves(self, tensor: TensorProto) -> bool:
        """Whether a tensor is fp16, or so small that the compiler stored it widened from that."""
        if tensor.data_type != TensorProto.FLOAT or math.prod(tensor.dims) > _MOST_WIDENED:
            return bool(tensor.data_type == TensorProto.FLOAT16)
        values = self.weight(tensor.name)
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(np.float16), values)

    def half_values(self, names: set[str], assumed: Callable[[], set[str]]) -> set[str]:
        """Return which of these source values the model computes in fp16.

        If its nodes have no source names, `assumed` gives the answer.
        """
        is_half = {
            source_name(node): not self._halves.isdisjoint(node.output)
            for node in self.graph.node
            if source_name(node) in names and not self.computed.isdisjoint(node.output)
        } or dict.fromkeys(assumed(), True)
        is_half |= {name: name in self._halves for name in names if name in self.producers}
        return {name for name in names if is_half.get(name)}

    def name_of(self, site: Site) -> str:
        """Return the name that the model would give to a tensor of the source."""
        renamed: Mapping[str, str] = (self.info.options or {}).get("rename", {})
        is_taken = site.name not in renamed and site.name in renamed.values()
        name = renamed.get(site.name, site.name)
        return name if name in self.producers and not is_taken else flat_name(site.name)

    def weight(self, name: str) -> Array:
        tensor = TensorProto()
        tensor.CopyFrom(self.initializers[name])  # Reading external data fills the tensor in.
        return numpy_helper.to_array(tensor, str(native_path(self.path.parent)))

    def upstream(self, name: str, stops: Collection[str] = ()) -> Iterator[NodeProto]:
        """Yield the nodes that compute a value from `stops`, the last one first."""
        wanted = {name}
        for node in reversed(self.graph.node):
            if not wanted.isdisjoint(node.output):
                wanted.update(found for found in node.input if found and found not in stops)
                yield node

    def run(
        self,
        feeds: Mapping[str, Array],
        names: Sequence[str],
        provider: Provider = "cpu",
        optimized: bool = False,
    ) -> dict[str, Array]:
        """Compute the named values. ONNX Runtime's optimiser is off unless `optimized`."""
        model = load_model(self.path)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in names if name not in self.outputs
        )
        config = onnxruntime.SessionOptions()
        config.log_severity_level = _FATAL_ONLY
        if not optimized:
            config.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        config.enable_cpu_mem_arena = False
        config.add_session_config_entry(
            "session.model_external_initializers_file_folder_path",
            str(native_path(self.path.parent)),
        )
        settings = {"cuda": {"use_tf32": "0"}, "coreml": {"ModelFormat": "MLProgram"}}
        chosen = (PROVIDERS[provider].name, settings.get(provider, {}))
        with running() as run_options:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), config, [chosen], enable_fallback=False
            )
            ports = [port_of(value) for value in inputs_of(session)]
            feeds = split_arrays(feeds, self.split)
            typed = {p.name: feeds[p.name].astype(p.dtype) for p in ports if p.name in feeds}
            if self.split:
                outputs = _run_split(session, typed, self.split)
                arrays = [outputs[name] for name in names]
            else:
                arrays = session.run(list(names), typed, run_options)
        return self.info.with_labels(dict(zip(names, arrays, strict=True)))


def _run_split(
    session: onnxruntime.InferenceSession, feeds: Mapping[str, Array], split: Sequence[SplitState]
) -> dict[str, Array]:
    """Run a model with split states in place, as a session does, and join each state again."""
    parts = [part for state in split for part in state.parts]
    in_place = [part.input for part in parts if part.in_place]
    engine = InPlaceEngine(session, [part.input for part in parts], in_place)
    outputs = engine.run(feeds, Diagnostics())
    return outputs | {state_output(s.name): s.join(engine.buffers()) for s in split}
