"""What a converted model holds, found without loading it into a runtime."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, cast

import onnx

from ir2onnx.metadata import describe_outputs, describe_port, describe_states
from ir2onnx.onnx_files import info_of, load_model, nodes_in
from ir2onnx.results import Input, Inspection, Made, Output, State, Weights
from ir2onnx.sessions.data_file_check import check_pair
from ir2onnx.sources.weight_summary import summed_weights
from irsource.errors import Diagnostics, SourceError
from onnxgen.output.data_file import external_extents
from onnxgen.output.metadata_file import described, element_name


def inspect_onnx(path: Path, diagnostics: Diagnostics) -> Inspection:
    """The inputs and outputs are the graph's, so a split state shows as its parts."""
    model = load_model(path)
    graph, info = model.graph, info_of(model)
    interface = info.interface
    if external_extents(graph):
        try:
            check_pair(path)
        except SourceError as error:
            diagnostics.warn(error.diagnostics[0].message, hint=error.diagnostics[0].hint)
    facts: dict[str, dict[str, Any]] = {port.name: describe_port(port) for port in interface.inputs}
    facts |= {part.input: {"kind": "state"} for state in info.split for part in state.parts}
    output_facts = {each["name"]: each for each in describe_outputs(interface, info.label_indices)}
    # Other exporters list mere weights as inputs; ours that have an initializer are optional.
    weights = set() if info.options else {tensor.name for tensor in graph.initializer}
    inputs = [
        {"kind": "tensor", **facts.get(value.name, {}), **described(value)}
        for value in graph.input
        if value.name not in weights
    ]
    outputs = [output_facts.get(value.name, {}) | described(value) for value in graph.output]
    made: Made = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opset": next((e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), None),
        "options": None if info.options is None else dict(info.options),
        "all_options_recorded": "quantize" in (info.options or ()),
        "random_weights": info.random_weights,
        "snr_db": dict(info.reached_snr),
    }
    return {
        "format": "onnx",
        "model_type": "ONNX model",
        "function": info.function,
        "functions": list(info.siblings or filter(None, [info.function])),
        "inputs": cast(list[Input], inputs),
        "freeable": [],
        "outputs": cast(list[Output], outputs),
        "states": cast(list[State], describe_states(interface, info.split)),
        "labels": list(interface.labels),
        "about": dict(interface.about),
        "operators": dict(Counter(sorted(node.op_type for node in nodes_in(graph))).most_common()),
        "weights": _weights(graph),
        "unsupported": [],
        "unchecked": [],
        "made": made,
    }


def _weights(graph: onnx.GraphProto) -> Weights:
    return summed_weights([(element_name(t.data_type), _bytes(t)) for t in graph.initializer], [])


def _bytes(tensor: onnx.TensorProto) -> int:
    lengths = [entry.value for entry in tensor.external_data if entry.key == "length"]
    if lengths and lengths[0].isdecimal():
        return int(lengths[0])
    return len(tensor.raw_data) or tensor.ByteSize()
