"""Makes a batch of 1 dynamic, as `vmap` does: the new graph computes each row alone.

Any axis can hold a factor of size 1, so the batch moves to wherever a node leaves rows apart. If
it has no such axis the node gains one, and failing that it runs in a loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic, Tracked, after_reshape
from onnxgen.dynamic_shapes.batch import Batch
from onnxgen.dynamic_shapes.lifting import lift
from onnxgen.dynamic_shapes.row_loop import RowLoop
from onnxgen.ir.dims import Dims, is_symbol
from onnxgen.ir.dtypes import BOOL, U8
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.axes import AxisMap, axis_map
from onnxgen.semantics.operators import RANDOM_OPS, REDUCTIONS

FRONT = AxisFactor(0, 1)


class SingleRow(Batch):
    def run(self, graph: Graph) -> None:
        loop = RowLoop(self, self.stacked, self.unstacked)
        for node in graph.nodes:
            if not loop.takes(node):
                try:
                    self.visit(node)
                except NotDynamic as refusal:
                    loop.start(node, refusal)
        loop.finish()

    def visit(self, node: Node) -> None:
        if node.op in RANDOM_OPS:
            raise NotDynamic("draws other numbers for each row")
        super().visit(node)

    def output(self, old: Value) -> Tracked:
        """An output, with the batch on an axis of size 1 or else on a new first axis."""
        found = super().output(old)
        if not found.factors or not old.rank:
            return found
        (factor,) = found.factors
        units = [axis for axis, size in enumerate(old.dims) if size == 1]
        if not units:
            return Tracked(self.stacked(old), (FRONT,))
        inputs = (self[value].factors for value in self.values if value.node is None)
        is_batch_first = all(p.axis == 0 for factors in inputs for p in factors)
        if factor.axis in units and not (is_batch_first and units[0] == 0):
            return found
        nearest = after_reshape(factor, old.dims, old.dims)[0].axis
        stays = nearest in units and not (is_batch_first and units[0] == 0)
        return self.conform(old, [FRONT.on(nearest if stays else units[0])])

    def rewrite(self, node: Node) -> list[Tracked]:
        axes = axis_map(node)
        batched = [index for index, x in enumerate(node.inputs) if x and self[x].factors]
        is_unknown = not all(map(self.b.symbols.can_read, node.output.dims))
        if node.op == "Reshape" and is_unknown:  # Its shape is computed at run time.
            axes = AxisMap({0: [None] * node[0].rank}, [[None] * node.output.rank])
        if axes is None or not set(batched) <= axes.inputs.keys():
            return super().rewrite(node)
        options = list(self._options(node, axes, batched))
        best = next((o for o in options if not _needs_copies(node, axes, batched, *o)), None)
        if best is None and (results := self._lifted(node, axes, batched)):
            return results
        if not options:
            raise NotDynamic("works across that axis")
        label, factor = best or options[0]
        operands = {
            index: self.conform(node[index], [factor.on(labels.index(label))])
            if index in batched
            else self[node[index]]
            for index, labels in axes.inputs.items()
        }
        results = self.mapped(node, axes, operands)
        if node.op == "Transpose" and factor.leading(node[0].dims) == 1 and not self._is_recurrent:
            # The source turns `[1, length, width]` time-major for free. So the batch stays first.
            (moved,) = results[0].factors
            if moved.leading(node.output.dims) != 1:
                return [self._moved_to(node.output, results[0], FRONT)]
        return results

    @cached_property
    def _is_recurrent(self) -> bool:
        """Whether the model may iterate along a first axis, or else only attends."""
        ops = {node.op for node in self.b.main.walk()}
        return "Softmax" not in ops or not ops.isdisjoint({"GRU", "LSTM", "Loop", "RNN"})

    def branch(self, node: Node) -> list[Tracked]:
        """Rebuild an If. It runs batched if all rows take the first branch, and else row by row."""
        b, then = self.b, node.attrs["then_branch"]
        if not self[node[0]].factors:
            return super().branch(node)
        shapes = [(self.size, *self.readable(value.dims)) for value in node.outputs]
        flags = b.cast(b.reshape(self.stacked(node[0]), [self.size]), U8)
        is_unanimous = b.cast(b.reduce("ReduceMin", flags, [0], keepdims=False), BOOL)
        with self.subgraph() as together:
            self.run(then)
            together.set_outputs([self.stacked(value) for value in then.outputs])
        with self.subgraph() as apart:
            loop = RowLoop(self, self.stacked, self.unstacked)
            loop.start(node, NotDynamic("may take another path for each row"))
            loop.finish()
            apart.set_outputs([self.stacked(value) for value in node.outputs])
        graphs = {"then_branch": together, "else_branch": apart}
        return list(
            map(self.unstacked, node.outputs, self.append(node, [is_unanimous], shapes, graphs))
        )

    def _options(
        self, node: Node, axes: AxisMap, batched: Sequence[int]
    ) -> Iterator[tuple[int, AxisFactor]]:
        """The labels that can hold the batch, and where in the axis; the cheapest move first."""
        widest = max(batched, key=lambda index: node[index].rank)
        dims, (factor,) = node[widest].dims, self[node[widest]].factors
        anywhere = sorted(range(len(dims)), key=lambda axis: dims[axis] != 1)
        nearby = after_reshape(factor, dims, dims)
        for option in (factor, *nearby, *map(FRONT.on, anywhere)) if dims else ():
            label = axes.inputs[widest][option.axis]
            tensors = [(node[index], axes.inputs[index]) for index in batched]
            if label is not None and axes.is_parallel(label) and all(
                label in labels and value.dims[labels.index(label)] == dims[option.axis]
                for value, labels in (*tensors, *zip(node.outputs, axes.outputs, strict=True))
            ):  # fmt: skip
                yield label, option

    def _lifted(self, node: Node, axes: AxisMap, batched: Sequence[int]) -> list[Tracked] | None:
        inputs = [
            x and (self.stacked(x) if index in batched else self[x].value)
            for index, x in enumerate(node.inputs)
        ]
        sizes = (size for value in node.outputs for size in value.dims)
        if not all(is_symbol(size) or self.b.symbols.can_read(size) for size in sizes):
            return None
        with self.b.exact_types(node.exact_types):
            results = lift(self.b, node, axes, inputs, batched)
        if results and node.op in (*REDUCTIONS, "ArgMax", "ArgMin") and node.output.size == 1:
            self.warnings.append(("reduces over all axes, so each row is reduced alone", node.site))
        return list(map(self.unstacked, node.outputs, results)) if results else None

    def conform(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        if tuple(factors) == self[old].factors:
            return self[old]
        if not factors:
            raise NotDynamic("depends on the rows of the batch")
        return self._moved_to(old, self[old], *factors)

    def _moved_to(self, old: Value, found: Tracked, factor: AxisFactor) -> Tracked:
        """Move the batch, or repeat a value that has none for each row."""
        b, dims, value = self.b, self.readable(old.dims), found.value
        if not found.factors and dims[factor.axis : factor.axis + 1] == (1,):
            value = b.expand(value, self.dims(old, [factor]))
        elif not found.factors or found.factors[0].leading(dims) != factor.leading(dims):
            rows = b.reshape(self._stacked(old, found), [self.size, *_split(dims, factor)])
            value = b.move_axis(rows, 0, factor.axis + 1)
        return Tracked(b.reshape(value, self.dims(old, [factor])), (factor,))

    def stacked(self, old: Value) -> Value:
        """The rows of a value, along a new first axis."""
        return self._stacked(old, self[old])

    def _stacked(self, old: Value, found: Tracked) -> Value:
        b, dims, value = self.b, self.readable(old.dims), found.value
        if not found.factors:
            return b.expand(value, [self.size, *dims])
        if (factor := found.factors[0]).leading(dims) != 1:
            shape, axis = _split(dims, factor), factor.axis + 1
            value = b.reshape(value, [*shape[:axis], self.size, *shape[axis:]])
            value = b.move_axis(value, axis, 0)
        return b.reshape(value, [self.size, *dims])

    def unstacked(self, old: Value, rows: Value) -> Tracked:
        return Tracked(self.b.reshape(rows, self.dims(old, [FRONT])), (FRONT,))


def _split(dims: Dims, factor: AxisFactor) -> Dims:
    """`dims` with the axis of `factor` cut in two where the batch goes."""
    return (*dims[: factor.axis], factor.outer, factor.inner(dims), *dims[factor.axis + 1 :])


def _needs_copies(
    node: Node, axes: AxisMap, batched: Sequence[int], label: int, factor: AxisFactor
) -> bool:
    """Whether an operand that could broadcast would have to be repeated for each row."""
    return any(
        label in labels and node[index].dims[labels.index(label)] != 1
        for index, labels in axes.inputs.items()
        if index not in batched
    )
