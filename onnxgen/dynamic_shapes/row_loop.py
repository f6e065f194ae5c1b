"""Runs the nodes that cannot be batched in a Loop, one row in each turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxgen.dynamic_shapes.axis_factors import NotDynamic, Tracked
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.ir.dims import is_symbol
from onnxgen.ir.dtypes import BOOL, I64
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.axes import axis_map
from onnxgen.semantics.operators import RESHAPES

ROW_BY_ROW = "runs row by row in a loop"


class RowLoop:
    """Collects a region of nodes, and emits it once a later node needs its results.

    Rows can be stacked only where their shapes agree. So a region also takes the users of its
    ragged values, such as the boxes that suppression keeps, until those are padded or reduced.
    """

    def __init__(
        self,
        rebuilder: Rebuilder,
        stacked: Callable[[Value], Value],
        unstacked: Callable[[Value, Value], Tracked],
    ) -> None:
        self._rebuilder, self._stacked, self._unstacked = rebuilder, stacked, unstacked
        self._nodes: list[Node] = []
        self._inside: set[Node] = set()
        self._results: dict[Value, None] = {}
        self._ragged: dict[Value, None] = {}
        self._varying: set[Value] = set()

    def start(self, node: Node, refusal: NotDynamic) -> None:
        refusal.site = refusal.site or node.site
        warning = f"{refusal.reason.replace('that axis', 'the batch')}, so it {ROW_BY_ROW}"
        if all(site != refusal.site for _, site in self._rebuilder.warnings):
            self._rebuilder.warnings.append((warning, refusal.site))
        self._add(node)

    def takes(self, node: Node) -> bool:
        """Whether `node` joins the region. If not, whatever it reads has been emitted."""
        if not any(value in self._results for value in node.reads()):
            return False
        if node.site == self._nodes[-1].site or any(map(self._escapes, self._ragged)):
            self._add(node)
            return True
        self.finish()
        return False

    def finish(self) -> None:
        if any(map(self._escapes, self._ragged)):
            refusal = NotDynamic(
                "gives a result whose shape may differ from row to row, so rows cannot be stacked",
                hint="cut the model before it with --outputs",
            )
            refusal.site = next(x.node.site for x in self._ragged if x.node)
            raise refusal
        if self._nodes:
            with self._rebuilder.b.at(self._nodes[0].site):
                self._emit()
        self._nodes, self._inside, self._results, self._ragged = [], set(), {}, {}

    def _add(self, node: Node) -> None:
        self._nodes.append(node)
        self._inside.update(node.with_nested())
        self._results |= dict.fromkeys(node.outputs)
        self._study(node)

    def _study(self, node: Node) -> None:
        """Note which results differ between rows in their elements, and which in their shapes."""
        for graph in node.subgraphs:
            starts = zip(graph.inputs[2:], node.inputs[2:], strict=False)
            self._varying.update(x for x, start in starts if x.is_float or self._varies(start))
            for inner in graph.nodes:
                self._study(inner)
        read, can_read = node.reads(), self._rebuilder.b.symbols.can_read
        is_ragged = any(map(self._varies, _sizing(node))) or any(x in self._ragged for x in read)
        if is_ragged or (node.op != "Shape" and any(map(self._varies, read))):
            self._varying.update(node.outputs)
        for value in node.outputs:
            unknown = [size for size in value.dims if not can_read(size)]
            # The stacked result can be the witness of a symbol, but not of an expression.
            if unknown and (is_ragged or not all(map(is_symbol, unknown))):
                self._ragged[value] = None

    def _varies(self, value: Value | None) -> bool:
        return value is not None and (
            value in self._varying or bool(self._rebuilder[value].factors)
        )

    def _escapes(self, value: Value) -> bool:
        return any(user not in self._inside for user in value.users)

    def _emit(self) -> None:
        rebuilder, b = self._rebuilder, self._rebuilder.b
        used = dict.fromkeys(value for node in self._nodes for value in node.reads())
        rows = {old: self._stacked(old) for old in used if rebuilder[old].factors}
        last = [x for x in self._nodes[-1].outputs if x not in self._ragged]
        results = [x for x in self._results if self._escapes(x) or x in last]
        symbols = b.symbols.copy()
        with rebuilder.scope(Graph()) as body:
            body.inputs = [row, going] = [b.fresh(I64, []), b.fresh(BOOL, [])]
            for old, stack in rows.items():
                rebuilder.values[old] = Tracked(b.Gather(stack, row, axis=0))
            for node in self._nodes:
                rebuilder.copy(node)
            body.set_outputs([going, *(rebuilder[old].value for old in results)])
        b.symbols = symbols  # Witnesses inside the body are out of scope.
        header = [b.size(rebuilder.size), b.constant(True)]
        types = [(old.dtype, (rebuilder.size, *old.dims)) for old in results]
        stacks = b.append("Loop", header, types, {"body": body})
        rebuilder.define(results, list(map(self._unstacked, results, stacks)))


def _sizing(node: Node) -> Sequence[Value | None]:
    """The values whose elements may decide the shapes of a node's results."""
    if node.op == "Loop":
        return [*node.inputs[:2], node.attrs["body"].outputs[0]]
    axes = axis_map(node)
    data = [0] if node.op in (*RESHAPES, "Shape") else axes.inputs if axes else []
    return [value for index, value in enumerate(node.inputs) if index not in data]
