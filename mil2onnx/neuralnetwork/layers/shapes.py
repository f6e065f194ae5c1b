"""Layers that change a tensor's shape, or join, split, repeat and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph, Size
from mil2onnx.neuralnetwork.layers.registry import layer, renamed
from mil2onnx.neuralnetwork.shape_rules import product
from mil2onnx.neuralnetwork.tensors import Tensor, show
from mil2onnx.proto.records import Record

_MOST_PARTS = 4096

renamed("getShape", "shape", any_type=True)
renamed("flattenTo2D", "flatten2d", any_type=True, axis="axis")
renamed("expandDims", "expand_dims", any_type=True, axes="axes")
renamed("reshapeStatic", "reshape", any_type=True, shape="targetShape")
renamed("rankPreservingReshape", "reshape", any_type=True, shape="targetShape")
renamed("slidingWindows", "sliding_windows", axis="axis", size="windowSize", stride="step")


def _channels_last(g: Graph, x: Tensor) -> Tensor:
    return g.transpose(x, [*range(x.axis(-3)), -2, -1, -3])


@layer("flatten")
def flatten(g: Graph, p: Record, x: Tensor) -> Tensor:
    x = _channels_last(g, x) if p.mode == "CHANNEL_LAST" else x
    return g.reshape(x, [*[0] * x.axis(-3), product(x.shape[-3:]) or -1, 1, 1])


@layer("reshape")
def reshape(g: Graph, p: Record, x: Tensor) -> Tensor:
    """Reshape each item of a batch to `[C, H, W]` or `[Seq, C, H, W]`."""
    *steps, channels, height, width = p.targetShape
    if len(steps) > 1:
        raise SourceError(f"it cannot have the target {p.targetShape}", hint=DAMAGED)
    x, sizes = g.ranked(x, 5), [channels, height, width]
    if p.mode == "CHANNEL_LAST":
        x, sizes = _channels_last(g, x), [height, width, channels]
    swap = [1, 0, 2, 3, 4]
    y = g.transpose(g.reshape(g.transpose(x, swap), [0, *(steps or [0]), *sizes]), swap)
    return g.transpose(y, [0, 1, 4, 2, 3]) if p.mode == "CHANNEL_LAST" else y


@layer("permute")
def permute(g: Graph, p: Record, x: Tensor) -> Tensor:
    first, *rest = ((0, 2, 3, 4)[axis] for axis in p.axis or range(4))
    return g.transpose(g.ranked(x, 5), [first, 1, *rest])


@layer("transpose", any_type=True)
def transpose(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.transpose(x, p.axes)


@layer("reshapeLike", any_type=True)
def reshape_like(g: Graph, p: Record, x: Tensor, like: Tensor) -> Tensor:
    return g.op("reshape", x=x, shape=g.op("shape", x=like))


@layer("reshapeDynamic", any_type=True)
def reshape_dynamic(g: Graph, p: Record, x: Tensor, shape: Tensor) -> Tensor:
    sizes = g.reshape(shape, [-1]) if shape.rank > 1 else shape
    return g.op("reshape", x=x, shape=g.integers(sizes))


@layer("squeeze", any_type=True)
def squeeze(g: Graph, p: Record, x: Tensor) -> Tensor:
    if not p.squeezeAll:
        return g.squeeze(x, [axis for axis in p.axes if x.shape[x.axis(axis)] in (1, None)])
    if None in x.shape:
        g.warn("an axis of dynamic size stays even when it is 1, since ONNX needs one rank")
    return g.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])


@layer("concat", any_type=True)
def concat(g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    parts = g.alike(x, *others)
    rank = max(5 if p.sequenceConcat else 3, *(part.rank for part in parts))
    return g.concat([g.ranked(part, rank) for part in parts], -5 if p.sequenceConcat else -3)


@layer("concatND", any_type=True)
def concat_nd(g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    """Create ML joins `[1, 1]` and `[1]`, and Apple's compiler gives `[2, 1]` for that."""
    rank = max(part.rank for part in (x, *others))
    parts = [g.ranked(part, rank) if set(part.shape) == {1} else part for part in (x, *others)]
    return g.op("concat", values=g.alike(*parts), axis=p.axis, interleave=p.interleave or None)


