"""The graph IR: typed SSA values with use lists, and nodes in topological order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from irsource.frontend import Site
from irsource.limits import MAX_RANK
from irsource.weights import Weight
from onnxgen.ir.dims import Dim, Dims, Symbolic, product, show

# Operators outside the standard domain carry it in their name, as in `com.microsoft.BiasGelu`.
CONTRIB = "com.microsoft."
ML = "ai.onnx.ml."
# The prefix of our own operators, as in `fused.Attention`. Each target lowers them to real ones.
FUSED = "fused."
# The operators that hold graphs.
CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})


class Value:
    """A tensor of known type and rank.

    It is a graph input, a node's result, or an initializer (`weight`).

    - `is_constant` holds for initializers, and for results that depend only on them.
    - `items` are the elements of a shape-like tensor as sizes: `[s1, 80]` for the `Shape` of a
      value of that shape.
    - `unrounded` is the exact value of an fp16 literal, which is used if it is widened to fp32.
    - `label` is the name of the source tensor that this value equals.
    - `origin` is the name of the source's weight from which a constant is derived.
    """

    __slots__ = (
        "dims",
        "dtype",
        "flat_label",
        "is_constant",
        "items",
        "label",
        "node",
        "origin",
        "unrounded",
        "uses",
        "weight",
    )

    def __init__(self, dtype: DType, dims: Sequence[Dim], weight: Weight | None = None) -> None:
        self.dtype = dtype
        self.dims: Dims = tuple(dims)
        self.weight = weight
        self.is_constant = weight is not None
        self.node: Node | None = None
        self.items: Array | None = None
        self.unrounded: Array | None = None
        self.label: str | None = None
        # The name of a source tensor that this value equals up to a reshape.
        self.flat_label: str | None = None
        self.origin: str | None = None
        self.uses: dict[tuple[Node, int], None] = {}

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Dim:
        return product(self.dims)

    @property
    def is_static(self) -> bool:
        return Symbolic not in map(type, self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        """The static shape. Raises a SourceError if a size is symbolic."""
        if not self.is_static:
            return tuple(fixed(dim, f"the shape {show(self.dims)}") for dim in self.dims)
        return cast("tuple[int, ...]", self.dims)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_parameter(self) -> bool:
        """Whether this is an initializer such as a weight or a bias, and no scalar or shape."""
        return self.weight is not None and self.weight.size > (1 if self.is_float else MAX_RANK)

    @property
    def users(self) -> list[Node]:
        return list({node: None for node, _ in self.uses})

    @property
    def has_one_user(self) -> bool:
        return len(self.uses) == 1 or (len(self.uses) == 2 and len(self.users) == 1)

    def made_by(self, *ops: str) -> Node | None:
        """The producer, if it is one of `ops` and has no `exact_types`."""
        node = self.node
        return node if node and node.op in ops and not node.exact_types else None

    def axis(self, axis: int, extra: int = 0) -> int:
        """Normalize a possibly negative `axis`, for a rank of `rank + extra`."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise SourceError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def __repr__(self) -> str:
        return f"{self.label or ''}<{self.dtype}{list(self.dims)}>"


def fixed(dim: Dim, what: str) -> int:
    if isinstance(dim, int):
        return dim
    raise SourceError(
        f"{what} must be fixed when converting, but depends on the input",
        hint="give the dynamic dimensions static sizes with --input-shape NAME=1x2x3",
    )


class Node:
    """One operation. Its `attrs` hold plain values, arrays, element types and graphs.

    A node with `exact_types` must compute in exactly its types, as a rounding cast to fp16 must,
    so no pass retypes or matches it. `was_half` says that the source computed the node in fp16.
    `stays_float` exempts it from --quantize and --precision fp16, and `calibration` holds what a
    pass has measured for it. Nodes that a rule puts in its place inherit those three.
    """

    __slots__ = (
        "alive",
        "attrs",
        "calibration",
        "exact_types",
        "inputs",
        "op",
        "outputs",
        "site",
        "stays_float",
        "was_half",
    )

    def __init__(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value] = (),
        attrs: dict[str, Any] | None = None,
        site: Site | None = None,
    ) -> None:
        self.op = op
        self.inputs: list[Value | None] = list(inputs)
        self.outputs = list(outputs)
        self.attrs = attrs or {}
        self.site = site
        self.alive = True
        self.exact_types = self.was_half = self.stays_float = False
        self.calibration: object = None
        for index, value in enumerate(inputs):
            if value is not None:
                value.uses[self, index] = None
        for value in outputs:
            value.node = self

    def set_input(self, index: int, value: Value | None) -> None:
        if (old := self.inputs[index]) is not None:
            del old.uses[self, index]
        self.inputs[index] = value
        if value is not None:
            value.uses[self, index] = None

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Value:
        value = self.inputs[index]
        assert value is not None
        return value

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def data(self) -> Value:
        """The value whose element type selects the kernel."""
        return self.optional(self.op == "Where") or self.output

    @property
    def subgraphs(self) -> list[Graph]:
        if self.op not in CONTROL_FLOW:
            return []
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    def with_nested(self) -> Iterator[Node]:
        """This node, then the live nodes and the sinks of its subgraphs at any depth."""
        yield self
        for graph in self.subgraphs:
            for node in (*graph.nodes, graph.sink):
                yield from node.with_nested() if node.alive else ()

    def reads(self) -> list[Value]:
        """The operands of this node and of everything in its subgraphs."""
        return [value for node in self.with_nested() for value in node.operands]

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.op}({self.inputs}, {self.attrs})"


