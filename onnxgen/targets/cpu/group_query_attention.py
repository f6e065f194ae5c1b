"""GroupQueryAttention: one kernel that rotates, appends to the cache in place, and attends.

The kernel adds the caller's mask, but also hides every key after a query's own position. So the
graph checks on each run that the mask hides those too, and otherwise computes the attention
again from the updated cache.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16, F32, I32, I64
from onnxgen.ir.graph import Node, Value
from onnxgen.options import CompileOptions
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.states.attention import (
    CacheRead,
    attend_to_first,
    cache_read,
    longest,
    visible_lengths,
)
from onnxgen.passes.states.parts import GROUP_QUERY_ATTENTION, Part, Ports
from onnxgen.passes.states.writes import window_of
from onnxgen.recipes.control_flow import branch, rarely_replaced
from onnxgen.recipes.slicing import Bounds, Entry, slice_axes
from onnxgen.rewriting.rules import Declined, Outcome, Rule, rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import MASK_LEVEL
from onnxgen.targets.attention import above_lowest, join_heads
from onnxgen.targets.cpu.kernel_rotary import rotary_table, take_rotation

# The kernel's head size must be a multiple of this.
HEAD_MULTIPLE = 8


@dataclass(frozen=True)
class _Mask:
    """The forms of an attention mask that all layers share.

    `whole` is [B, H, S, T], and `cropped` ends with the new keys. `visible` counts the keys that
    the mask shows. It is None if there are none after the new ones.
    """

    whole: Value
    cropped: Value
    shows_later_keys: Value
    visible: Value | None


def group_query_attention(ports: Ports, options: CompileOptions) -> Rule:
    """Make the fusion rule, which also rewires the two caches' inputs and outputs in `ports`."""
    masks = cache(_mask)
    # Layers with the same positions and mask lose the same rows, so only the first is checked.
    checked: set[tuple[Value, Value | None]] = set()

    @rule(ATTENTION, fusion="group_query_attention")
    def fuse_group_query_attention(b: Builder, node: Node) -> Outcome:
        # ONNX Runtime may wrap an fp16 kernel in casts, and it would no longer run in place.
        if node[0].dtype != F32 or options.precision == "fp16":
            return Declined("on the CPU it needs --precision fp32")
        keys, values = cache_read(node[1]), cache_read(node[2])
        if not keys or not values:
            return Declined("its keys and values are not slices of a state that it writes to")
        parts = [part for read in (keys, values) if (part := _sole_part(b, ports, read))]
        if len(parts) < 2:
            return Declined("its cache is written twice, or something else reads it")
        if declined := _objection(node, keys, values):
            return declined
        positions, bias = keys.write[2], node.optional(3)
        mask = masks(b, bias, positions, keys.capacity, keys.stop) if bias else None
        reads = dict(zip(parts, (keys, values), strict=True))
        checks_rows = (positions, bias) not in checked
        checked.add((positions, bias))
        return _fuse(b, node, ports, reads, mask, checks_rows)

    return fuse_group_query_attention


def _sole_part(b: Builder, ports: Ports, read: CacheRead) -> Part | None:
    """The part that `read` writes, if only its output and one attention use the result."""
    part, result = ports.part_of(read.write[0]), read.write.output
    if not part or len(part.input.uses) > 1 or ports.output(part.output_name) is not result:
        return None
    is_private = len(result.uses) == 2 and all(len(n.output.uses) == 1 for n in read.nodes)
    return part if is_private else None


