"""Core ML's weight files. A record is checked when it is named; its data is read on demand."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.weights import Weight, read_array
from mil2onnx.containers.files import inside, read_bytes
from mil2onnx.literals import decode, stored_bits, stored_bytes
from mil2onnx.model import fixed_shape
from mil2onnx.program import DTYPES, SUB_BYTE_BITS, TensorType

# Mark, element code, size in bytes, offset of the data, unused bits in the last byte.
_RECORD = struct.Struct("<IIQQQ")
_MARK = 0xDEADBEEF
_ELEMENTS = {
    1: "fp16", 2: "fp32", 3: "uint8", 4: "int8", 5: "bf16", 6: "int16", 7: "uint16", 8: "int4",
    9: "uint1", 10: "uint2", 11: "uint4", 12: "uint3", 13: "uint6", 14: "int32", 15: "uint32",
    16: "fp8e4m3fn", 17: "fp8e5m2",
}  # fmt: skip
_OTHER_MODEL = "check that the weights and the program come from the same export of the model"


_WRONG_FILE = "the file is cut off or belongs to another model; copy the whole folder again"
_MOST_BLOBS = 1 << 20


def read_blob(path: Path, offset: int, declared: TensorType) -> tuple[str, Weight]:
    """The element type and the weight. Without a declared shape, it is a vector."""
    file_size = path.stat().st_size
    if offset + _RECORD.size > file_size:
        raise _cut_off(path, file_size, offset + _RECORD.size)
    mark, code, size, start, unused_bits = _RECORD.unpack(read_bytes(path, _RECORD.size, offset))
    if mark != _MARK or code not in _ELEMENTS:
        raise SourceError(f"{path} has no weight at offset {offset}", hint=_OTHER_MODEL)
    element = _ELEMENTS[code]
    if start + size > file_size:
        raise _cut_off(path, file_size, start + size)
    shape = fixed_shape(declared)
    if shape is None:
        spare = unused_bits % 8 if element in SUB_BYTE_BITS else 0
        shape = (max(8 * size - spare, 0) // stored_bits(element),)
    if declared.element not in (None, element) or stored_bytes(element, math.prod(shape)) != size:
        raise SourceError(
            f"{path} holds {size} bytes of {element} at offset {offset}, which is no {declared}",
            hint=_OTHER_MODEL,
        )
    return element, _lazy(path, start, size, element, shape)


def _cut_off(path: Path, size: int, needed: int) -> SourceError:
    return SourceError(
        f"{path} has {size} bytes, but this weight needs at least {needed}",
        hint="the file is cut off or belongs to another model; download it again",
    )


def _lazy(path: Path, start: int, size: int, element: str, shape: tuple[int, ...]) -> Weight:
    dtype, bits = DTYPES[element], SUB_BYTE_BITS.get(element)
    if stored_bits(element) == 8 * dtype.itemsize:
        return Weight.in_file(path, start, dtype, shape)

    def raw() -> Array:
        return read_array(path, start, np.dtype(np.uint8), (size,))

    def load() -> Array:
        return decode(raw(), element, math.prod(shape)).reshape(shape)

    return Weight(dtype, shape, load, bits, raw if bits else None)


def locate_files(paths: Collection[str], folder: Path, given: Path | None) -> dict[str, Path]:
    """Where `--weights` puts each weight file that it supplies."""
    if given is None:
        return {}
    if not given.exists():
        raise SourceError(f"--weights: {given} does not exist", hint="check the path")
    names = {path: _plain(path) for path in paths}
    distinct = set(names.values())
    if given.is_dir():
        repeats = Counter(Path(name).name for name in distinct)
        found = {path: _in_folder(given, name, repeats) for path, name in names.items()}
        supplied = {path: place for path, place in found.items() if place}
    else:
        fitting = {name for name in distinct if Path(name).name == given.name}
        lacking = {name for name in distinct if not (folder / name).exists()}
        chosen = next((few for few in (distinct, fitting, lacking) if len(few) == 1), set())
        supplied = {path: given for path, name in names.items() if name in chosen}
    if paths and not supplied:
        listed = ", ".join(sorted(distinct)[:8])
        raise SourceError(
            f"--weights: cannot match {given} to the weight files of this model",
            hint=f"give a folder that holds {listed}",
        )
    return supplied


def _plain(path: str) -> str:
    """Normalize a weight's path. Of one that leaves the model's folder, only the name is kept."""
    try:
        return inside(path)
    except SourceError:
        return inside(path.replace("\\", "/").rpartition("/")[2])


def _in_folder(folder: Path, name: str, repeats: Counter[str]) -> Path | None:
    places = [folder / name, folder / "Data/com.apple.CoreML" / name]
    if repeats[Path(name).name] == 1:
        places.append(folder / Path(name).name)
    return next((place for place in places if place.is_file()), None)


def read_espresso_blob(path: Path, blob: int, declared: TensorType) -> tuple[str, Weight]:
    """The element type and the weight of a blob in model.espresso.weights.

    The file holds a count, an (id, bytes) pair for each blob, and the blobs end to end. It records
    neither types nor shapes.
    """
    element, shape = declared.element or "fp32", fixed_shape(declared) or ()
    count, file_size = int.from_bytes(read_bytes(path, 8), "little"), path.stat().st_size
    start = 8 + 16 * count
    if count > _MOST_BLOBS or start > file_size:
        raise SourceError(f"{path} has no table of weights", hint=_WRONG_FILE)
    ids, sizes = np.frombuffer(read_bytes(path, 16 * count, 8), "<u8").reshape(-1, 2).T.tolist()
    if blob not in ids:
        raise SourceError(f"{path} has no blob {blob}", hint=_WRONG_FILE)
    start, size = start + sum(sizes[: ids.index(blob)]), sizes[ids.index(blob)]
    if start + size > file_size:
        message = f"{path} has {file_size} bytes, but blob {blob} needs {start + size}"
        raise SourceError(message, hint=_WRONG_FILE)
    needed = math.prod(shape) * DTYPES[element].itemsize
    if size not in (needed, 4 * needed):  # Early compilers took a bias's bytes for its elements.
        message = f"blob {blob} of {path} has {size} bytes, which is no {declared}"
        raise SourceError(message, hint=_WRONG_FILE)
    return element, Weight.in_file(path, start, DTYPES[element], shape)
