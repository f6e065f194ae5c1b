"""The compiled layers that only move elements. `layers.py` says what counts as confirmed."""

from __future__ import annotations

from collections.abc import Callable

from mil2onnx.espresso.attributes import (
    AXES,
    UNCONFIRMED,
    Attributes,
    Operands,
    SourceLayer,
    source_layer,
)

_MOST_PARTS = 128


def transpose(a: Attributes, x: Operands) -> list[SourceLayer]:
    order = [4 - a.integer(f"axis_{axis}") for axis in AXES]
    absent = 5 - len(x.shape)
    if order[:absent] != list(range(absent)):
        a.fault(f"moving an axis beyond its rank {UNCONFIRMED}")
    if not absent and order[1] == 1:
        return source_layer("permute", axis=[max(axis - 1, 0) for axis in (order[0], *order[2:])])
    return source_layer("transpose", axes=[axis - absent for axis in order[absent:]])


def reshape(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(dynamic_shape=0, version=1)
    steps, batch, *sizes = (a.integer(f"dst_{axis}", 0 if axis == "n" else None) for axis in AXES)
    # The order of the elements is the same in every mode where only the channels are long.
    if list(x.shape[-2:]) == sizes[1:] == [1, 1]:
        a.flag("mode")
    a.only(mode=0)
    if rank := a.integer("dst_nd_rank", 0):
        return source_layer("reshapeStatic", targetShape=[steps, batch, *sizes][-rank:])
    if batch:
        a.fault(f"`dst_n` {batch} {UNCONFIRMED}")
    return source_layer("reshape", targetShape=[steps, *sizes])


def flatten(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(nd_axis=0)
    return source_layer("flatten", mode=a.choice("mode", {0: "CHANNEL_FIRST", 1: "CHANNEL_LAST"}))


def _axes(a: Attributes) -> list[int]:
    a.only(nd_axis=0)
    count = a.choice("size_of_axes", {count: count for count in range(6)})
    return [a.integer(f"axes_{index}") for index in range(count)]


def squeeze(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(version=1)
    return source_layer("squeeze", axes=_axes(a), squeezeAll=a.flag("squeeze_all"))


def slice_(a: Attributes, x: Operands) -> list[SourceLayer]:
    axis = a.choice("axis", {0: "W", 1: "H", 2: "C"})
    return source_layer(
        "slice", startIndex=a.integer("start"), endIndex=a.integer("end"), axis=axis
    )


def general_slice(a: Attributes, x: Operands) -> list[SourceLayer]:
    """A slice whose letters stand for positions: `w` is the first axis, and `h` the second."""
    a.only(use_static_sizes=0)
    for axis in AXES:
        a.only(**{f"stride_{axis}": 1, f"static_sizes_{axis}": 0})
    names = {
        "beginIds": "begin",
        "endIds": "end",
        "beginMasks": "begin_mask",
        "endMasks": "end_mask",
    }
    lists = {
        key: [a.integer(f"{name}_{axis}") for axis in AXES[::-1]] for key, name in names.items()
    }
    lists["squeezeMasks"] = [a.flag(f"squeeze_mask_{axis}") for axis in AXES[::-1]]
    return source_layer("sliceStatic", **lists)


def split(a: Attributes, x: Operands) -> list[SourceLayer]:
    """Each `begin_N` is the size of a part. Without any, the parts are equal."""
    sizes = [a.integer(f"begin_{index}", 0) for index in range(x.results)]
    a.only(**{f"begin_{index}": 0 for index in range(x.results, _MOST_PARTS)})
    return source_layer(
        "splitND", axis=a.integer("nd_axis"), numSplits=x.results, splitSizes=sizes * any(sizes)
    )


def general_concat(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.choice("nd_mode", {1: True}, 0)
    return source_layer("concatND", axis=a.integer("axis"))


def sequence_concat(a: Attributes, x: Operands) -> list[SourceLayer]:
    a.only(simple_concat=1)
    return source_layer("concat", sequenceConcat=True)


VIEWS: dict[str, Callable[[Attributes, Operands], list[SourceLayer]]] = {
    "concat": lambda a, x: source_layer("concat"),
    "expand_dims": lambda a, x: source_layer("expandDims", axes=_axes(a)),
    "flatten": flatten,
    "general_concat": general_concat,
    "general_slice": general_slice,
    "reshape": reshape,
    "sequence_concat": sequence_concat,
    "slice": slice_,
    "split_nd": split,
    "squeeze": squeeze,
    "stack_nd": lambda a, x: source_layer("stack", axis=a.integer("nd_axis")),
    "transpose": transpose,
}
