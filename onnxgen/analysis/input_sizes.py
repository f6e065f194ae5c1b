"""Finds dynamic dimensions of different inputs that the graph forces to be equal.

`torch.export` reads the `b` and `s` of `x.view(b, s, -1, 64)` off whichever input it likes. With
`x` of shape `[s1, s2, 768]` and a mask of `[s3, s4]`, the head count is then the opaque
`768*s1*s2 // (64*s3*s4)`, and attention keeps all its transposes.
"""

from __future__ import annotations

from collections.abc import Iterable

from onnxgen.ir.dims import Atom, Dim, Symbolic, exact_quotient, from_atom, is_symbol, symbols_in
from onnxgen.ir.graph import Graph, Node


def equal_input_sizes(graph: Graph) -> dict[tuple[str, int], str]:
    """A shared name for each such axis, by input and axis.

    Two facts must meet: a weight or a later reshape fixes the reshape's quotient, so that the
    element counts agree, and the sizes are broadcast against each other.
    """
    axes = {
        str(size): (value.label or "", axis)
        for value in graph.inputs
        for axis, size in enumerate(value.dims)
        if is_symbol(size) and size not in graph.size_names
    }
    if len({name for name, _ in axes.values()}) < 2:
        return {}
    nodes = [node for node in graph.nodes if node.alive]
    fixed = {atom for node in nodes for atom in _fixed_quotients(node)}
    sizes = {size for node in nodes for value in node.outputs for size in value.dims}
    broadcasts = [_names(atom.operands) for atom in _atoms(sizes) if atom.operation == "broadcast"]
    names: dict[tuple[str, int], str] = {}
    for node in nodes:
        if node.op != "Reshape" or fixed.isdisjoint(_atoms(node.output.dims)):
            continue
        for before, after in zip(node[0].dims, node.output.dims, strict=False):
            group = _names([before, after])
            is_broadcast = any(group <= members for members in broadcasts)
            if is_symbol(after) and len(group) > 1 and group <= axes.keys() and is_broadcast:
                places = [place for symbol, place in axes.items() if symbol in group]
                if len({axis for _, axis in places}) == 1:
                    shared = names.get(places[0], "{}_{}".format(*places[0]))
                    names = dict.fromkeys(places, shared) | names
    return names


def _fixed_quotients(node: Node) -> list[Atom]:
    """The quotients that must have one value for `node` to run, as the `q` of `64*q == 768`."""
    if node.op == "MatMul":
        left, right = node[0].dims[-1], node[1].dims[-min(node[1].rank, 2)]
    elif node.op == "Reshape" and not node[0].is_static:
        left, right = node[0].size, node.output.size
    else:
        return []
    fixed = []
    for atom in _atoms([left]):
        rest = exact_quotient(left, from_atom(atom)) if atom.operation == "floordiv" else None
        if rest is not None and isinstance(exact_quotient(right, rest), int):
            fixed.append(atom)
    return fixed


def _atoms(sizes: Iterable[Dim]) -> list[Atom]:
    terms = (term for size in sizes if isinstance(size, Symbolic) for term in size.terms)
    return [atom for monomial, _ in terms for atom in monomial]


def _names(sizes: Iterable[Dim]) -> set[str]:
    return {symbol.text for size in sizes for symbol in symbols_in(size)}
