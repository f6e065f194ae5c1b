"""Turns a compiled network's graph back into layers, and reads those as a source's."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from irsource.errors import DAMAGED, Diagnostics, SourceError
from irsource.frontend import Port
from irsource.source import Source, Span
from mil2onnx.espresso.attributes import AXES, UNCONFIRMED, Attributes, Operands
from mil2onnx.espresso.header import Header
from mil2onnx.espresso.layers import TYPES
from mil2onnx.model import Function, Request, blank_port
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.network import Layer, Network
from mil2onnx.neuralnetwork.reader import read_network
from mil2onnx.neuralnetwork.tensors import show
from mil2onnx.proto.description import by_name, described_port
from mil2onnx.proto.records import Record

Shapes = Mapping[str, tuple[int, ...]]

WEIGHT_FILE = "model.espresso.weights"
_FORMAT_VERSION = 200
_LAYER_TYPE = re.compile(r'"type"\s*:\s*"([^"]*)"')
_NO_EFFECT = ("debug_info", "attributes", "hint_fallback_from_metal")
_WHY = (
    "the compiled format is undocumented, so only what real models confirm is read; convert the "
    ".mlmodel if you have it, or name this layer's inputs with --outputs to cut the model there"
)


def read_espresso(net: Source, recorded: Source, header: Header, request: Request) -> Function:
    """Translate a compiled network into MIL. `recorded` is the text of model.espresso.shape."""
    graph, shapes = _document(net, "layers", list), _shapes(recorded)
    start = Span(net, 0, 1)
    if graph.get("format_version") != _FORMAT_VERSION:
        version = f"{graph.get('format_version')!r:.40}"
        raise SourceError(f"format version {version} {UNCONFIRMED}", start, hint=_WHY)
    spans = [Span(net, *found.span(1)) for found in _LAYER_TYPE.finditer(net.text)]
    if len(spans) != len(graph["layers"]):
        spans = [start] * len(graph["layers"])
    layers = [
        layer
        for index, (entry, span) in enumerate(zip(graph["layers"], spans, strict=True))
        for layer in _layers(entry if isinstance(entry, dict) else {}, index, span, shapes)
    ]
    for layer in layers:
        if layer.kind == "uniDirectionalLSTM" and not layer.faults:
            message = f"{layer.subject}: its input and output gates are taken to be in MIL's order"
            request.diagnostics.warn(message, layer.span, hint="check results that you know")
    settings = _settings(header, graph.get("transform_params"), shapes, start)
    network = Network(layers, settings, header.is_classifier, start)
    return read_network(network, header.description, request, partial(_check, layers, shapes))


def _document(source: Source, key: str, kind: type) -> dict[str, Any]:
    try:
        document = json.loads(source.text)
    except json.JSONDecodeError as error:
        span = Span(source, error.pos, error.pos + 1)
        raise SourceError(f"this is not JSON: {error.msg}", span, hint=DAMAGED) from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or not isinstance(document.get(key), kind):
        raise SourceError(f"{source.name} has no `{key}`", hint=DAMAGED)
    return document


def _shapes(source: Source) -> Shapes:
    """The recorded shape of each blob.

    A blob has five axes, unless `_rank` says how many of the last ones count.
    """
    shapes = {}
    for name, entry in _document(source, "layer_shapes", dict)["layer_shapes"].items():
        sizes: list[Any] = (
            [entry.get(key, 1) for key in AXES] if isinstance(entry, dict) else [None]
        )
        if any(type(size) is not int for size in sizes) or entry.get("_rank", 5) not in range(6):
            raise SourceError(f"{source.name} has no shape for `{name}`", hint=DAMAGED)
        shapes[name] = tuple(sizes[-int(entry.get("_rank", 5)) :])
    return shapes


def _layers(entry: dict[str, Any], index: int, span: Span, shapes: Shapes) -> list[Layer]:
    """The source layers of one compiled layer: two where an activation was fused into it."""
    a = Attributes(entry, WEIGHT_FILE)
    kind, name, inputs, outputs = a.text("type"), a.text("name"), a.names("bottom"), a.names("top")
    subject = f"layer {index} `{name}` ({kind})"
    layer = Layer("unknown", name, inputs, outputs, Record("Empty"), span, subject, hint=_WHY)
    if kind == "custom":
        return [replace(layer, faults=["its code is in the app, and not in the model"])]
    if kind not in TYPES:
        return [replace(layer, faults=[f"this type {UNCONFIRMED}"])]
    a.ignore(*_NO_EFFECT)
    a.lift("weights")
    layers = TYPES[kind](
        a, Operands(len(inputs), shapes.get("".join(inputs[:1]), (1,) * 5), len(outputs))
    )
    (first, parameters), *fused = layers
    layer = replace(layer, kind=first, parameters=parameters, faults=a.faults())
    if not fused or layer.faults:
        return [layer]
    ((second, parameters),), between = fused, [f"{name}_before_relu"]
    after = replace(layer, kind=second, inputs=between, parameters=parameters)
    return [replace(layer, outputs=between), after]


def _settings(header: Header, transforms: Any, shapes: Shapes, span: Span) -> Record:
    """The network's shape mappings, preprocessing and labels.

    The mappings are not recorded, but the ranks of the inputs show them.
    """
    inputs = by_name(header.description.input)
    ports = [described_port(blank_port(name), feature) for name, feature in inputs.items()]
    images = [port for port in ports if port.kind == "image"]
    is_exact = any(len(shape) != 5 for shape in shapes.values())
    has_rank_4 = any(len(shapes.get(port.name, ())) == 4 for port in images)
    transforms = transforms if isinstance(transforms, dict) else {}
    preprocessing = [_preprocessing(port, header, transforms, span) for port in images]
    are_words = any(isinstance(label, str) for label in header.labels)
    return Record(
        "Network",
        preprocessing=preprocessing,
        arrayInputShapeMapping="EXACT" if is_exact else "RANK5",
        imageInputShapeMapping="RANK4" if has_rank_4 else "RANK5",
        labelProbabilityLayerName=header.probabilities,
        **{
            "stringClassLabels" if are_words else "int64ClassLabels": Record(
                "Strings", vector=header.labels
            )
        },
    )


def _preprocessing(port: Port, header: Header, transforms: dict[str, Any], span: Span) -> Record:
    """The scale and biases of an image input.

    Early compilers keep it only in the header. Later ones repeat it in the graph.
    """
    repeated = transforms.get(port.name)
    stated = header.preprocessing.get(port.name, {}) | (
        repeated if isinstance(repeated, dict) else {}
    )
    a = Attributes(stated, WEIGHT_FILE)
    a.ignore("is_image", "is_gray")
    a.only(bias_a=0, center_mean=0, is_network_bgr=int(port.color == "BGR"))
    if port.color == "GRAYSCALE":
        a.only(bias_r=0, bias_g=0, bias_b=0, bias_gray=0)
    a.ignore("bias_gray")
    biases = {f"{color}Bias": a.real(f"bias_{color[0]}", 0) for color in ("red", "green", "blue")}
    scaler = Record("Scaler", channelScale=a.real("scale"), **biases)
    problems = Diagnostics()
    for fault in a.faults():
        problems.error(f"the preprocessing of `{port.name}`: {fault}", span, hint=_WHY)
    problems.raise_errors()
    return Record("Preprocessing", featureName=port.name, scaler=scaler)


def _check(layers: list[Layer], shapes: Shapes, g: Graph) -> None:
    """Compare each blob with the shape that the compiler recorded, if the inputs have its sizes."""

    def differs(name: str) -> bool:
        tensor, recorded = g.blobs.get(name), shapes.get(name)
        if tensor is None or recorded is None:
            return False
        shape = (1,) * (5 - tensor.rank) * g.hides_sequence + tensor.shape
        sizes = zip(shape, recorded, strict=False)
        return len(shape) != len(recorded) or any(ours not in (None, its) for ours, its in sizes)

    if any(differs(parameter.name) for parameter in g.body.parameters):
        return
    for layer in layers:
        for name in filter(differs, layer.outputs):
            tensor = g.blobs[name]
            g.problems.error(
                f"{layer.subject}: as it is read it gives {show(tensor.shape if tensor else ())}, "
                f"but the compiler recorded {show(shapes[name])}",
                layer.span,
                hint=_WHY,
            )
            return
