"""Finds the weight or the node in which a given model differs from a new conversion."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto

from ir2onnx.onnx_files import nodes_in
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.metrics import distance, is_text, magnitudes
from ir2onnx.parity.models import Model, source_name
from irsource.arrays import Array
from irsource.frontend import Site

HINT = "convert the source again, or check that the source and weights are those of this model"


def find_change(
    suspects: Sequence[NodeProto],
    given: Model,
    usual: Model,
    literal: Model,
    sites: Mapping[str, Site],
) -> Finding | None:
    """Find the first of `suspects`, which are nodes of `given`, that a new conversion lacks.

    A node also counts if one of its weights differs. `usual` and `literal` are the conversions.
    """
    twin = max(usual, literal, key=lambda other: _shared_names(given, other))
    twins = {node.name: node for node in twin.graph.node}
    is_alike = _shared_names(given, twin) == len(given.graph.node) == len(twins)
    twin_names = counterpart_names(given.graph, twin.graph) if is_alike else {}
    for node in suspects:
        site = sites.get(source_name(node) or "")
        if is_alike and node_signature(node, twin_names) != node_signature(twins[node.name]):
            message = f"the model's {node.op_type} node here is not what the source gives"
            return Finding("model", message, site, HINT)
        # Only source names mean the same in graphs that differ.
        for name in (name for name in node.input if is_alike or "~" not in name):
            other = twin if is_alike else literal
            there = twin_names.get(name, name)
            if (changed := _changed(name, given, there, other)) is not None:
                count = f", in {changed.sum()} of {changed.size} values" * (changed.size > 1)
                origin = _origin(name, other.weight(there), changed, literal)
                used = first_use(origin or name, literal if origin else given, sites)
                named = origin if origin and "~" not in origin else None
                subject = f"the weight `{named}`" if named else "a constant of this statement"
                message = f"{subject} differs between the model and the source{count}"
                return Finding("model", message, used or site, HINT, weight=named)
    return None


def _shared_names(given: Model, other: Model) -> int:
    return len({node.name for node in given.graph.node} & {node.name for node in other.graph.node})


def counterpart_names(given: GraphProto, other: GraphProto) -> dict[str, str]:
    """Pair the names that ir2onnx made up for two graphs, in the order of their first use.

    Releases make up different names, and each such name holds a `~`.
    """
    mine, theirs = (
        dict.fromkeys(name for node in nodes_in(graph) for name in node.input if "~" in name)
        for graph in (given, other)
    )
    return dict(zip(mine, theirs, strict=False))


def node_signature(node: NodeProto, names: Mapping[str, str] | None = None) -> tuple[object, ...]:
    """What a node computes from which values, with these `names` for its operands."""
    attributes = [
        [node_signature(inner, names) for inner in found.g.node] if found.HasField("g") else found
        for found in sorted(node.attribute, key=lambda found: found.name)
    ]
    return node.op_type, [(names or {}).get(name, name) for name in node.input], attributes


def _changed(name: str, given: Model, other_name: str, other: Model) -> Array | None:
    """Return which elements differ, for a weight that both models have in one shape."""
    if name not in given.initializers or other_name not in other.initializers:
        return None
    got, want = given.weight(name), other.weight(other_name)
    if got.shape != want.shape:
        return None
    changed: Array = distance(got, want) > _fp16_rounding_error(got, want)
    return changed.reshape(got.shape) if changed.any() else None


def _origin(name: str, before: Array, changed: Array, literal: Model) -> str | None:
    """Find the source's weight that passes have transposed or packed into the changed one."""
    if "~" not in name and name in literal.initializers:
        return name
    for piece in _pieces(before, changed):
        ordered = np.sort(piece, None)
        for other, tensor in literal.initializers.items():
            if math.prod(tensor.dims) == piece.size and not is_text(piece):
                values = np.sort(literal.weight(other), None)
                if (distance(ordered, values) <= _fp16_rounding_error(ordered, values)).all():
                    return str(other)
    return None


def _pieces(array: Array, changed: Array) -> Iterator[Array]:
    """Yield the array, then each half or third of an axis that holds the first change."""
    yield array
    first = np.unravel_index(changed.argmax(), changed.shape)
    for axis, size in enumerate(array.shape):
        for parts in (parts for parts in (2, 3) if size % parts == 0):
            yield np.split(array, parts, axis)[first[axis] * parts // size]


def _fp16_rounding_error(got: Array, want: Array) -> Array | float:
    if got.dtype != np.float16 or want.dtype == np.float16:
        return 0.0
    half = np.finfo(np.float16)
    return np.asarray(float(half.eps) * magnitudes(want) + float(half.smallest_subnormal))


def first_use(weight: str, model: Model, sites: Mapping[str, Site]) -> Site | None:
    """Find the statement in which the weight, after any unpacking, meets the data."""
    derived = {weight}
    for node in model.graph.node:
        if not derived.isdisjoint(node.input):
            derived.update(node.output)
            if not model.computed.isdisjoint(node.output):
                return sites.get(source_name(node) or "")
    return None
