"""Walks the layers in order and lists every one that cannot be translated."""

from __future__ import annotations

from collections.abc import Sequence, Set

from irsource.errors import DAMAGED, Diagnostics, SourceError, suggest
from mil2onnx.neuralnetwork import control_flow
from mil2onnx.neuralnetwork.control_flow import Failed, step_back, writes
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers import translate_layer
from mil2onnx.neuralnetwork.network import Layer, every_layer
from mil2onnx.neuralnetwork.tensors import Tensor, show

_CONTROL = {"branch": control_flow.branch, "loop": control_flow.loop}
# What parameters that do not fit the inputs make a shape rule raise.
OPERAND_ERRORS = (ValueError, IndexError, ArithmeticError, TypeError)
_SUGGESTIONS = 3


def needed_layers(layers: Sequence[Layer], outputs: Set[str]) -> list[Layer]:
    live, kept = set(outputs), []
    for layer in reversed(layers):
        if not live.isdisjoint(writes([layer])):
            step_back(layer, live)
            kept.append(layer)
    return kept[::-1]


def report_faults(layers: Sequence[Layer], problems: Diagnostics) -> None:
    for layer in every_layer(layers):
        for fault in layer.faults:
            problems.error(f"{layer.subject}: {fault}", layer.span, hint=layer.hint)


def translate(g: Graph, layers: Sequence[Layer], live: Set[str]) -> None:
    """Translate layers in order. `live` names the blobs that are read after them."""
    names, after = set(live), {}
    for layer in reversed(layers):
        if layer.kind in _CONTROL:
            after[layer] = set(names)
        step_back(layer, names)
    for layer in layers:
        g.span, g.subject = layer.span, layer.subject
        g.layer_name = layer.name or "".join(layer.outputs[:1])
        done = False
        with g.problems.collecting(layer.span, layer.subject):
            done = not layer.faults and _translated(g, layer, after.get(layer, set()))
        if not done:
            g.blobs.update(dict.fromkeys(writes([layer])))


def _translated(g: Graph, layer: Layer, live: Set[str]) -> bool:
    inputs = []
    for name in layer.inputs:
        if name not in g.blobs:
            near = len(g.problems.errors) < _SUGGESTIONS
            hint = suggest(name, g.blobs, "blobs before it") if near else DAMAGED
            raise SourceError(f"nothing gives its input `{name}`", hint=hint)
        if (tensor := g.blobs[name]) is None:
            return False
        inputs.append(tensor)
    try:
        if layer.kind in _CONTROL:
            _CONTROL[layer.kind](g, layer, inputs, live, translate)
        else:
            _store(g, layer, translate_layer(g, layer.kind, layer.parameters, inputs))
    except Failed:
        return False
    except OPERAND_ERRORS:
        shapes = " and ".join(show(tensor.shape) for tensor in inputs) or "none"
        raise SourceError(
            f"its parameters do not fit each other or its inputs ({shapes})",
            hint="check any shape given with --input-shape; otherwise the file may be damaged",
        ) from None
    return True


def _store(g: Graph, layer: Layer, results: Sequence[Tensor]) -> None:
    if len(layer.outputs) > len(results):
        raise SourceError(f"has {len(results)} output(s), but names {len(layer.outputs)}")
    for name, result in zip(layer.outputs, results, strict=False):
        tensor = g.ranked(result, 1)  # Core ML has no scalars.
        if g.hides_sequence and tensor.rank == 5 and tensor.shape[0] == 1:
            tensor = g.squeeze(tensor, [0])
        if tensor.claim or (tensor.node and tensor.node.op == "const"):
            tensor = g.op("identity", x=tensor)
        tensor.name, tensor.claim, g.blobs[name] = name, 1, tensor
