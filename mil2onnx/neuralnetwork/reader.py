"""Restates a network as the MIL function that computes the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from irsource.errors import SourceError, located, suggest
from mil2onnx.model import Function, Request
from mil2onnx.neuralnetwork.control_flow import writes
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.inputs import Input, add_input, read_input
from mil2onnx.neuralnetwork.network import Layer, Network, every_layer
from mil2onnx.neuralnetwork.outputs import as_output, classify, labels_of
from mil2onnx.neuralnetwork.statements import to_block
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.translation import needed_layers, report_faults, translate
from mil2onnx.program import TensorType
from mil2onnx.proto.description import by_name
from mil2onnx.proto.network_schema import FIRST_ND_LAYER, LAYERS
from mil2onnx.proto.records import Record

_RECURRENT = ("simpleRecurrent", "gru", "uniDirectionalLSTM", "biDirectionalLSTM")


def read_network(
    network: Network,
    description: Record,
    request: Request,
    check: Callable[[Graph], None] | None = None,
) -> Function:
    """Translate a network into a MIL function. `check` may compare its blobs with known shapes."""
    inputs = _inputs(network, description, request)
    outputs = by_name(description.output)
    blobs = _output_blobs(network, description, list(outputs))
    if chosen := _chosen(network, inputs, blobs, request.outputs):
        blobs = {name: blobs.get(name, name) for name in chosen}
    layers = needed_layers(network.layers, set(blobs.values()))
    is_early = all(LAYERS.get(layer.kind, (0,))[0] < FIRST_ND_LAYER for layer in layers)
    g = Graph(network.span, request.diagnostics, is_early and all(i.blob_rank == 5 for i in inputs))
    report_faults(layers, g.problems)
    for source in inputs:
        g.layer_name, g.subject = source.port.name, f"the input `{source.port.name}`"
        with located(network.span, g.subject):
            g.blobs[source.port.name] = add_input(g, source, network.settings.preprocessing)
    translate(g, layers, set(blobs.values()))
    if check:
        check(g)
    g.problems.raise_errors()
    _mention_sequences(g, layers, inputs, request)
    g.span = network.span
    g.body.outputs = _outputs(g, network, description, blobs)
    body = to_block(g.body, network.span)
    parameters = [
        replace(parameter, type=TensorType(source.element, source.shape))
        for parameter, source in zip(body.parameters, inputs, strict=True)
    ]
    ports = {source.port.name: source.port for source in inputs}
    labels = labels_of(network.settings) if network.is_classifier else ()
    return Function(
        replace(body, parameters=tuple(parameters)),
        ports,
        labels=labels,
        model_type="NeuralNetwork",
    )


def _inputs(network: Network, description: Record, request: Request) -> list[Input]:
    inputs = []
    for name, feature in by_name(description.input).items():
        with located(network.span, f"the input `{name}`"):
            given = request.shapes.get(name)
            if len(request.fed.get(name, ())) == 5:  # A sequence passes from stage to stage.
                given = request.fed[name]
            inputs.append(read_input(name, feature, network.settings, given))
    return inputs


def _output_blobs(network: Network, description: Record, names: Sequence[str]) -> dict[str, str]:
    """The blob from which each output is made."""
    blobs = {name: name for name in names}
    if network.is_classifier:
        last = [name for layer in network.layers[-1:] for name in layer.outputs[:1]]
        scores = network.settings.labelProbabilityLayerName or "".join(last)
        # Older tools give the name of the layer, as the field's own name suggests.
        if scores not in writes(network.layers):
            named = (layer.outputs for layer in network.layers if layer.name == scores)
            scores = "".join(next(named, [scores])[:1])
        blobs |= {name: scores for name in _predictions(description) if name in blobs}
    return blobs


def _predictions(description: Record) -> list[str]:
    return [description.predictedFeatureName, description.predictedProbabilitiesName]


def _chosen(
    network: Network, inputs: Sequence[Input], outputs: Mapping[str, str], asked: Sequence[str]
) -> Sequence[str]:
    """The names in `--outputs`, if this network has them all. Later layers are then not read."""
    known = {*outputs, *writes(network.layers), *(source.port.name for source in inputs)}
    return asked if known.issuperset(asked) else ()


def _mention_sequences(
    g: Graph, layers: Sequence[Layer], inputs: Sequence[Input], request: Request
) -> None:
    layer = next((found for found in every_layer(layers) if found.kind in _RECURRENT), None)
    x = g.blobs.get(layer.inputs[0]) if layer else None
    first = next(
        (i for i in inputs if i.port.kind == "tensor" and i.port.default_value is None), None
    )
    if layer and first and x and x.rank == 4 and g.hides_sequence and not request.shapes:
        sizes = "x".join(str(size or 1) for size in (*first.shape, 1, 1)[:3])
        request.diagnostics.warn(
            f"{layer.subject} takes one step in each run, since the model declares no sequence",
            layer.span,
            hint=f"for 20 steps in a run, pass --input-shape {first.port.name}=20x1x{sizes}",
        )


def _outputs(
    g: Graph, network: Network, description: Record, blobs: Mapping[str, str]
) -> list[Tensor]:
    declared = by_name(description.output)
    predictions = _predictions(description) if network.is_classifier else []
    rank5 = network.settings.arrayInputShapeMapping == "RANK5"
    classified: list[Tensor] = []
    results = []
    for name, blob in blobs.items():
        g.layer_name, g.subject = name, f"the output `{name}`"
        with located(network.span, g.subject):
            if (x := g.blobs.get(blob)) is None:
                raise SourceError(f"no layer gives `{blob}`", hint=suggest(blob, g.blobs, "blobs"))
            if name in predictions:
                classified = classified or classify(g, x, network.settings)
                x = classified[predictions.index(name)]
            elif name in declared:
                x = as_output(g, x, declared[name], rank5)
            elif x.node:
                x = g.floats(x)
        if x.claim > 1 and x.name != name:
            x = g.op("identity", x=x)
        x.name, x.claim = name, max(x.claim, 2)
        results.append(x)
    return results
