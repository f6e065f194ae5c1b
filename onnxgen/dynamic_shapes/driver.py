"""Decides what kind each dynamic dimension is, and rebuilds the graph for one after another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from irsource.dynamic_dims import Kind
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes import guesses, identities
from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic, Tracked
from onnxgen.dynamic_shapes.batch import Batch
from onnxgen.dynamic_shapes.length import Length
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.dynamic_shapes.row_loop import ROW_BY_ROW
from onnxgen.dynamic_shapes.single_row import SingleRow
from onnxgen.dynamic_shapes.spatial import Spatial
from onnxgen.ir.dims import Dim, Dims, Symbolic
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.recipes.adaptive_pooling import ADAPTIVE_POOL, adaptive_pool
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule

_HINTS: dict[Kind, str] = {
    "batch": "keep the source's number there; if this is no batch, name it `length` or `width`",
    "length": "keep the source's number there and pad the input, or cut the model with --outputs; "
    "to run the same layers on unpadded input, as for speech, call the size `width`",
    "spatial": "keep the source's number there, or cut the model before this with --outputs",
}
_AMBIGUITY_HINT = (
    "in that case the results are wrong at other sizes than the source's; keep the source's "
    "number, or compare with outputs recorded at another size (verify --inputs --expected)"
)


@dataclass(frozen=True)
class OutputAxis:
    """Where a size is in an output: `axis` is `[outer, extent, inner]` merged, in the source.

    `is_new` marks a first axis that only the batch fills. One of `outer` and `inner` may be -1.
    """

    axis: int
    outer: int
    extent: int
    inner: int
    is_new: bool = False


@dataclass(frozen=True)
class DynamicDim:
    """One dimension, at `axes` of the inputs, whose size in the source is `source`.

    `static` is another fixed size to give it. `make_dynamic` finds the fields from `kind` on.
    """

    name: str
    axes: tuple[tuple[str, int], ...]
    source: int
    static: int | None = None
    kind: Kind | None = None
    least: int = 1
    multiple: int = 1
    row_by_row: bool = False
    padding: Mapping[str, float] = field(default_factory=dict)
    outputs: Mapping[str, tuple[OutputAxis, ...]] = field(default_factory=dict)

    @property
    def most(self) -> int | None:
        return self.source if self.kind == "length" else None

    @property
    def is_surprising(self) -> bool:
        """Whether an inner axis of size 1, which may be a channel or a length, became a batch."""
        is_inner = all(axis for _, axis in self.axes)
        return self.source == 1 and is_inner and guesses.named_kind(self.name) is None

    @property
    def subject(self) -> str:
        name, axis = self.axes[0]
        return f"axis {axis} of `{name}`" if guesses.is_unnamed(self.name) else f"`{self.name}`"


def make_dynamic(
    b: Builder, outputs: Mapping[str, Value], sizes: Sequence[DynamicDim], states: Mapping[str, str]
) -> tuple[dict[str, Value], list[DynamicDim]]:
    """Replace the builder's graph by one in which `sizes` are dynamic.

    `states` names the input that each state's output feeds.
    Batches go last, so that the other sizes still see the source's constants as constants.
    """
    if not sizes:
        return dict(outputs), []
    prepare(b, outputs)
    done = []
    for size in sorted(sizes, key=lambda size: _kinds(b.main, size) == ["batch"]):
        b.main.remove_dead_nodes()
        done.append(_Attempts(b, list(outputs), states).apply(size))
    b.for_dynamic_shapes = False
    b.main.remove_dead_nodes()
    Rewriter(b).run([lower_adaptive_pool], required=True)
    return dict(zip(outputs, b.main.outputs, strict=True)), done


@rule(ADAPTIVE_POOL)
def lower_adaptive_pool(b: Builder, node: Node) -> Value:
    pooled = adaptive_pool(b, node[0], node.output.dims[2:], **node.attrs)
    return b.refine(pooled, node.output.dims)


def prepare(b: Builder, outputs: Mapping[str, Value]) -> None:
    b.main.set_outputs(list(outputs.values()))
    b.main.remove_dead_nodes()
    Rewriter(b).run(identities.RULES, required=True)
    b.main.remove_dead_nodes()


def try_size(
    b: Builder, outputs: Sequence[str], size: DynamicDim, states: Mapping[str, str]
) -> DynamicDim:
    """What `size` would be in a prepared graph. The graph is left as it is."""
    return _Attempts(b, outputs, states).study(size)


def _kinds(graph: Graph, size: DynamicDim) -> list[Kind]:
    inputs = {value.label: value for value in graph.inputs}
    axes = [(inputs[name], axis) for name, axis in size.axes]
    return [size.kind] if size.kind else guesses.kinds(size.name, size.source, axes)


@dataclass
class _Attempts:
    """Rebuilds the builder's graph, whose outputs have these `names`, for one dimension."""

    b: Builder
    names: Sequence[str]
    states: Mapping[str, str]

    def apply(self, size: DynamicDim) -> DynamicDim:
        b, old = self.b, self.b.main
        if size.kind is None:
            size = self.study(size)
        symbol = b.symbols.new(size.least)
        dim: Dim = symbol if size.multiple == 1 else symbol // size.multiple * size.multiple
        dim = dim + size.source % size.multiple if size.static is None else size.static
        try:
            rebuilder, graph, results = self._attempt(size, dim, symbol)
        except NotDynamic as refusal:
            raise _refusal(size, refusal) from None
        for message, site in rebuilder.warnings:
            with b.at(site):
                hint = _AMBIGUITY_HINT if size.kind == "spatial" else None
                b.warn(f"`{site.op}` {message}" if site else message, hint)
        if isinstance(dim, Symbolic):
            graph.size_names[dim] = size.name
            if size.multiple > 1:
                graph.size_multiples[dim] = size.multiple, size.source % size.multiple
        named = zip(self.names, old.outputs, results, strict=True)
        size = replace(size, outputs={name: _output_axes(x, new) for name, x, new in named})
        old.discard()
        b.main = b.graph = graph
        return size

    def study(self, size: DynamicDim) -> DynamicDim:
        """Rebuild at the source's own size, to find a meaning that holds and its limits."""
        failures = []
        for guess in self._guesses(size):
            try:
                rebuilder, graph, _ = self._attempt(guess, size.source)
            except NotDynamic as refusal:
                failures.append((guess, refusal))
                continue
            graph.discard()
            least = rebuilder.least + (size.source - rebuilder.least) % rebuilder.multiple
            looped = any(ROW_BY_ROW in message for message, _ in rebuilder.warnings)
            return _checked(
                replace(guess, least=least, multiple=rebuilder.multiple, row_by_row=looped)
            )
        order = {node.site: index for index, node in enumerate(self.b.main.walk())}
        last_kind = [failure for failure in failures if failure[0].kind == failures[-1][0].kind]
        raise _refusal(*max(last_kind, key=lambda failure: order.get(failure[1].site, 0)))

    def _guesses(self, size: DynamicDim) -> Iterator[DynamicDim]:
        inputs = {x.label: x for x in self.b.main.inputs if x.label and x.label in dict(size.axes)}
        for kind in _kinds(self.b.main, size):
            for padding in guesses.paddings(inputs if kind == "length" else {}):
                yield replace(size, kind=kind, padding=padding)

    def _attempt(
        self, size: DynamicDim, dim: Dim, symbol: Symbolic | None = None
    ) -> tuple[Rebuilder, Graph, list[Tracked]]:
        b, old = self.b, self.b.main
        rebuilder = self._rebuilder(size, dim)
        with b.inside(Graph()) as graph:
            graph.size_names, graph.states = dict(old.size_names), old.states
            graph.size_multiples = dict(old.size_multiples)
            try:
                for value in old.inputs:
                    axes = [axis for name, axis in size.axes if name == value.label]
                    rebuilder.add_input(value, axes)
                    if axes and symbol:
                        b.symbols.adopt(symbol, graph.inputs[-1], axes[0])
                b.symbols.restart(graph.inputs)
                rebuilder.run(old)
                results = [
                    self._output(rebuilder, *pair)
                    for pair in zip(self.names, old.outputs, strict=True)
                ]
            except NotDynamic:
                graph.discard()
                raise
            graph.set_outputs([result.value for result in results])
        return rebuilder, graph, results

    def _rebuilder(self, size: DynamicDim, dim: Dim) -> Rebuilder:
        if size.kind == "batch":
            return (SingleRow if size.source == 1 else Batch)(self.b, size.source, dim)
        if size.source == 1:
            raise NotDynamic("the source has the size 1 there, which can only be a batch")
        if self.states:
            raise NotDynamic("the model has a state, so only its batch can be dynamic")
        if size.kind == "length":
            return Length(self.b, size.source, dim, size.padding)
        return Spatial(self.b, size.source, dim)

    def _output(self, rebuilder: Rebuilder, name: str, old: Value) -> Tracked:
        with self.b.at(old.node.site if old.node else None):
            if name not in self.states:
                return rebuilder.output(old)
            state = next(x for x in self.b.main.inputs if x.label == self.states[name])
            if rebuilder[old].factors and not rebuilder[state].factors:
                raise NotDynamic(
                    f"each row needs its own state `{state.label}`",
                    hint=f"give `{state.label}` an --input-shape with the same name on its batch",
                )
            return rebuilder.conform(old, rebuilder[state].factors)


