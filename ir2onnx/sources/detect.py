"""Tells what a file is from its content, whatever its name."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from irsource.archive import is_archive
from irsource.errors import SourceError
from irsource.protobuf import map_file, read_varint
from irsource.source import Source
from irsource.text.decoding import read_text
from irsource.text.tvm_json import PICKLE, json_start, pickled_modules
from irsource.text.unwrap import MIL_START, RELAY_START, unwrap
from irsource.weights import LFS_HINT, is_lfs_pointer

Kind = Literal["mil", "relay", "onnx", "archive"]

_HEAD_BYTES = 1 << 16
_START = rf"(?P<mil>{MIL_START})|(?P<relay>{RELAY_START})"
# From the surest sign to the weakest: prose may quote a start, and a bare expression has none.
_SIGNS = (
    re.compile(rf"^[ \t]*+(?:{_START})", re.MULTILINE),
    re.compile(_START),
    re.compile(r"^[ \t]*+(?P<relay>v0\.0\.\d\s|%\d+ = [a-z_][\w.]*\(|let %)", re.MULTILINE),
)
_ONNX_GRAPH_FIELD = 7
_FIRST_COREML_MODEL_FIELD = 200

_WANTED = "give a Core ML model (.mlmodelc, .mlpackage, model.mil) or a Relay module (text or JSON)"
_AS_WEIGHTS = "give the program as the source, and this file with --weights"
_FROM_PYTORCH = "export it with torch.onnx.export; ir2onnx never unpickles a file"
_FROM_TVM = (
    "its operators are now compiled code, which only TVM's runtime can run. Look for what it was "
    "built from: a module saved as JSON, a TVMCModel or Model Library Format .tar, the original "
    "model, or its Relay text, which can take the built .params file as --weights"
)
_FROM_PICKLE = (
    "it holds no Relay module, and ir2onnx never unpickles a file; "
    "export a PyTorch model with torch.onnx.export"
)
_OTHER_FILES = (
    (PICKLE.pattern, "a Python pickle, such as a PyTorch checkpoint", _FROM_PICKLE),
    (rb"\x93NUMPY", "a NumPy array", _WANTED),
    (rb"\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7", "a TVM parameter file", _AS_WEIGHTS),
    (rb".{64}\xef\xbe\xad\xde", "a Core ML weight file", _AS_WEIGHTS),
    (rb'.{4}\0{4}\{"', "a safetensors file", _AS_WEIGHTS),
    (rb".{4}TFL3", "a TensorFlow Lite model", _WANTED),
    (rb"GGUF", "a GGUF model", _WANTED),
    (rb"\x89HDF", "an HDF5 file", _WANTED),
    (rb"\x7fELF", "a compiled library", _FROM_TVM),
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "an archive other than zip or tar", "unpack it first"),
)
_GRAPH_JSON = r'"arg_nodes"\s*:|"op"\s*:\s*"tvm_op"'
_LIBRARY_SUFFIXES = (".so", ".dylib", ".dll", ".o", ".ro", ".tar", ".wasm")
_OTHER_TEXTS = (
    (
        r"\bR\.(?:function|Tensor)\b|@relax\.",
        "a TVM Relax module",
        "Relax is a different language from Relay; export the original model to ONNX instead",
    ),
    (r"\bT\.prim_func\b|\bprimfn\(", "a TVM TIR function", _FROM_TVM),
    (_GRAPH_JSON, "the graph JSON of a compiled TVM module", _FROM_TVM),
    (r'"type_key"\s*:', "a part of TVM's JSON, without its start", "get the whole file"),
    (
        r"^\w++\[CoreML\d\]\(",
        "what coremltools prints for a program, which leaves the constants out",
        "save the model as an .mlpackage, and give that",
    ),
    (r"^graph\(%", "a TorchScript graph", _FROM_PYTORCH),
    (r"\bfunc\.func\b", "an MLIR module", _WANTED),
)


def kind_of(path: Path) -> Kind:
    """Classify a file by its content, or raise an error that says what it is instead."""
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(b"\x08") and (kind := _protobuf_kind(map_file(path))):
        return kind
    if is_archive(head):
        _refuse_other_zips(path)
        return "archive"
    if PICKLE.match(head) and pickled_modules(path):
        return "relay"
    for mark, what, hint in _OTHER_FILES:
        if re.match(mark, head, re.DOTALL):
            raise _refusal(path, what, hint)
    if is_lfs_pointer(head):
        raise _refusal(path, "a Git LFS pointer", LFS_HINT)
    return _text_kind(path, read_text(path, str(path)))


def refuse_core_ai(path: Path) -> None:
    if path.suffix.lower() in (".aimodel", ".aimodelc"):
        hint = (
            "Core AI is a different format from Core ML; look for an .mlpackage of the same model, "
            "or export the original one with torch.onnx.export"
        )
        raise _refusal(path, "a model in Apple's Core AI format", hint)


def refuse_compiled(folder: Path, files: Sequence[Path]) -> None:
    """Refuse a tvmc package or a deploy folder: a library, graph JSON and parameters."""
    names = {file.name for file in files}
    if {"mod.json", "mod.params"} <= names or names == {"lib.so"} or names == {"lib.tar"}:
        raise _refusal(folder, "a package from `tvmc compile`", _FROM_TVM)
    has_library = any(name.endswith(_LIBRARY_SUFFIXES) for name in names)
    if has_library and any(name.endswith((".params", ".ro")) for name in names):
        raise _refusal(folder, "a model that TVM has compiled for deployment", _FROM_TVM)
    if {"lib0.o", "devc.o"} <= names or {"lib0.c", "devc.c"} <= names:
        raise _refusal(folder, "a library that TVM has compiled", _FROM_TVM)


def _text_kind(path: Path, whole: str) -> Kind:
    head = whole[:_HEAD_BYTES]
    if json_start(head) is not None:
        return "relay"
    found = _SIGNS[0].search(unwrap(Source("", head)).text)
    if not found:
        text = unwrap(Source("", whole)).text
        found = _SIGNS[0].search(text) or _SIGNS[1].search(text)
        for pattern, what, hint in () if found else _OTHER_TEXTS:
            if re.search(pattern, head, re.MULTILINE):
                raise _refusal(path, what, hint)
        found = found or _SIGNS[2].search(text)
    if not found:
        raise SourceError(f"{path} holds neither a MIL program nor a Relay module", hint=_WANTED)
    return "relay" if found["relay"] else "mil"


def _protobuf_kind(data: memoryview) -> Kind | None:
    """Tell ONNX from Core ML by the field that holds the network, even if the file is cut off."""
    at = 0
    with suppress(SourceError):
        for _ in range(16):
            key, at = read_varint(data, at)
            size, at = read_varint(data, at)
            field, wire_type = divmod(key, 8)
            if wire_type not in (0, 2) or field == 0:
                return None
            if wire_type == 2:
                if field == _ONNX_GRAPH_FIELD:
                    return "onnx"
                if field >= _FIRST_COREML_MODEL_FIELD:
                    return "mil"
                at += size
    return None


def _refuse_other_zips(path: Path) -> None:
    """Refuse the zip files of PyTorch and NumPy, without unpacking them."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, RuntimeError):
        return
    if any(re.fullmatch(r"[^/]+/data\.pkl", name) for name in names):
        raise _refusal(path, "a PyTorch or TorchScript file", _FROM_PYTORCH)
    if names and all(name.endswith(".npy") for name in names):
        raise _refusal(path, "a NumPy archive", _AS_WEIGHTS)


def _refusal(path: Path, what: str, hint: str) -> SourceError:
    return SourceError(f"{path} is {what}, not a MIL program or a Relay module", hint=hint)