def _objection(node: Node, keys: CacheRead, values: CacheRead) -> Declined | None:
    (batch, _, length, width), positions = node[0].dims, keys.write[2]
    if width != node[2].dims[3] or not isinstance(width, int) or width % HEAD_MULTIPLE:
        return Declined(f"keys and values need one head size that is a multiple of {HEAD_MULTIPLE}")
    if batch != 1 and length != 1:
        return Declined("the kernel takes several tokens only for a batch of 1")
    if values.write[2] is not positions:
        return Declined("its keys and values are not at the same positions")
    updates = {read.write[1].dims[read.write.attrs["axis"]] for read in (keys, values)}
    if updates | {positions.dims[0]} != {length}:
        return Declined("its queries cannot be proven to be as many as the new keys")
    if node.attrs["causal"]:
        first = small_contents(positions, keys.capacity)
        is_causal = first is not None and first[0] == 0 and not node.optional(3)
    else:
        is_causal = bool(node.optional(3)) or (length == 1 and _ends_with(positions, keys.stop))
    return None if is_causal else Declined("it has no mask, and a query can see later keys")


def _ends_with(positions: Value, stop: Entry) -> bool:
    window = window_of(positions)
    return window is not None and window.stop is stop


def _total(b: Builder, positions: Value) -> Value:
    """The number of positions up to the last new one, as int64 [1]."""
    return b.Add(b.Gather(positions, [-1]), 1)


def _mask(b: Builder, bias: Value, positions: Value, capacity: int, stop: Entry) -> _Mask:
    keys = slice_axes(b, b.arange(capacity), {0: Bounds(0, stop)})
    whole = b.expand(bias, [*bias.dims[:2], positions.dims[0], keys.dims[0]])
    was_half = (cast := bias.made_by("Cast")) and cast[0].dtype == F16
    added = whole if was_half else above_lowest(b, whole)

    def shows_later_keys(visible: Value) -> Value:
        ahead = b.Sub(visible, b.cast(positions, F32))
        return b.Greater(b.reduce("ReduceMax", ahead, [0], False), 1)

    if _ends_with(positions, stop):
        # A single query then has no later key, so a decoding step skips the test.
        (flag,) = branch(
            b,
            b.Equal(b.sizes(positions.dims), 1),
            lambda: [b.constant(False)],
            lambda: [shows_later_keys(visible_lengths(b, whole, capacity))],
        )
        return _Mask(whole, added, flag, None)
    visible = visible_lengths(b, whole, capacity)
    # Pad crops where its count is negative.
    surplus = b.Sub(_total(b, positions), b.Shape(whole, start=3))
    cropped = b.Pad(added, b.concat([b.sizes([0] * 7), surplus], 0), -math.inf)
    return _Mask(whole, cropped, shows_later_keys(visible), longest(b, visible))


def _new_rows(b: Builder, read: CacheRead, dims: tuple[Dim, ...]) -> Value:
    """The update of a cache as [B, G, S, D]."""
    layout = read.layout(-1)
    return b.reshape(b.transpose(b.reshape(read.write[1], layout.shape), layout.perm), dims)


