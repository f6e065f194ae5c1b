"""Exports a graph as a ModelProto. Large initializers are left empty, for the writer to fill."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from irsource.weights import Weight
from onnxgen.ir import protos
from onnxgen.ir.dims import Dim, Symbolic
from onnxgen.ir.dtypes import STRING, to_onnx
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.options import WORKING_OPSET
from onnxgen.semantics.inference import frozen_attribute
from onnxgen.semantics.operators import without_domain
from onnxgen.semantics.schemas import signature

# Smaller tensors always stay in the model file, where shape inference can read them.
INLINE_BYTES = 1024
# The version of its domain that an operator outside the standard one needs, if that is not 1.
_DOMAIN_VERSIONS = {"TreeEnsemble": 5, "TreeEnsembleRegressor": 3}


@dataclass(frozen=True)
class Export:
    """`weights` holds, by name, the contents of the initializers that `model` leaves empty."""

    model: onnx.ModelProto
    weights: dict[str, Weight]

    @property
    def weight_bytes(self) -> int:
        return sum(weight.size * weight.dtype.itemsize for weight in self.weights.values())


def flat_name(name: str) -> str:
    """The ONNX name of a value that is a reshape of the source tensor `name`."""
    return f"{name}~flat"


def _derived_name(value: Value) -> str:
    """A name for a value that equals no tensor of the source. Only such names hold a `~`."""
    if value.flat_label:
        return flat_name(value.flat_label)
    if node := value.node:
        source = value.origin or (node.site.name if node.site else "")
        return f"{source}~{without_domain(node.op)}"
    if value.origin:
        return f"{value.origin}~stored"
    user, index = next(iter(value.uses), (None, 0))
    if value.weight is None or user is None or not user.outputs:
        return "~constant" if value.weight else "~input"
    has_schema = onnx.defs.has(user.op, WORKING_OPSET)
    formals = signature(user.op).schema.inputs if has_schema else []
    role = formals[index].name if index < len(formals) else "constant"
    return f"{user.site.name if user.site else ''}~{role}"


class _Names:
    def __init__(self, reserved: Iterable[str], separator: str) -> None:
        self._counts = dict.fromkeys(reserved, 0)
        self._separator = separator

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}{self._separator}{self._counts[wanted]}"
        self._counts[name] = 0
        return name


class _Exporter:
    def __init__(self, main: Graph, output_names: Sequence[str]) -> None:
        self.names = {value: value.label or "" for value in main.inputs}
        self.value_names = _Names([*self.names.values(), *output_names], "~")
        self.node_names = _Names([], "#")
        self.model = onnx.ModelProto()
        # Copying a message is much faster than building it again.
        self.types: dict[Hashable, onnx.TypeProto] = {}
        self.attributes: dict[Hashable, onnx.AttributeProto] = {}
        self.weights: dict[str, Weight] = {}
        self.domains: dict[str, int] = {}
        self.size_names: dict[Dim, str] = dict(main.size_names)
        for value in main.inputs:
            for axis, size in enumerate(value.dims):
                if isinstance(size, Symbolic):
                    self.size_names.setdefault(size, f"{value.label}_{axis}")

    def name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value not in self.names:
            self.names[value] = self.value_names.take(value.label or _derived_name(value))
            if value.weight is not None:
                self.add_initializer(self.names[value], value.weight)
        return self.names[value]

    def add_initializer(self, name: str, weight: Weight) -> None:
        if weight.size * weight.dtype.itemsize < INLINE_BYTES or weight.dtype == STRING:
            self.model.graph.initializer.append(protos.tensor(weight.load(), name))
        else:
            self.model.graph.initializer.add(
                name=name, data_type=to_onnx(weight.dtype), dims=weight.shape
            )
            self.weights[name] = weight

    def describe(self, name: str, value: Value) -> onnx.ValueInfoProto:
        dims = [n if isinstance(n, int) else self.size_names.get(n) for n in value.dims]
        if (key := (value.dtype, *dims)) not in self.types:
            self.types[key] = protos.tensor_type(value.dtype, dims)
        return onnx.ValueInfoProto(name=name, type=self.types[key])

    def attribute(self, op: str, name: str, attr: object) -> onnx.AttributeProto:
        if (key := (op, name, frozen_attribute(attr))) not in self.attributes:
            self.attributes[key] = protos.attribute(op, name, attr)
        return self.attributes[key]

    def add_node(self, node: Node, target: onnx.GraphProto) -> None:
        site = node.site
        name = self.node_names.take(f"{site.name}:{site.span.line}" if site else node.op)
        domain, _, op = node.op.rpartition(".")
        proto = target.node.add(op_type=op, name=name)
        if domain:
            proto.domain = domain
            self.domains[domain] = _DOMAIN_VERSIONS.get(op, 1)
        proto.input.extend([self.name(value) for value in node.inputs])
        for key, attr in sorted(node.attrs.items()):
            if isinstance(attr, Graph):
                nested = proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g
                nested.name = f"{name}/{key}"
                self.fill(
                    attr, nested, [self.value_names.take(f"{name}~{key}") for _ in attr.outputs]
                )
            else:
                proto.attribute.append(self.attribute(node.op, key, attr))
        proto.output.extend([self.name(value) for value in node.outputs])

    def fill(self, graph: Graph, target: onnx.GraphProto, output_names: Sequence[str]) -> None:
        nodes = [node for node in graph.nodes if node.alive]
        made_here = {value for node in nodes for value in node.outputs}
        outputs = list(zip(output_names, graph.outputs, strict=True))
        for name, value in outputs:
            if value in made_here:
                self.names.setdefault(value, name)
        target.input.extend([self.describe(self.name(value), value) for value in graph.inputs])
        for node in nodes:
            self.add_node(node, target)
        for name, value in outputs:
            if self.name(value) != name:
                copy = self.node_names.take("Identity")
                target.node.append(helper.make_node("Identity", [self.name(value)], [name], copy))
            target.output.append(self.describe(name, value))
        described = set(output_names)
        target.value_info.extend(
            self.describe(self.names[value], value)
            for node in nodes
            for value in node.outputs
            if not value.is_constant and self.names[value] not in described
        )


def export(graph: Graph, output_names: Sequence[str], opset: int) -> Export:
    exporter = _Exporter(graph, output_names)
    model = exporter.model
    model.graph.name, model.producer_name = "main", "ir2onnx"
    exporter.fill(graph, model.graph, output_names)
    model.opset_import.add(domain="", version=opset)
    for domain, version in sorted(exporter.domains.items()):
        model.opset_import.add(domain=domain, version=version)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return Export(model, exporter.weights)
