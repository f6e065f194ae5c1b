"""What a model says about itself beyond its graph: one JSON document in `metadata_props`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ir2onnx.state_metadata import describe_split, read_split, whole_inputs, whole_outputs
from irsource.arrays import Array
from irsource.dynamic_dims import DynamicAxis, Size
from irsource.errors import SourceError
from irsource.frontend import Interface, Keys, Port, Program, state_output
from irsource.protobuf import Message, map_file
from irsource.split_states import SplitState
from onnxgen.options import CompileOptions
from onnxgen.output import data_file

KEY = "ir2onnx"
# Only a model with split states has version 2: a reader of version 1 would take them for others.
VERSION = 2
_METADATA_PROPS_FIELD = 14
# If loading takes this much more memory than the weights finally do, the document says so.
LARGE_SURPLUS_BYTES = 10**9


@dataclass(frozen=True)
class ModelInfo:
    """`interface` is the source's, also where the graph has the states in `split` as parts."""

    interface: Interface
    random_weights: bool = False
    function: str = ""
    split: tuple[SplitState, ...] = ()
    # The file of each function that shares this one's weights and states.
    siblings: Mapping[str, str] = field(default_factory=dict)
    # What the files of one conversion have in common.
    group: str = ""
    # The keywords that would make the model again. None if ir2onnx did not make it.
    options: Mapping[str, Any] | None = None
    # The decibels that calibration measured for each output. Empty if there was none.
    reached_snr: Mapping[str, float] = field(default_factory=dict)
    # The outputs that hold the index of a label, where the source has the label, and the labels.
    label_indices: Mapping[str, Keys] = field(default_factory=dict)

    @property
    def has_32_bits(self) -> bool:
        """Whether integer inputs and outputs are int32, whatever their types in the source."""
        return (self.options or {}).get("target") == "web"

    def with_labels(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, with each index of a label replaced by that label."""
        found = dict(outputs)
        for name in found.keys() & self.label_indices:
            labels = np.array(self.label_indices[name], object)
            if labels.size and found[name].dtype.kind == "i":
                found[name] = np.asarray(labels.take(found[name], mode="clip"), object)
        return found


def describe_port(port: Port) -> dict[str, Any]:
    """What the graph cannot say about an input. Absent facts have no key."""
    default = port.default_value
    facts = {
        "name": port.name,
        "kind": port.kind,
        "default_shape": port.default_shape,
        "ranges": port.ranges,
        "enumerated_shapes": port.enumerated,
        # JSON has no infinities.
        "default_value": default if default is None or math.isfinite(default) else str(default),
        "color": port.color,
        "description": port.description or None,
        "free_axes": [_stated(asdict(axis)) for axis in port.dynamic_axes] or None,
        "feature": port.is_feature or None,
        "strict": port.is_strict or None,
        "keys": port.keys or None,
        "categories": port.categories or None,
    }
    return _stated(facts)


def _stated(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _as_lists(fact) for key, fact in facts.items() if fact is not None}


def describe_outputs(
    interface: Interface, label_indices: Mapping[str, Keys] | None = None
) -> list[dict[str, Any]]:
    """An index into other labels than the model's, as of a second classifier, has its own."""
    texts, colors = interface.output_descriptions, interface.output_colors
    indices = label_indices or {}
    own = {name: list(labels) for name, labels in indices.items() if labels != interface.labels}
    return [
        {"name": name}
        | ({"kind": "image", "color": colors[name]} if name in colors else {})
        | ({"kind": "label_index"} if name in indices else {})
        | ({"labels": own[name]} if name in own else {})
        | ({"description": texts[name]} if texts.get(name) else {})
        for name in interface.outputs
    ]


def describe_states(interface: Interface, split: Sequence[SplitState] = ()) -> list[dict[str, str]]:
    """Each input of the graph that one of its outputs must feed."""
    parts = {state.name: [part.input for part in state.parts] for state in split}
    return [
        {"input": name, "output": state_output(name)}
        for port in interface.inputs
        if port.kind == "state" and state_output(port.name) in interface.outputs
        for name in parts.get(port.name, [port.name])
    ]


def write_metadata(
    program: Program,
    interface: Interface,
    options: CompileOptions,
    *,
    precision: str,
    random_weights: bool,
    split: Sequence[SplitState] = (),
    siblings: Mapping[str, str] | None = None,
    renamed: Mapping[str, str] | None = None,
    last_logits: bool = False,
    label_indices: Mapping[str, Keys] | None = None,
    memory: Mapping[str, int] | None = None,
    accuracy: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    document: dict[str, Any] = {
        "version": VERSION if split else 1,
        "format": program.format,
        "function": program.function,
        "target": options.target,
        "precision": precision,
        "options": options.recorded() | ({"last_logits": True} if last_logits else {}),
        "random_weights": random_weights,
        "inputs": [describe_port(port) for port in interface.inputs],
        "outputs": describe_outputs(interface, label_indices),
        "states": describe_states(interface, split),
        "labels": list(interface.labels),
        "about": dict(sorted(interface.about.items())),
    }
    if options.expand_weights:
        document["expand_weights"] = True
    if split:
        document["split_states"] = list(map(describe_split, split))
    if memory and memory["peak_bytes"] - memory["weight_bytes"] >= LARGE_SURPLUS_BYTES:
        document["load_peak_bytes"] = memory["peak_bytes"]
    if accuracy:  # A timing would give other bytes at each conversion.
        document["accuracy"] = {key: fact for key, fact in accuracy.items() if key != "speedup"}
    if renamed:
        document["renamed"] = dict(renamed)
    if siblings:
        document["functions"] = dict(siblings)
    return {KEY: json.dumps(document, allow_nan=False)}


def read_metadata(
    properties: Mapping[str, str], inputs: Sequence[Port], outputs: Sequence[str]
) -> ModelInfo:
    """Add to the graph's own inputs and outputs what the document says, if there is one."""
    if KEY not in properties:
        return ModelInfo(Interface(tuple(inputs), tuple(outputs)))
    try:
        document = json.loads(properties[KEY])
        if document["version"] > VERSION:
            raise SourceError(
                f"the model's metadata has version {document['version']}, "
                f"and this ir2onnx reads up to version {VERSION}",
                hint="upgrade ir2onnx, or convert the source again with this one",
            )
        split = tuple(read_split(entry, inputs) for entry in document.get("split_states", ()))
        inputs, outputs = whole_inputs(inputs, split), whole_outputs(outputs, split)
        files = dict(document.get("functions", {}))
        siblings = {str(name): PurePath(file).name or "?" for name, file in files.items()}
        facts = {entry["name"]: entry for entry in document["inputs"]}
        interface = Interface(
            tuple(_with_facts(port, facts.get(port.name, {})) for port in inputs),
            tuple(outputs),
            tuple(document["labels"]),
            {e["name"]: e["description"] for e in document["outputs"] if "description" in e},
            dict(document["about"]),
            {e["name"]: e["color"] for e in document["outputs"] if "color" in e},
        )
        return ModelInfo(
            interface,
            bool(document["random_weights"]),
            str(document.get("function", "")),
            split,
            siblings,
            properties.get(data_file.GROUP_KEY) or properties.get(data_file.KEY, ""),
            _options(document, interface),
            _reached_snr(document),
            {
                entry["name"]: tuple(entry.get("labels", interface.labels))
                for entry in document["outputs"]
                if entry.get("kind") == "label_index"
            },
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise SourceError(
            f"the model's `{KEY}` metadata is damaged: {error!r}", hint="convert the source again"
        ) from None


def has_split_states(path: Path) -> bool:
    return _has_key(path, "split_states")


def has_large_load_peak(path: Path) -> bool:
    return _has_key(path, "load_peak_bytes")


def _has_key(path: Path, key: str) -> bool:
    """Whether the document of the model in a file has a key, read before a runtime loads it."""
    with suppress(SourceError, OSError, ValueError, TypeError, RecursionError):
        for entry in map(Message, Message(map_file(path)).chunks(_METADATA_PROPS_FIELD)):
            if entry.strings(1) == [KEY]:
                return key in json.loads(bytes(entry.data(2)))
    return False  # Loading the model reports any damage.


def _reached_snr(document: Mapping[str, Any]) -> dict[str, float]:
    reached = dict(document["accuracy"]["snr_db"]) if "accuracy" in document else {}
    if not all(map(math.isfinite, reached.values())):
        raise ValueError("an accuracy is not a finite number")
    return {name: float(decibels) for name, decibels in reached.items()}


def _options(document: Mapping[str, Any], interface: Interface) -> dict[str, Any]:
    """The keywords that made the model. A document without `options` states only some of them."""
    options = {
        "split_states": "split_states" in document,
        "expand_weights": "expand_weights" in document,
        **document.get("options", {}),
        **{key: document[key] for key in ("function", "target", "precision")},
    }
    shapes = {port.name: list[Size](port.shape) for port in interface.inputs if port.dynamic_axes}
    for port in interface.inputs:
        for axis in port.dynamic_axes:
            shapes[port.name][axis.axis] = port.shape[axis.axis] or axis.name
    if renamed := dict(document.get("renamed", {})):
        options["rename"] = renamed
        old_names = {new: old for old, new in renamed.items()}
        shapes = {old_names.get(name, name): shape for name, shape in shapes.items()}
    return options | ({"input_shape": shapes} if shapes else {})


def _with_facts(port: Port, facts: Mapping[str, Any]) -> Port:
    def per_axis(items: Sequence[Any]) -> Sequence[Any]:
        if len(items) != len(port.shape):
            raise ValueError(f"`{port.name}` has {len(port.shape)} axes")
        return items

    def shape(sizes: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(int, per_axis(sizes)))

    port = replace(
        port,
        kind=facts.get("kind", "tensor"),
        color=facts.get("color"),
        is_feature=bool(facts.get("feature")),
        is_strict=bool(facts.get("strict")),
        keys=tuple(facts.get("keys", ())),
        categories=tuple(facts.get("categories", ())),
        description=str(facts.get("description", "")),
        dynamic_axes=tuple(
            _dynamic_axis(entry, len(port.shape)) for entry in facts.get("free_axes", ())
        ),
    )
    if "default_shape" in facts:
        port = replace(port, default_shape=shape(facts["default_shape"]))
    if "enumerated_shapes" in facts:
        port = replace(port, enumerated=tuple(map(shape, facts["enumerated_shapes"])))
    if "ranges" in facts:
        pairs = per_axis(facts["ranges"])
        ranges = tuple((int(low), None if high is None else int(high)) for low, high in pairs)
        port = replace(port, ranges=ranges)
    if "default_value" in facts:
        port = replace(port, default_value=float(facts["default_value"]))
    return port


def _dynamic_axis(entry: Mapping[str, Any], rank: int) -> DynamicAxis:
    source, padding = entry.get("source_size"), entry.get("padding")
    return DynamicAxis(
        range(rank)[entry["axis"]],
        str(entry["name"]),
        entry["kind"],
        None if source is None else int(source),
        max(int(entry["step"]), 1),
        None if padding is None else float(padding),
    )


def _as_lists(fact: object) -> object:
    return [_as_lists(item) for item in fact] if isinstance(fact, tuple) else fact
