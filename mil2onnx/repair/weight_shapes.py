"""The shape of a weight in a text that has lost its types, from the operator that uses it.

A shape is given only where one reading fits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from irsource.arrays import Array
from irsource.errors import SourceError
from mil2onnx.program import Statement

Shape = tuple[int, ...]


def shapes_at_use(
    statement: Statement,
    shapes: Mapping[str, Sequence[int | None]],
    constant: Callable[[str], Array | None],
) -> dict[str, Shape]:
    """The shape of each argument in `statement.unshaped`.

    `shapes` has the present shape of every tensor argument, the unshaped ones too, with None for
    a size that is not a number. `constant` gives an argument's contents by the argument's name,
    or None; it is asked only about small ones that are in `shapes`.
    """
    found = {}
    for name in statement.unshaped:
        use = _Use(statement, name, shapes, constant)
        rule = _RULES.get(statement.op)
        readings = list(dict.fromkeys(rule(use))) if rule else []
        readings = [shape for shape in readings if math.prod(shape) == use.count]
        if len(readings) != 1:
            raise _no_single_reading(use, readings)
        found[name] = readings[0]
    return found


@dataclass(frozen=True)
class _Use:
    statement: Statement
    name: str
    shapes: Mapping[str, Sequence[int | None]]
    constant: Callable[[str], Array | None]

    @property
    def count(self) -> int:
        return self.elements(self.name)

    def elements(self, name: str) -> int:
        """The element count of an argument, or 0 if it is absent or dynamic."""
        return math.prod(size or 0 for size in self.shapes.get(name, (0,)))

    def shape(self, name: str) -> Shape:
        """The shape of an argument, with 0 for unknown sizes.

        An absent or unshaped one has no axes.
        """
        known = () if name in self.statement.unshaped else self.shapes.get(name, ())
        return tuple(size or 0 for size in known)

    def size(self, name: str, axis: int) -> int:
        shape = self.shape(name)
        return shape[axis] if -len(shape) <= axis < len(shape) else 0

    def integers(self, name: str, *default: int) -> list[int]:
        array = self.constant(name) if name in self.shapes else None
        if array is None or array.dtype.kind not in "biu" or not array.size:
            return list(default)
        return [int(item) for item in array.reshape(-1)]

    def rest(self, *sizes: int) -> int:
        """The size that, with `sizes`, makes up the element count; 0 if there is none."""
        known = math.prod(sizes)
        return self.count // known if known > 0 else 0


def _no_single_reading(use: _Use, readings: Sequence[Shape]) -> SourceError:
    listed = " or ".join(str(list(shape)) for shape in readings[:4])
    others = ", ".join(
        f"`{name}` is {list(use.shapes[name])}" for name in ("x", "y") if use.shape(name)
    )
    verdict = f"could be {listed}" if readings else "fit no shape that follows from this use"
    return SourceError(
        f"the shape of `{use.name}` is lost, and its {use.count} elements {verdict}"
        + (f" ({others})" if others else ""),
        hint="this text has lost its types; check --input-shape, or get the original model.mil",
    )


def _vector(use: _Use) -> list[Shape]:
    return [(use.count,)]


def _flat(use: _Use) -> list[Shape]:
    """The shape of an operand that is only reshaped.

    Only the order of the elements matters, unless `shape` copies a size with 0.
    """
    return [] if use.name == "x" and 0 in use.integers("shape") else _vector(use)


def _divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def _factorings(number: int, parts: int) -> list[Shape]:
    if parts == 1:
        return [(number,)]
    return [
        (factor, *rest)
        for factor in _divisors(number)
        for rest in _factorings(number // factor, parts - 1)
    ]


def _kernels(use: _Use, volume: int) -> list[Shape]:
    """Kernels of `volume` taps. An axis of size 1 without padding admits only one tap."""
    spatial = use.shape("x")[2:]
    if not 1 <= len(spatial) <= 3 or volume < 1:
        return []
    kernels = _factorings(volume, len(spatial))
    mode = use.constant("pad_type") if "pad_type" in use.shapes else None
    if use.statement.op == "conv_transpose" or str(mode).lower().startswith("same"):
        return kernels
    pads = use.integers("pad") if str(mode).lower() == "custom" else []
    room = [size + sum(pads[2 * axis : 2 * axis + 2]) for axis, size in enumerate(spatial)]
    return [
        kernel
        for kernel in kernels
        if all(not size or k <= most for k, size, most in zip(kernel, spatial, room, strict=True))
    ]


def _convolution(use: _Use) -> list[Shape]:
    if use.name != "weight":
        return _vector(use) if use.name == "bias" else []
    channels, groups = use.size("x", 1), use.integers("groups", 1)[0]
    if groups < 1 or not channels or channels % groups:
        return []
    per_group = use.rest(channels)
    biases = use.elements("bias")
    readings: list[Shape] = []
    for outputs in [biases // groups] if biases else _divisors(per_group):
        transposed = use.statement.op == "conv_transpose"
        head = (channels, outputs) if transposed else (outputs * groups, channels // groups)
        readings += [(*head, *kernel) for kernel in _kernels(use, use.rest(*head))]
    return readings


def _linear(use: _Use) -> list[Shape]:
    if use.name != "weight":
        return _vector(use) if use.name == "bias" else []
    width = use.size("x", -1) or use.rest(use.elements("bias"))
    return [(use.rest(width), width)]


def _matmul(use: _Use) -> list[Shape]:
    """The shape of a constant factor, which is taken to be one matrix and not a batch."""
    other = "y" if use.name == "x" else "x"
    flipped = {name: use.integers(f"transpose_{name}", 0)[0] != 0 for name in "xy"}
    inner_is_last = {"x": not flipped["x"], "y": flipped["y"]}
    inner = use.size(other, -1 if inner_is_last[other] or len(use.shape(other)) == 1 else -2)
    return [(use.rest(inner), inner) if inner_is_last[use.name] else (inner, use.rest(inner))]


def _layer_norm(use: _Use) -> list[Shape]:
    shape = use.shape("x")
    axes = {axis % len(shape) for axis in use.integers("axes", *range(len(shape))) if shape}
    return _vector(use) if len(axes) == 1 else [tuple(shape[axis] for axis in sorted(axes))]


def _per_channel(use: _Use) -> list[Shape]:
    return [] if use.name in ("x", "input") else _vector(use)


def _broadcasts(shape: Shape, count: int) -> list[Shape]:
    """The ways of spreading `count` elements over whole axes of `shape`, without growing it."""
    axes = [axis for axis, size in enumerate(shape) if size > 1][:12]
    return [
        tuple(size if axis in chosen else 1 for axis, size in enumerate(shape))
        for length in range(len(axes) + 1)
        for chosen in combinations(axes, length)
        if math.prod(shape[axis] for axis in chosen) == count
    ]


def _elementwise(use: _Use) -> list[Shape]:
    others = [use.shape(name) for name in use.shapes if name != use.name]
    rank = max(map(len, others), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in others]
    joint = tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True))
    return _broadcasts(joint, use.count)


def _attention(use: _Use) -> list[Shape]:
    if use.name != "attn_mask":
        return []
    return _broadcasts((*use.shape("query")[:-1], use.size("key", -2)), use.count)


def _recurrent(use: _Use) -> list[Shape]:
    gates = {"rnn": 1, "gru": 3, "lstm": 4}[use.statement.op]
    rows = gates * math.isqrt(use.elements("weight_hh") // gates)
    if use.name.startswith("weight_"):
        return [(rows, use.rest(rows))]
    if use.name.startswith("initial_"):
        return [(use.size("x", 1), use.rest(use.size("x", 1)))]
    return [] if use.name == "x" else _vector(use)


_BROADCASTING = (
    "add sub mul real_div floor_div mod pow maximum minimum select logical_and logical_or "
    "logical_xor equal not_equal greater greater_equal less less_equal"
)
_PER_CHANNEL = "batch_norm instance_norm prelu softplus_parametric quantize dequantize"
_RULES: dict[str, Callable[[_Use], list[Shape]]] = {
    **dict.fromkeys(_BROADCASTING.split(), _elementwise),
    **dict.fromkeys(_PER_CHANNEL.split(), _per_channel),
    **dict.fromkeys(("conv", "conv_transpose"), _convolution),
    **dict.fromkeys(("rnn", "gru", "lstm"), _recurrent),
    "linear": _linear,
    "matmul": _matmul,
    "layer_norm": _layer_norm,
    "scaled_dot_product_attention": _attention,
    "reshape": _flat,
}