class Graph:
    """Nodes in topological order. The outputs are the inputs of `sink`, so they count as uses."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        # The names of the inputs that are states.
        self.states: list[str] = []
        self.nodes: list[Node] = []
        self.sink = Node("Output", [])
        # The names that the user gave to sizes of the inputs.
        self.size_names: dict[Dim, str] = {}
        # For the sizes of inputs that a stride restricts, the multiple and the remainder.
        self.size_multiples: dict[Dim, tuple[int, int]] = {}

    @property
    def outputs(self) -> list[Value]:
        return self.sink.operands

    def set_outputs(self, outputs: Sequence[Value]) -> None:
        for index in range(len(self.sink.inputs)):
            self.sink.set_input(index, None)
        self.sink = Node("Output", outputs)

    def walk(self) -> Iterator[Node]:
        """Every live node. The nodes of a subgraph come before the node that holds it."""
        for node in self.nodes:
            if node.alive:
                for subgraph in node.subgraphs if node.op in CONTROL_FLOW else ():
                    yield from subgraph.walk()
                yield node

    def remove_dead_nodes(self) -> None:
        for node in reversed(self.nodes):
            if not (node.outputs and node.outputs[0].uses):
                remove_if_dead(node)
            for subgraph in node.subgraphs if node.alive else ():
                subgraph.remove_dead_nodes()
        self.nodes = [node for node in self.nodes if node.alive]

    def sort_nodes(self) -> None:
        """Restore topological order after nodes were added out of turn, and drop dead ones."""
        unplaced = {node: None for node in self.nodes if node.alive}
        order: dict[Node, None] = {}
        for root in list(unplaced):
            pending = [(root, False)]
            while pending:
                node, is_ready = pending.pop()
                if is_ready:
                    order[node] = None
                elif node in unplaced:
                    del unplaced[node]
                    producers = [value.node for value in reversed(node.reads()) if value.node]
                    pending += [(node, True), *((producer, False) for producer in producers)]
        self.nodes = list(order)
        self.remove_dead_nodes()

    def forget_dead_nodes(self) -> None:
        """Drop the nodes that have been removed from the list."""
        self.nodes = [node for node in self.nodes if node.alive]
        for node in self.nodes:
            for subgraph in node.subgraphs:
                subgraph.forget_dead_nodes()

    def discard(self) -> None:
        """Drop an unused subgraph from the use lists of the outer values that it captures."""
        for node in [*self.walk(), self.sink]:
            _release(node)


def _release(node: Node) -> list[Node]:
    """Mark a node dead, drop its uses, and return the producers of its inputs."""
    producers = [value.node for value in node.operands if value.node]
    node.alive = False
    for index, value in enumerate(node.inputs):
        if value is not None:
            del value.uses[node, index]
    node.inputs[:] = [None] * len(node.inputs)
    for subgraph in node.subgraphs:
        for inner in [*subgraph.nodes, subgraph.sink]:
            producers += _release(inner)
    return producers


def remove_if_dead(node: Node) -> list[Value]:
    """Remove a node whose outputs are unused, and any producers that this leaves unused.

    Returns the values that lost a use.
    """
    released: list[Value] = []
    pending = [node]
    while pending:
        node = pending.pop()
        if node.alive and not any(value.uses for value in node.outputs):
            released += node.operands
            pending += _release(node)
    return released


def origin_of(values: Iterable[Value]) -> str | None:
    """The name of the source's weight behind the largest constant that has one."""
    named = [x for x in values if x.is_constant and x.is_static and (x.origin or x.label)]
    largest = max(named, key=lambda x: math.prod(x.shape), default=None)
    return (largest.origin or largest.label) if largest else None


def redirect(old: Value, new: Value) -> None:
    for user, index in list(old.uses):
        user.set_input(index, new)
