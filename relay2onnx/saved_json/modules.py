"""Finds the Relay functions in a saved object: a module, a function or an expression."""

from __future__ import annotations

import json

from irsource.errors import Diagnostics, SourceError
from irsource.source import Source, Span
from irsource.text.cursor import CutOff
from relay2onnx.normalize.statements import MAX_INLINING_STEPS, too_many_steps
from relay2onnx.object_graph import DAMAGE_HINT, ObjectGraph, reading, scan_graph
from relay2onnx.saved_json.functions import FunctionReader
from relay2onnx.text.metadata import Metadata
from relay2onnx.text.modules import Module
from relay2onnx.text.syntax import Function, Meta, Refused

_MODULES = ("IRModule", "Module")
_EXPRESSIONS = ("Function", "Call", "Let", "If", "Tuple", "TupleGetItem")
_ORIGINAL = "look for the model or the Relay module that it was made from"


class _Constants(Metadata):
    """The constants of a saved module.

    A saved module has no tables: the number of a constant is the index of its node.
    """

    def _entry(self, reference: Meta) -> int:
        return reference.index


def parse_saved(source: Source, start: int, diagnostics: Diagnostics) -> Module:
    """Parse a saved module whose JSON begins at the offset `start`."""
    graph = _scan(source, start)
    reader = FunctionReader(graph, diagnostics)
    with reading(f"{source.name} is not a valid saved TVM object", graph.span):
        roots = _functions(graph, source.name)
    functions: dict[str, Function | Refused] = {}
    for name, root in roots.items():
        try:
            functions[name] = reader.function(root)
        except SourceError as error:
            functions[name] = Refused(error)
        if reader.steps > MAX_INLINING_STEPS:
            raise too_many_steps(reader.nodes.span(root))
    span = reader.nodes.span(graph.root)
    return Module(span, functions=functions, metadata=_Constants(graph), is_saved=True)


def _scan(source: Source, start: int) -> ObjectGraph:
    if source.text.startswith('"', start):  # `json.dump(save_json(mod), file)` quotes it all.
        try:
            text, _ = json.JSONDecoder(strict=False).raw_decode(source.text, start)
        except ValueError as error:
            span = Span(source, start, start + 1)
            message = f"the quoted JSON is damaged or cut off: {error}"
            raise SourceError(message, span, hint=DAMAGE_HINT) from None
        source, start = Source(source.name, text), 0
    try:
        return scan_graph(source, start)[0]
    except CutOff as cut:
        end = cut.diagnostics[0].span
        raise SourceError("the JSON is cut off", end, hint="get the whole file") from None


def _functions(graph: ObjectGraph, name: str) -> dict[str, int]:
    root = graph.root
    if graph.kind(root) in ("Array", "Map", "StrMap"):  # Such as `[mod, params]`.
        held = [item for item in graph.items(root) if graph.kind(item) in (*_MODULES, "Function")]
        if "relay.Constant" in graph.node(root).get("keys", ()):
            raise SourceError(
                f"{name} is only the metadata section of a Relay text",
                hint="put it at the end of that text, after a line `#[metadata]`",
            )
        root = held[0] if len(held) == 1 else root
    if graph.kind(root) in _EXPRESSIONS and graph.node(root)["type_key"].startswith("relay."):
        return {"main": root}
    items = graph.items(graph.child(root, "functions")) if graph.kind(root) in _MODULES else []
    pairs = list(zip(items[::2], items[1::2], strict=True))
    if found := {graph.name(key): item for key, item in pairs if graph.kind(item) == "Function"}:
        return found
    kinds = " ".join(graph.kind(index) for index in (root, *items[1::2]))
    if "relax" in kinds:
        what = "a Relax module, which is a different language from Relay"
    elif "PrimFunc" in kinds:
        what = "TIR, the loops that TVM compiles Relay into"
    else:
        what = "an empty module" if graph.kind(root) in _MODULES else f"a TVM `{graph.kind(root)}`"
    raise SourceError(f"{name} holds no Relay function, but {what}", hint=_ORIGINAL)
