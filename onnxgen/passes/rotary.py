"""Fuses rotary position embedding: x * cos + rotate_half(x) * sin."""

from __future__ import annotations

from itertools import permutations

from onnxgen.analysis.algebra import affine_of
from onnxgen.analysis.view_tracing import PlainSlice, is_free_after, plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Declined, rule
from onnxgen.semantics.accessors import has_unit_steps
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import RESHAPES

LARGEST_TABLE_READ = 1 << 24
SWAP_HEADS_AND_SEQUENCE = (0, 2, 1, 3)


def _rotated(value: Value) -> Value | None:
    """x, if `value` is concat(-x[..., half:], x[..., :half])."""
    node = value.made_by("Concat")
    if node is None or len(node.inputs) != 2:
        return None
    negated, lower = affine_of(node[0]), plain_slice_of(node[1])
    if lower is None or (negated.scale, negated.offset) != (-1, 0):
        return None
    x, half = lower.base, lower.stop
    halves = PlainSlice(x, x.rank - 1, 0, half), PlainSlice(x, x.rank - 1, half, 2 * half)
    return x if (lower, plain_slice_of(negated.value)) == halves and x.dims == value.dims else None


def _has_equal_halves(table: Value) -> bool:
    """Whether table[..., :half] provably equals table[..., half:]."""
    while table.rank and isinstance(width := table.dims[-1], int) and width % 2 == 0:
        if (cast := table.made_by("Cast")) and cast[0].weight:
            table = cast[0]  # Compare the stored bits, rather than widen them for each layer.
        if (array := small_contents(table, LARGEST_TABLE_READ)) is not None:
            return array[..., : width // 2].tobytes() == array[..., width // 2 :].tobytes()
        if (node := table.made_by("Concat")) and table.axis(node.attrs["axis"]) == table.rank - 1:
            return len(node.inputs) == 2 and node[0] is node[1]
        node = table.made_by("Cos", "Sin", "Cast", "Gather", "Slice", "Expand", *RESHAPES)
        scaled = affine_of(table).value
        if scaled is not table:
            table = scaled
        elif node and node[0].dims[-1:] == (width,) and not _reorders_last_axis(node):
            table = node[0]
        else:
            break
    return False


def _reorders_last_axis(node: Node) -> bool:
    if node.op == "Gather":
        return node[0].axis(node.attrs.get("axis", 0)) == node[0].rank - 1
    return node.op == "Slice" and not has_unit_steps(node)


@rule("Add", fusion="rotary_embedding")
def fuse_rotary_embedding(b: Builder, node: Node) -> Value | Declined | None:
    for straight, crossed in permutations(operand.made_by("Mul") for operand in node.operands):
        for turned, sin in permutations(crossed.operands) if straight and crossed else ():
            x = _rotated(turned)
            if x is not None and straight and x in straight.inputs:
                return _rotary(b, node, x, straight[1] if straight[0] is x else straight[0], sin)
    return None


def _factors(node: Node, index: int, x: PlainSlice) -> Value | None:
    """The table by which this operand of `node` multiplies the slice `x`."""
    product = node[index].made_by("Mul")
    pairs = permutations(product.operands) if product else ()
    return next((table for part, table in pairs if plain_slice_of(part) == x), None)


@rule("Concat", fusion="rotary_embedding")
def fuse_rotated_halves(b: Builder, node: Node) -> Value | Declined | None:
    """Fuse Concat(low * cos - high * sin, high * cos + low * sin), with half-width tables."""
    if len(node.inputs) != 2:
        return None
    first, second = node[0].made_by("Sub"), node[1].made_by("Add")
    product = first[0].made_by("Mul") if first else None
    for low in map(plain_slice_of, product.operands) if product else ():
        if not (first and second and low) or (low.axis, low.start) != (node.output.rank - 1, 0):
            continue
        x, high = low.base, PlainSlice(low.base, low.axis, low.stop, 2 * low.stop)
        cos, sin = _factors(first, 0, low), _factors(first, 1, high)
        if not cos or not sin or not x.dims[-1:] == node.output.dims[-1:] == (high.stop,):
            continue
        is_wide = cos.dims[-1:] == sin.dims[-1:] == (low.stop,)
        for i in 0, 1:
            if is_wide and (_factors(second, i, high), _factors(second, 1 - i, low)) == (cos, sin):
                return _rotary(b, node, x, cos, sin)
    return None


def _rotary(b: Builder, node: Node, x: Value, cos: Value, sin: Value) -> Value | Declined:
    if x.rank != 4 or node.output.rank != 4 or x.dtype not in (F16, F32):
        return Declined("it is not applied to a rank-4 tensor of fp16 or fp32")
    if node.output.size == 0:
        return Declined("it is empty")
    if node.op == "Add" and not (_has_equal_halves(cos) and _has_equal_halves(sin)):
        return Declined("the two halves of its tables cannot be proven equal")
    dims = node.output.dims
    tables = [b.reshape(t, (1,) * (4 - t.rank) + t.dims) for t in (cos, sin)]
    heads_axis = next((axis for axis in (1, 2) if all(t.dims[axis] == 1 for t in tables)), None)
    if heads_axis is None or not isinstance(dims[heads_axis], int):
        return Declined("its tables differ from head to head")
    batch, heads, length, width = dims[0], dims[heads_axis], dims[3 - heads_axis], dims[3]
    tables = [
        b.expand(b.squeeze(b.slice(t, 3, 0, width // 2), [heads_axis]), [batch, length, width // 2])
        for t in tables
    ]
    if heads_axis == 1 and not is_free_after(x, SWAP_HEADS_AND_SEQUENCE):
        return b.append("RotaryEmbedding", [b.expand(x, dims), *tables], [(x.dtype, dims)], {})[0]
    perm = SWAP_HEADS_AND_SEQUENCE if heads_axis == 1 else range(4)
    split = [batch, length, heads, width]
    flat = b.reshape(b.expand(b.transpose(x, perm), split), [batch, length, heads * width])
    (result,) = b.append(
        "RotaryEmbedding", [flat, *tables], [(x.dtype, flat.dims)], {"num_heads": heads}
    )
    return b.transpose(b.reshape(result, split), perm)


RULES = [fuse_rotary_embedding, fuse_rotated_halves]
