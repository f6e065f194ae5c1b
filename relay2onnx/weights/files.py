"""Lists the tensors of a `.params`, `.npz` or `.safetensors` file without loading them."""

from __future__ import annotations

import lzma
import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from irsource.arrays import Array, DType
from irsource.errors import SourceError, located
from irsource.limits import MAX_ARCHIVE_BYTES
from irsource.weights import LFS_HINT, Weight, is_lfs_pointer, read_array
from relay2onnx.dtypes import DTYPES
from relay2onnx.tensor_header import (
    LONGEST_HEADER,
    checked_byte_count,
    damaged,
    tensor_header,
)

_PARAMS_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)
_LOCAL_ZIP_HEADER = struct.Struct("<26xHH")
_SAFETENSORS_DTYPES = {
    "BOOL": DTYPES["bool"],
    **{
        f"{name[0].upper()}{8 * dtype.itemsize}": dtype
        for name, dtype in DTYPES.items()
        if dtype.kind != "b"
    },
}
# What the libraries raise on damaged archives and headers.
_DAMAGE = (
    SafetensorError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    tokenize.TokenError,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def read_weights(path: Path) -> dict[str, Weight]:
    """List the tensors of a weight file by name.

    The kind of file is told by its first bytes, so its name does not matter.
    """
    with _reading(path), path.open("rb") as file:
        head = file.read(64)
        size = file.seek(0, 2)
        if head.startswith(_PARAMS_MAGIC):
            return _params(path, file, size)
        if head.startswith(b"PK") and head[8:9] != b"{":
            return _npz(path, file, size)
        if head[8:9] == b"{":
            return _safetensors(path)
        if is_lfs_pointer(head):
            raise SourceError("it is a Git LFS pointer", hint=LFS_HINT)
        raise SourceError(
            "it is not a .params, .npz or .safetensors file",
            hint="save the arrays by name with `numpy.savez`; a pickle is never opened",
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with located(None, f"cannot read weights from {path}"):
        try:
            yield
        except OSError as error:
            hint = "pass a .params, .npz or .safetensors file to --weights"
            raise SourceError(error.strerror or str(error), hint=hint) from None
        except MemoryError:
            raise SourceError("a tensor does not fit in memory") from None
        except _DAMAGE as error:
            raise damaged(f"{type(error).__name__}: {error}") from None


def _count(file: BinaryIO, size: int) -> int:
    """Read a length or a number of entries, neither of which can exceed the size of the file."""
    count: int = struct.unpack("<Q", file.read(8))[0]
    if count > size:
        raise damaged(f"it claims {count} entries or bytes, but has {size} bytes in all")
    return count


def _params(path: Path, file: BinaryIO, size: int) -> dict[str, Weight]:
    file.seek(16)
    names = [file.read(_count(file, size)).decode() for _ in range(_count(file, size))]
    if _count(file, size) != len(names):
        raise damaged("it does not hold one tensor for each name")
    weights = {}
    for name in names:
        start = file.tell()
        header = tensor_header(file.read(LONGEST_HEADER))
        if file.seek(start + header.length + header.byte_count) > size:
            raise damaged(f"it ends inside `{name}`")
        weights[name] = Weight.in_file(path, start + header.length, header.dtype, header.shape)
    return weights


def _safetensors(path: Path) -> dict[str, Weight]:
    def load(name: str) -> Array:
        with _reading(path), safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(name))

    weights = {}
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            header = file.get_slice(name)
            if (dtype := _SAFETENSORS_DTYPES.get(header.get_dtype())) is None:
                raise _unsupported_type(name, header.get_dtype())
            weights[name] = Weight(dtype, tuple(header.get_shape()), partial(load, name))
            checked_byte_count(dtype, weights[name].shape)
    return weights


def _unsupported_type(name: str, dtype: object) -> SourceError:
    return SourceError(
        f"`{name}` has the element type {dtype}, which is not supported",
        hint="save it with the type that the program declares",
    )


def _npz(path: Path, file: BinaryIO, size: int) -> dict[str, Weight]:
    with zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        if not members and archive.infolist():
            raise SourceError(
                "it is a zip file, but holds no NumPy arrays",
                hint="a PyTorch checkpoint is a pickle, which is never opened; "
                "save its tensors with `numpy.savez` or as .safetensors",
            )
        if sum(info.file_size for info in members) > MAX_ARCHIVE_BYTES:
            raise SourceError(f"it unpacks to more than the limit of {MAX_ARCHIVE_BYTES} bytes")
        return {
            info.filename[:-4]: _npz_member(path, file, size, archive, info) for info in members
        }


def _npy_header(member: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, DType]:
    npy: Any = np.lib.format  # Not every NumPy has annotations for it.
    read = (
        npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    )
    with warnings.catch_warnings(action="ignore"):
        shape, fortran_order, dtype = read(member)
    if dtype.hasobject:
        raise SourceError(
            f"`{name}` is an array of Python objects, and pickles are never opened",
            hint="save each tensor as a plain array: `numpy.savez(file, name=tensor.numpy())`",
        )
    if dtype.name not in DTYPES:
        raise _unsupported_type(name, dtype)
    return tuple(map(int, shape)), fortran_order, dtype


def _npz_member(
    path: Path, file: BinaryIO, size: int, archive: zipfile.ZipFile, info: zipfile.ZipInfo
) -> Weight:
    with archive.open(info) as member:
        shape, fortran_order, dtype = _npy_header(member, info.filename[:-4])
        skipped = member.tell()
    file.seek(info.header_offset)
    name_and_extra = sum(_LOCAL_ZIP_HEADER.unpack(file.read(_LOCAL_ZIP_HEADER.size)))
    offset = file.tell() + name_and_extra + skipped
    byte_count = checked_byte_count(dtype, shape)
    is_stored = info.compress_type == zipfile.ZIP_STORED
    if skipped + byte_count != info.file_size or (is_stored and offset + byte_count > size):
        raise damaged(f"`{info.filename}` does not hold the bytes that its shape needs")
    stored_shape = shape[::-1] if fortran_order else shape

    def load() -> Array:
        if is_stored:
            array = read_array(path, offset, dtype, stored_shape)
        else:
            with _reading(path), zipfile.ZipFile(path) as reopened:
                data = reopened.read(info.filename)
                array = np.frombuffer(data, dtype, offset=skipped).reshape(stored_shape)
        return (array.T if fortran_order else array).astype(dtype.name, copy=False)

    return Weight(DTYPES[dtype.name], shape, load)