@layer("stack", any_type=True)
def stack(g: Graph, p: Record, x: Tensor, *others: Tensor) -> Tensor:
    return g.concat([g.expand(part, [p.axis]) for part in g.alike(x, *others)], p.axis)


def _split(g: Graph, x: Tensor, axis: int, count: int) -> list[Tensor]:
    """Split an axis. The first parts are longer by one if the size does not divide."""
    if not 0 < count <= _MOST_PARTS:
        raise SourceError(f"it cannot have {count} parts", hint=DAMAGED)
    total, sizes = g.size(x, axis), list[Size]()
    for spare in reversed(range(count)):
        if isinstance(total, int):
            sizes.append((total + spare) // count)
        else:
            sizes.append(g.binary("floor_div", g.binary("add", total, spare), count))
    return g.multi("split", x=x, axis=axis, split_sizes=g.vector(sizes))


@layer("split")
def split(g: Graph, p: Record, x: Tensor) -> list[Tensor]:
    return _split(g, x, -3, p.nOutputs)


@layer("splitND", any_type=True)
def split_nd(g: Graph, p: Record, x: Tensor) -> list[Tensor]:
    if p.splitSizes:
        return g.multi("split", x=x, axis=p.axis, split_sizes=p.splitSizes)
    return _split(g, x, p.axis, p.numSplits)


@layer("sequenceRepeat")
def sequence_repeat(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op("tile", x=g.ranked(x, 5), reps=[p.nRepetitions or 1, 1, 1, 1, 1])


@layer("tile", any_type=True)
def tile(g: Graph, p: Record, x: Tensor, given: Tensor | None = None) -> Tensor:
    reps = g.entries(given) if given else p.reps
    return g.op("tile", x=x, reps=g.vector([*[1] * (x.rank - len(reps)), *reps]))


def _broadcast(g: Graph, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    x, reps = g.ranked(x, len(sizes)), list[Size]()
    for axis, (have, wanted) in enumerate(zip(x.shape, sizes, strict=True)):
        if have is None:
            reps.append(g.binary("floor_div", g.held(wanted), g.size(x, axis)))
        elif have == 1 or isinstance(wanted, Tensor) or wanted in (1, have):
            reps.append(wanted if have == 1 else 1)
        else:
            raise SourceError(f"cannot broadcast axis {axis} of {show(x.shape)} to {wanted}")
    return g.op("tile", x=x, reps=g.vector(reps))


@layer("broadcastToStatic")
def broadcast_static(g: Graph, p: Record, x: Tensor) -> Tensor:
    return _broadcast(g, x, p.targetShape)


@layer("broadcastToLike", any_type=True)
def broadcast_like(g: Graph, p: Record, x: Tensor, like: Tensor) -> Tensor:
    return _broadcast(g, x, g.sizes(like))


@layer("broadcastToDynamic", any_type=True)
def broadcast_dynamic(g: Graph, p: Record, x: Tensor, shape: Tensor) -> Tensor:
    return _broadcast(g, x, g.entries(shape))


@layer("constantPad", any_type=True)
def constant_pad(g: Graph, p: Record, x: Tensor, given: Tensor | None = None) -> Tensor:
    amounts = g.entries(given) if given else p.padAmounts
    if len(amounts) != 2 * x.rank:
        raise SourceError(f"{len(amounts)} amounts of padding do not fit {show(x.shape)}")
    if p.padToGivenOutputSizeMode:
        amounts = [
            target and g.binary("maximum", g.binary("sub", g.held(target), g.size(x, i // 2)), 0)
            for i, target in enumerate(amounts)
        ]
    return g.op("pad", x=g.floats(x), pad=g.vector(amounts), constant_val=p.value)