def _output_axes(old: Value, result: Tracked) -> tuple[OutputAxis, ...]:
    if result.value.rank > old.rank:
        return (OutputAxis(0, 1, 1, 1, is_new=True),)
    return tuple(_output_axis(factor, old.dims) for factor in result.factors)


def _output_axis(factor: AxisFactor, dims: Dims) -> OutputAxis:
    outer, inner = (n if isinstance(n, int) else -1 for n in (factor.outer, factor.inner(dims)))
    return OutputAxis(factor.axis, outer, factor.extent, inner)


def _checked(size: DynamicDim) -> DynamicDim:
    """Refuse a static size that the rebuilt model could not take."""
    if (number := size.static) is None:
        return size
    below = number - (number - size.source) % size.multiple
    nearest = [
        min(max(n, size.least), size.most or n + size.least) for n in (below, below + size.multiple)
    ]
    if number in nearest:
        return size
    reason = "the source's is the longest" if number > max(nearest) else "the layers do not fit it"
    raise SourceError(
        f"{size.subject} cannot be {number}: {reason}",
        hint=f"choose {' or '.join(map(str, dict.fromkeys(nearest)))}",
    )


def _refusal(size: DynamicDim, refusal: NotDynamic) -> SourceError:
    cause = f"`{refusal.site.op}` {refusal.reason}" if refusal.site else refusal.reason
    meaning = "height or width" if size.kind == "spatial" else size.kind
    return SourceError(
        f"{size.subject} cannot be a dynamic {meaning}, and must stay {size.source}: {cause}",
        refusal.site.span if refusal.site else None,
        hint=refusal.hint or _HINTS[size.kind or "batch"],
    )
