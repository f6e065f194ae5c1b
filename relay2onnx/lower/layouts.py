"""Moves between Relay's layouts (`NHWC`, `NCHW4c`, `OIHW2i3o`) and the plain ones of ONNX."""

from __future__ import annotations

from dataclasses import dataclass

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from relay2onnx.layouts import layout_parts
from relay2onnx.lower.registry import op


@dataclass(frozen=True)
class Layout:
    """A parsed layout string.

    `letters` has one letter per axis. A small one is an inner part of its capital's axis.
    """

    letters: str
    blocks: dict[str, int]

    @classmethod
    def parse(cls, text: str, plain: str) -> Layout:
        parts = layout_parts(text)
        if sorted(axis for axis, block in parts if not block) != sorted(plain):
            raise SourceError(f"`{text}` is not a layout of the axes {plain}")
        letters = "".join(axis.lower() if block else axis for axis, block in parts)
        blocks = {axis: block for axis, block in parts if block}
        return cls(letters, blocks)

    def grouped(self, plain: str) -> str:
        """The letters in the order of `plain`, each inner part after its outer one."""
        return "".join(axis + axis.lower() * (axis in self.blocks) for axis in plain)


def spatial_letters(count: int) -> str:
    if not 1 <= count <= 3:
        raise SourceError(f"there must be 1 to 3 spatial axes, not {count}")
    return "DHW"[-count:]


def to_plain(b: Builder, x: Value, layout: str, plain: str) -> Value:
    """Convert `x` from `layout` to the unblocked layout `plain`."""
    found = Layout.parse(layout, plain)
    sizes = dict(zip(found.letters, x.dims, strict=False))
    if x.rank != len(found.letters) or any(
        d.differ(sizes[axis.lower()], block) for axis, block in found.blocks.items()
    ):
        raise SourceError(f"shape {d.show(x.dims)} does not fit the layout `{layout}`")
    x = b.transpose(x, map(found.letters.index, found.grouped(plain)))
    return b.reshape(x, [sizes[axis] * found.blocks.get(axis, 1) for axis in plain])


def from_plain(b: Builder, x: Value, layout: str, plain: str) -> Value:
    """The reverse of `to_plain`. A last block that is not full is filled with zeros."""
    found = Layout.parse(layout, plain)
    split: list[Dim] = []
    missing: list[Dim] = []
    for axis, size in zip(plain, x.dims, strict=True):
        block = found.blocks.get(axis, 1)
        count = d.ceil_div(size, block)
        split += [count, block] if axis in found.blocks else [size]
        missing.append(count * block - size)
    if any(amount != 0 for amount in missing):
        x = b.Pad(x, [0] * x.rank + missing)
    return b.transpose(b.reshape(x, split), map(found.grouped(plain).index, found.letters))


@dataclass(frozen=True)
class Image:
    """The layout of an operator's data, which is channels first where the text gives none."""

    layout: str
    plain: str

    @classmethod
    def of(cls, layout: str | None, spatial: int) -> Image:
        plain = "NC" + spatial_letters(spatial)
        return cls(layout or plain, plain)

    @classmethod
    def holding(cls, x: Value, layout: str | None) -> Image:
        """The layout of `x`, where the attributes do not give the number of spatial axes."""
        return cls.of(layout, (sum(map(str.isupper, layout)) if layout else x.rank) - 2)

    @property
    def spatial(self) -> int:
        return len(self.plain) - 2

    def enter(self, b: Builder, x: Value) -> Value:
        return to_plain(b, x, self.layout, self.plain)

    def leave(self, b: Builder, x: Value, layout: str | None = None) -> Value:
        return from_plain(b, x, layout or self.layout, self.plain)


@op("layout_transform")
def layout_transform(b: Builder, data: Value, *, src_layout: str, dst_layout: str) -> Value:
    if src_layout == dst_layout:
        return data
    # Where both are blocked or neither is, any order of the plain axes will do.
    unblocked = src_layout if src_layout.isupper() else dst_layout
    plain = "".join(dict.fromkeys(filter(str.isupper, unblocked)))
    return from_plain(b, to_plain(b, data, src_layout, plain), dst_layout, plain)
