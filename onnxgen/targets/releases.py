"""The oldest release of ONNX Runtime that loads a model, and the flags that go further back.

The tables come from the kernels that the CPU builds register, and from loading models in them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

Release = tuple[int, ...]

# Older releases may load a model too, but were not tried.
OLDEST: Release = (1, 20)
# 1.23.0 is never named, because its attention returns garbage for grouped heads.
_RELEASE_1_23: Release = (1, 23, 1)
_OPSETS = {22: (1, 21), 23: _RELEASE_1_23, 24: (1, 24)}
# By opset and standard operator: the release whose kernel first loads, where that is a later one.
_LATE_KERNELS: dict[tuple[int, str], Release] = {(23, "QuantizeLinear"): (1, 24)}
_OLDEST_OPSET_FLAG = "--opset 21"
_STANDARD_OPERATORS_FLAG = "--target portable"
_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
# By operator: the element types of its first input that came later, and the release.
_LATE_TYPES: dict[str, tuple[set[str], Release]] = {
    **dict.fromkeys(
        _ARITHMETIC, ({"INT8", "INT16", "UINT8", "UINT16", "UINT32", "UINT64"}, (1, 21))
    ),
    "Neg": ({"INT16"}, (1, 21)),
    "DepthToSpace": ({"UINT8"}, (1, 21)),
    "Cast": ({"INT4", "UINT4"}, _RELEASE_1_23),
    "GatherBlockQuantized": ({"UINT8"}, (1, 22)),
}
# By contrib operator and attribute: the release that first takes each value. None is any value.
_LATE_ATTRIBUTES: dict[tuple[str, str], dict[int | None, Release]] = {
    ("GatherBlockQuantized", "bits"): {None: _RELEASE_1_23},
    ("TreeEnsemble", "n_targets"): {None: _RELEASE_1_23},
    ("MatMulNBits", "bits"): {
        8: _RELEASE_1_23,
        2: _RELEASE_1_23,
    },  # 1.22 has 8 bits only with int8 input.
}
# By contrib operator: the index of an optional input, and the release that added it.
_LATE_INPUTS: dict[str, dict[int, Release]] = {
    "GroupQueryAttention": {9: (1, 22), 10: (1, 22), 11: _RELEASE_1_23},
    # 1.20 loads a bias that the heads share, but reads it wrongly after the first batch entry.
    "MultiHeadAttention": {5: (1, 21)},
    "Attention": {5: (1, 21)},
}


@dataclass(frozen=True)
class Requirement:
    """The oldest release that runs a model.

    With `flags`, the same source would load on `oldest_with_flags`.
    """

    release: Release
    flags: tuple[str, ...]
    oldest_with_flags: Release


def release_text(release: Release) -> str:
    return ".".join(map(str, release))


def requirement_of(model: ModelProto, oldest: Release = OLDEST) -> Requirement:
    """Find the release that a model needs. `oldest` is what its target needs in any case."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    needs: set[tuple[Release, str | None]] = {(oldest, None), *_needs(model.graph, {}, opset)}
    needs.add((_OPSETS.get(opset, oldest), _OLDEST_OPSET_FLAG))
    floor = max(release for release, flag in needs if not flag)
    flags = sorted({flag for release, flag in needs if flag and release > floor})
    return Requirement(max(release for release, _ in needs), tuple(flags), floor)


def _needs(
    graph: GraphProto, types: dict[str, int], opset: int
) -> Iterator[tuple[Release, str | None]]:
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        types[value.name] = value.type.tensor_type.elem_type
    for node in graph.node:
        data = types.get(node.input[0], 0) if node.input else 0
        flag = _STANDARD_OPERATORS_FLAG if node.domain else None
        late_types, release = _LATE_TYPES.get(node.op_type, ((), OLDEST))
        if late_types and TensorProto.DataType.Name(data) in late_types:
            yield release, flag
        if node.domain:
            yield from ((release, flag) for release in _contrib_releases(node))
        elif late := _LATE_KERNELS.get((opset, node.op_type)):
            yield late, _OLDEST_OPSET_FLAG
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _needs(attribute.g, types, opset)
        # The results of constant nodes are not declared.
        types.setdefault(node.output[0], _result_type(node, types))


def _contrib_releases(node: NodeProto) -> Iterator[Release]:
    for attribute in node.attribute:
        by_value = _LATE_ATTRIBUTES.get((node.op_type, attribute.name), {})
        yield by_value.get(attribute.i, by_value.get(None, OLDEST))
    added = _LATE_INPUTS.get(node.op_type, {})
    yield from (release for index, release in added.items() if index < len(node.input))


def _result_type(node: NodeProto, types: dict[str, int]) -> int:
    if node.op_type == "Cast":
        return int(next(attribute.i for attribute in node.attribute if attribute.name == "to"))
    index = int(node.op_type in ("Where", "DequantizeLinear"))
    return types.get(node.input[index], 0) if node.input else 0