def _fuse(
    b: Builder,
    node: Node,
    ports: Ports,
    reads: dict[Part, CacheRead],
    mask: _Mask | None,
    checks_rows: bool,
) -> Value:
    (batch, heads, length, width), groups = node[0].dims, node[1].dims[1]
    keys, values = reads.values()
    positions, shape = keys.write[2], (batch, groups, keys.capacity, width)
    key, value = (_new_rows(b, read, (batch, groups, length, width)) for read in (keys, values))
    query, key, rotary = take_rotation(b, node[0], key)
    total = b.cast(_total(b, positions), I32)
    pasts = [b.fresh(F32, shape) for _ in reads]
    # Where one product makes all three, `rejoin_split` removes this Concat.
    packed = b.concat([query, key, join_heads(b, value)], 2)
    inputs: list[Value | None] = [packed, None, None, *pasts]
    inputs += [b.expand(b.Sub(total, 1), [batch]), b.squeeze(total, [0])]
    tables = [
        rotary_table(b, rotary[i], positions, keys.capacity) if rotary else None for i in (1, 2)
    ]
    inputs += [*tables, None, mask.cropped if mask else None]
    while inputs[-1] is None:
        inputs.pop()
    attrs = {"num_heads": heads, "kv_num_heads": groups, "scale": node.attrs["scale"]}
    if rotary:
        attrs |= {"do_rotary": 1, "rotary_interleaved": rotary.attrs.get("interleaved", 0)}
    types = [(F32, query.dims), (F32, shape), (F32, shape)]
    attended, *presents = b.append(GROUP_QUERY_ATTENTION, inputs, types, attrs)

    def again() -> Value:
        assert mask
        with b.exact_types():
            x = b.slice(packed, 2, 0, heads * width)
            if rotary:
                form = rotary.attrs | {"num_heads": heads}
                (x,) = b.append(
                    rotary.op, [x, *tables, b.unsqueeze(positions, [0])], [(F32, x.dims)], form
                )
            x = b.transpose(b.reshape(x, [batch, length, heads, width]), SWAP_HEADS_AND_SEQUENCE)
            visible = mask.visible or _total(b, positions)
            y = attend_to_first(b, [x, *presents, mask.whole], visible, node.attrs["scale"])
            return join_heads(b, y)

    result = attended
    if mask and not (length == 1 and _ends_with(positions, keys.stop)):
        result = rarely_replaced(b, attended, mask.shows_later_keys, again)
    if checks_rows:
        end = _total(b, positions)
        result = _fail_if_rows_were_lost(b, result, pasts[0], presents[0], end, mask)
    result = b.reshape(result, [batch, length, heads, width])
    for (part, read), past, present in zip(reads.items(), pasts, presents, strict=True):
        ports.rearrange(part, past, present, read.layout(read.capacity))
    return b.transpose(result, SWAP_HEADS_AND_SEQUENCE)


def _fail_if_rows_were_lost(
    b: Builder, result: Value, past: Value, present: Value, total: Value, mask: _Mask | None
) -> Value:
    """Return `result`, or fail at run time if attention has read a row that the kernel lost.

    Unless it runs in place, the kernel zeroes the rows after the new ones. That is harmless while
    they are hidden, as after a padded prompt. But a zero row that is visible and follows a written
    one cannot be told from a lost one. The usual step only looks for zero rows, in a few columns.
    """
    length = mask.visible if mask and mask.visible else total

    def magnitudes(x: Value) -> Value:
        return b.reduce("ReduceL1", x, [0, 1, 3], False)

    def sample(x: Value) -> Value:
        return b.Slice(x, [0, 0], b.concat([length, b.sizes([HEAD_MULTIPLE])], 0), [2, 3])

    def examine() -> Value:
        # This branch runs after the kernel, so `past` equals `present` if they are one buffer.
        before = sample(past)
        is_copy = b.Greater(b.ReduceL1(b.Sub(before, after), keepdims=0), 0)
        is_lost = b.And(b.Equal(sizes, 0), b.Greater(b.CumSum(magnitudes(before), 0), 0))
        if mask:
            weights = b.Sub(mask.whole, b.reduce("ReduceMax", mask.whole, [3]))
            highest = b.Slice(b.reduce("ReduceMax", weights, [0, 1, 2], False), [0], length)
            is_lost = b.And(is_lost, b.Greater(highest, MASK_LEVEL))
        lost = b.ReduceSum(b.cast(b.And(is_lost, is_copy), I64), keepdims=0)
        # ONNX has no assertion. A Reshape to the wrong size fails, and reports its node's name.
        message = "this step needs each cache's input and output bound to one buffer"
        with b.at(b.site and replace(b.site, name=message)):
            return b.refine(b.Reshape(result, b.Add(b.sizes(result.dims), lost)), result.dims)

    with b.exact_types():
        after = sample(present)
        sizes = magnitudes(after)
        has_zero_row = b.Equal(b.ReduceMin(sizes, keepdims=0), 0)
        return rarely_replaced(b, result, has_zero_row, examine)
