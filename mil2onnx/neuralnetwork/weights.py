"""A layer's weights. They stay in their file, and as compressed as they are there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from irsource.arrays import Array
from irsource.errors import DAMAGED, SourceError
from irsource.packing import pack_bits, unpack_bits
from irsource.weights import Weight
from mil2onnx.model import absent_blob, checked_shape
from mil2onnx.neuralnetwork.evaluation import MOST_ITEMS
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.program import DTYPES, Blob, TensorType
from mil2onnx.proto.records import Record

_SCALED = "constexpr_blockwise_shift_scale"
_FIELDS = {
    "floatValue": "fp32",
    "float16Value": "fp16",
    "rawValue": "uint8",
    "int8RawValue": "int8",
}


@dataclass(frozen=True)
class External:
    """Stands for a `Weights` record where the tensor is a blob of a weight file.

    The tensor is `part` of `parts` equal ones, which lie end to end or are `interleaved`.
    """

    path: str
    offset: int
    element: str
    part: int = 0
    parts: int = 1
    interleaved: bool = False


@dataclass(frozen=True)
class ExternalCodes:
    """8-bit codes in a weight file, with a scale and a bias for each output channel."""

    codes: External
    scale: External
    bias: External


def weight(
    g: Graph, owner: Record, field: str, shape: Sequence[int], *channels: Sequence[int]
) -> Tensor:
    """The fp32 tensor in a field. `channels` are further shapes that its scales may have."""
    shape = tuple(shape)
    checked_shape(shape)
    stored, name = getattr(owner, field), f"{g.layer_name}_{field}"
    if isinstance(stored, External):
        return _external(g, stored, name, shape)
    if isinstance(stored, ExternalCodes):
        rows = (shape[0], *[1] * len(shape[1:]))
        codes = _external(g, stored.codes, name, shape)
        scaled = g.op(_SCALED, data=codes, scale=_external(g, stored.scale, f"{name}_scale", rows))
        return g.op("add", x=scaled, y=_external(g, stored.bias, f"{name}_bias", rows))
    given = [key for key in _FIELDS if len(getattr(stored, key))]
    if len(given) != 1:
        raise SourceError(f"`{field}` has {len(given)} lists of values, not one", hint=DAMAGED)
    data, element = getattr(stored, given[0]), _FIELDS[given[0]]
    is_float = element.startswith("fp")
    bits = 8 * DTYPES[element].itemsize if element != "uint8" else stored.quantization.numberOfBits
    if not is_float and not 1 <= bits <= 8:
        raise SourceError(f"`{field}` has codes of {bits} bits", hint=DAMAGED)
    if len(data) != -(-math.prod(shape) * bits // 8):
        raise SourceError(
            f"`{field}` has {len(data) * 8 // bits} values, but its shape is {list(shape)}",
            hint=DAMAGED,
        )
    values = _stored(g, data, name, element, shape, bits)
    if is_float:
        return _widened(g, values)
    quantization = stored.quantization
    if quantization.choice("linearQuantization", "lookupTableQuantization") == "linearQuantization":
        return _linear(g, values, quantization.linearQuantization, shape, channels)
    table = quantization.lookupTableQuantization.floatValue
    if len(table) != 4 << bits or element != "uint8":
        raise SourceError(f"the table of `{field}` does not fit its codes", hint=DAMAGED)
    lut = _stored(g, table, f"{name}_lut", "fp32", (*[1] * len(shape), 1 << bits, 1), 32)
    return g.op("constexpr_lut_to_dense", indices=values, lut=lut)


def holds_one(stored: Record) -> bool:
    """Whether a parameter that may have a value for each channel has just one."""
    bits = stored.quantization.numberOfBits
    raw = bits == 8 or len(stored.quantization.linearQuantization.scale) == 4
    return (
        len(stored.floatValue) == 4
        or len(stored.float16Value) == 2
        or (len(stored.rawValue) == 1 and raw)
    )


def _constant(g: Graph, blob: Blob, name: str) -> Tensor:
    assert blob.type.element
    result = Tensor(blob.weight.shape, blob.type.element, name=name)
    return g.append("const", {"val": blob}, [result])[0]


def _widened(g: Graph, values: Tensor) -> Tensor:
    if values.element != "fp16":
        return values
    wide = g.op("constexpr_cast", source_val=values, output_dtype="fp32")
    wide.items = values.items
    return wide


def _external(g: Graph, stored: External, name: str, shape: tuple[int, ...]) -> Tensor:
    whole = shape
    if stored.parts > 1:
        whole = (*shape, stored.parts) if stored.interleaved else (stored.parts, *shape)
    blob = absent_blob(stored.path, stored.offset, TensorType(stored.element, whole), g.span)
    values = _widened(g, _constant(g, blob, name))
    if stored.parts == 1:
        return values
    axis = -1 if stored.interleaved else 0
    return g.squeeze(g.slice(values, axis, stored.part, stored.part + 1), [axis])


def _stored(
    g: Graph, data: memoryview, name: str, element: str, shape: tuple[int, ...], bits: int
) -> Tensor:
    dtype, kept = DTYPES[element], shape if bits >= 8 else (len(data),)
    mapping = data.obj
    if isinstance(mapping, np.memmap) and mapping.filename:
        offset = np.frombuffer(data, np.uint8).ctypes.data - mapping.ctypes.data
        path, found = (
            str(mapping.filename),
            Weight.in_file(Path(mapping.filename), offset, dtype, kept),
        )
    else:  # Protobuf allows a list in pieces, which had to be joined.
        found = Weight.of(np.frombuffer(data, dtype).reshape(kept))
        path, offset = name, id(found)
    if bits < 8:
        found = _codes(found, bits, shape)
    values = _constant(g, Blob(path, offset, TensorType(element, shape), g.span, found), name)
    if dtype.kind == "f" and found.size <= MOST_ITEMS:
        values.items = np.frombuffer(data, dtype).astype(float).reshape(shape)
    return values


@cache
def _mirror(bits: int) -> bytes:
    """For each byte, its lowest `bits` bits in reverse order."""
    return bytes(int(f"{byte:08b}"[::-1][:bits], 2) for byte in range(256))


def _mirrored(values: Array, bits: int) -> Array:
    return np.frombuffer(values.tobytes().translate(_mirror(bits)), np.uint8)


def _codes(stream: Weight, bits: int, shape: tuple[int, ...]) -> Weight:
    """A layer's quantized codes, as a weight that is unpacked on demand.

    A layer's stream starts at the high bit of each byte, and MIL's at the low bit.
    """

    def load() -> Array:
        codes = unpack_bits(_mirrored(stream.load(), 8), bits, math.prod(shape))
        return _mirrored(codes, bits).reshape(shape)

    return Weight(stream.dtype, shape, load, bits, lambda: pack_bits(load(), bits))


def _linear(
    g: Graph,
    codes: Tensor,
    linear: Record,
    shape: tuple[int, ...],
    channels: Sequence[Sequence[int]],
) -> Tensor:
    """Dequantize codes as `code * scale + bias`."""
    ones = (1,) * len(shape)
    layouts = [ones, *map(tuple, channels or [(shape[0], *ones[1:]), shape])]
    layout = next((found for found in layouts if 4 * math.prod(found) == len(linear.scale)), None)
    if layout is None or len(linear.bias) not in (0, len(linear.scale)):
        raise SourceError(
            f"{len(linear.scale) // 4} scales and {len(linear.bias) // 4} biases do not fit "
            f"a weight of shape {list(shape)}",
            hint=DAMAGED,
        )
    scale = _stored(g, linear.scale, f"{codes.name}_scale", "fp32", layout, 32)
    bias = np.frombuffer(linear.bias, "<f4")
    if not bias.any():
        return g.op(_SCALED, data=codes, scale=scale)
    with np.errstate(all="ignore"):
        offsets = np.where(bias == 0, 0, -bias / np.frombuffer(linear.scale, "<f4")).reshape(layout)
    if not np.isfinite(offsets).all():  # A channel of equal values has the scale 0.
        scaled = g.op(_SCALED, data=codes, scale=scale)
        blocks = [layout[0], shape[0] // layout[0], *shape[1:]]
        shift = _stored(
            g, linear.bias, f"{codes.name}_bias", "fp32", (layout[0], 1, *layout[1:]), 32
        )
        return g.reshape(g.op("add", x=g.reshape(scaled, blocks), y=shift), shape)
    is_whole = codes.element == "uint8" and np.isin(offsets, np.arange(256)).all()
    element = "uint8" if is_whole else "fp32"
    data = memoryview(offsets.astype(DTYPES[element]).tobytes())
    offset = _stored(g, data, f"{codes.name}_offset", element, layout, 8)
    return g.op(_SCALED, data=codes, scale=scale, offset=offset)
