"""A network as its file states it: a list of layers that read and write named blobs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from irsource.errors import Diagnostic, SourceError
from irsource.source import Span
from mil2onnx.proto.listing import Listing
from mil2onnx.proto.network_schema import LAYERS
from mil2onnx.proto.program import check_depth
from mil2onnx.proto.records import Record

_CUT_BEFORE = "cut the model before that layer with --outputs and the names of the layer's inputs"
_BLOCKS = {"branch": ("ifBranch", "elseBranch"), "loop": ("conditionNetwork", "bodyNetwork")}


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer of a network.

    `subject` is how a message names it. Its `faults` count only if an output needs it.
    """

    kind: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    parameters: Record
    span: Span
    subject: str
    blocks: Sequence[Sequence[Layer]] = ()
    faults: Sequence[str] = ()
    hint: str = _CUT_BEFORE


@dataclass(frozen=True, eq=False)
class Network:
    """A network's layers and settings. `settings` is a `Network` record."""

    layers: Sequence[Layer]
    settings: Record
    is_classifier: bool
    span: Span


def parse_network(data: memoryview, is_classifier: bool, listing: Listing) -> Network:
    settings = _settings(data)
    layers = _layers(settings, listing, 0)
    listing.new_line()
    return Network(layers, settings, is_classifier, listing.write("inputs and outputs"))


def every_layer(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        for block in layer.blocks:
            yield from every_layer(block)


def list_layer(
    listing: Listing,
    title: str,
    kind: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    depth: int,
) -> Span:
    listing.new_line(depth)
    listing.write(f"{title}: {', '.join(outputs)} = " if outputs else f"{title}: ")
    span = listing.write(kind)
    listing.write(f"({', '.join(inputs)})")
    return span


def _settings(data: memoryview) -> Record:
    settings = Record("Network", data)
    if unknown := list(settings.unknown()):
        hint = "the file is damaged, or newer than this release of ir2onnx"
        raise SourceError.of(
            [Diagnostic("error", f"the network has an {u}", hint=hint) for u in unknown]
        )
    return settings


def _layers(network: Record, listing: Listing, depth: int) -> list[Layer]:
    check_depth(depth)
    return [_layer(found, index, listing, depth) for index, found in enumerate(network.layers)]


def _layer(data: memoryview, index: int, listing: Listing, depth: int) -> Layer:
    layer = Record("Layer", data)
    name, inputs, outputs = layer.name, layer.input, layer.output
    faults = [fault.replace("field", "field or layer type") for fault in layer.unknown()]
    kinds = [field for field in layer.given() if field in LAYERS]
    kind, parameters = "unknown", Record("Empty")
    if len(kinds) == 1:
        kind = kinds[0]
        parameters = Record(kind, getattr(layer, kind))
        faults += parameters.unknown()
    elif not faults:
        faults.append(f"has {len(kinds)} types")
    if kind == "custom":
        faults.append(
            f"its code is the app's class `{parameters.className}`, which is not in the file"
        )
    title = f"layer {index} `{name}`"
    span = list_layer(listing, title, kind, inputs, outputs, depth)
    blocks = [
        _layers(_settings(getattr(parameters, field)), listing, depth + 1)
        for field in _BLOCKS.get(kind, ())
    ]
    return Layer(kind, name, inputs, outputs, parameters, span, f"{title} ({kind})", blocks, faults)
