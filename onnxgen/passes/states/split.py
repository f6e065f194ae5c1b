"""Replaces a stacked state by one input and one output for each layer.

The state first becomes JOINED(parts): equal parts laid end to end, in the state's shape. Rules then
move each read and write onto the parts that it touches, so that no JOINED is left.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from irsource.arrays import DType
from irsource.frontend import state_output
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16, F32, STRING
from onnxgen.ir.graph import FUSED, Node, Value, redirect
from onnxgen.options import Precision
from onnxgen.passes.cleanup import split_into_slices
from onnxgen.passes.states.parts import Ports
from onnxgen.passes.states.slices import Block, blocks_around, read_bounds
from onnxgen.recipes.slice_update import SLICE_UPDATE, append_slice_update, written_bounds
from onnxgen.recipes.slicing import Bounds, slice_axes
from onnxgen.rewriting.driver import Rewriter, replace
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import PRODUCTS, RESHAPES

JOINED = f"{FUSED}Joined"
MOST_PARTS = 1024


def split_states(rewriter: Rewriter, ports: Ports, arithmetic: Precision) -> None:
    b = rewriter.b
    rewriter.run([split_into_slices], required=True)
    for whole in [value for value in b.main.inputs if value.label in b.main.states]:
        site = next((node.site for node in b.main.walk() if whole in node.inputs), None)
        obstacle = _obstacle(b, whole)
        rewriter.decide("split_state", site, obstacle and f"`{whole.label}` {obstacle}")
        if not obstacle:
            with b.at(site):
                _split(b, ports, whole, arithmetic)
    if not ports.states:
        b.diagnostics.warn(
            "--split-states changed nothing: the model has no state that is a cache",
            hint="--explain says why" if b.main.states else None,
        )
    rewriter.run([cast_parts, reshape_parts, read_parts, write_parts], required=True)
    rewriter.run([join_parts], required=True)


def _obstacle(b: Builder, whole: Value) -> str | None:
    if not whole.is_float or whole.rank < 3:
        return "is not a cache, which holds floats and has at least three axes"
    if not whole.is_static or whole.size == 0:
        return "has a dynamic or empty shape"
    if any(value.dtype == STRING for value in (*b.main.inputs, *b.main.outputs)):
        return "cannot be updated in place, since ONNX Runtime cannot bind the model's strings"
    reached, top_level = {whole}, {*b.main.nodes, b.main.sink}
    for version in _versions(whole):
        if not top_level.issuperset(version.users) or any(u.subgraphs for u in version.users):
            return "is used inside a branch or a loop"
    for node in b.main.nodes:
        if not reached.isdisjoint(node.operands):
            if node.op in PRODUCTS:
                return None
            reached.update(node.outputs)
    return "is not a cache: no matrix product or convolution reads it"


def _versions(whole: Value) -> list[Value]:
    """The state before and after each write and cast."""
    found = [whole]
    for value in found:
        found += [
            user.output
            for user, index in value.uses
            if index == 0 and user.op in (SLICE_UPDATE, "Cast")
        ]
    return found


def _layer(shape: Sequence[int], cuts: Sequence[Bounds]) -> Block:
    """The block that a read or write picks by layer, rather than by head or position."""
    whole, *blocks = blocks_around(shape, cuts)
    layer = whole
    for axis, block in enumerate(blocks[: len(shape) - 2]):
        is_first_cut = layer.size == whole.size
        if is_first_cut or (block.shape[axis] == 1 and axis < len(shape) - 3):
            layer = block
    return layer


def _part_size(whole: Value) -> int:
    """The size of the layers that are written; of those that are read, if none is written."""
    total, reads, writes = math.prod(whole.shape), [], []
    for user in (user for version in _versions(whole) for user in version.users):
        if user.op == SLICE_UPDATE:
            writes.append(_layer(whole.shape, written_bounds(user)))
        elif user.op == "Slice" and (cuts := read_bounds(user)):
            reads.append(_layer(whole.shape, cuts))
    layers = (writes or reads) if reads else []
    size = math.gcd(total, *(n for layer in layers for n in (layer.offset, layer.size)))
    return size if total // size <= MOST_PARTS else total


def _part_shape(shape: Sequence[int], size: int) -> list[int]:
    """The trailing axes that hold `size` elements, with leading 1s up to rank 4."""
    axis = next(axis for axis in range(len(shape)) if size % math.prod(shape[axis + 1 :]) == 0)
    sizes = [size // math.prod(shape[axis + 1 :]), *shape[axis + 1 :]]
    if size == math.prod(shape):
        return list(shape)
    while len(sizes) > 4 and sizes[0] == 1:
        del sizes[0]
    return [1] * (min(len(shape), 4) - len(sizes)) + sizes


def _types(source: DType, arithmetic: Precision) -> tuple[DType, DType]:
    """The type that the graph now computes the state in, and the one it will end up with."""
    working = F32 if source == F16 and arithmetic != "source" else source
    return working, F16 if working == F32 and arithmetic == "fp16" else working


def _split(b: Builder, ports: Ports, whole: Value, arithmetic: Precision) -> None:
    size, (working, stored) = _part_size(whole), _types(whole.dtype, arithmetic)
    shape, count = _part_shape(whole.shape, size), math.prod(whole.shape) // size
    inputs = [b.fresh(stored, shape) for _ in range(count)]
    later, b.main.nodes = b.main.nodes, []
    joined = _joined(b, [b.cast(part, working) for part in inputs], whole.dims)
    narrowed = b.cast(joined, whole.dtype)
    b.main.nodes += later
    for user in whole.users:
        if user.op == "Cast" and not user.exact_types and user.output.dtype == working:
            replace(b, user.output, joined)
    redirect(whole, narrowed)
    final = ports.output(state_output(whole.label or ""))
    if (cast := final.made_by("Cast")) and cast[0].dtype == working:
        final = cast[0]
    outputs = [b.cast(part, stored) for part in _cut_into(b, final, count, shape)]
    ports.replace_state(whole, inputs, outputs)
    b.main.remove_dead_nodes()


def _cut_into(b: Builder, x: Value, count: int, shape: Sequence[Dim]) -> list[Value]:
    if count == 1:
        return [b.reshape(x, shape)]
    # A state that is stacked anew is a Concat, which slices of its own axis can see through.
    if x.shape[0] % count:
        x = b.reshape(x, [count, *shape])
    length = x.shape[0] // count
    return [b.reshape(b.slice(x, 0, i * length, (i + 1) * length), shape) for i in range(count)]


def _joined(b: Builder, parts: Sequence[Value], dims: Sequence[Dim]) -> Value:
    if len(parts) == 1:
        return b.reshape(parts[0], dims)
    return b.append(JOINED, parts, [(parts[0].dtype, dims)], {})[0]


def _touched(joined: Node, cuts: Sequence[Bounds]) -> tuple[slice, Block] | None:
    """The fewest parts that hold a slice, unless that is all of them."""
    size = math.prod(joined[0].shape)
    blocks = blocks_around(joined.output.shape, cuts)
    *_, block = (found for found in blocks if found.offset % size == found.size % size == 0)
    if block.shape == joined.output.shape:
        return None
    return slice(block.offset // size, (block.offset + block.size) // size), block


@rule("Cast")
def cast_parts(b: Builder, node: Node) -> Value | None:
    if (joined := node[0].made_by(JOINED)) is None:
        return None
    return _joined(b, [b.cast(x, node.output.dtype) for x in joined.operands], node[0].dims)


@rule(*RESHAPES)
def reshape_parts(b: Builder, node: Node) -> Value | None:
    joined = node[0].made_by(JOINED)
    return (
        _joined(b, joined.operands, node.output.dims) if joined and node.output.is_static else None
    )


@rule("Slice")
def read_parts(b: Builder, node: Node) -> Value | None:
    joined = node[0].made_by(JOINED)
    cuts = read_bounds(node) if joined else None
    if not joined or not cuts or not (found := _touched(joined, cuts)):
        return None
    which, block = found
    x = _joined(b, joined.operands[which], block.shape)
    return b.refine(slice_axes(b, x, dict(enumerate(block.cuts))), node.output.dims)


@rule(SLICE_UPDATE)
def write_parts(b: Builder, node: Node) -> Value | None:
    joined = node[0].made_by(JOINED)
    if not joined or not (found := _touched(joined, written_bounds(node))):
        return None
    (which, block), parts = found, joined.operands
    if all(map(Bounds.is_whole, block.cuts, block.shape)):
        written = b.reshape(node[1], block.shape)
    else:
        # Write in the part's own shape, if it only lacks leading 1s.
        extra = len(block.shape) - parts[0].rank
        is_plain = block.size == parts[0].size and all(c.is_whole(1) for c in block.cuts[:extra])
        skip = extra if is_plain and extra > 0 and block.shape[extra:] == parts[0].dims else 0
        x, update = _joined(b, parts[which], block.shape[skip:]), b.squeeze(node[1], range(skip))
        written = append_slice_update(b, x, update, block.cuts[skip:])
    parts[which] = _cut_into(b, written, len(parts[which]), parts[0].dims)
    return _joined(b, parts, node.output.dims)


@rule(JOINED)
def join_parts(b: Builder, node: Node) -> Value:
    """Concatenate the parts, for what still uses several of them at once."""
    return b.reshape(b.concat(node.operands, 0), node.output.dims)
