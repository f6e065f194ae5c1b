"""MODEL.onnx.json: a model's metadata for JavaScript, which cannot read it from the model."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

# The entry of a model's metadata that holds our document.
_KEY = "ir2onnx"
# Git and formatters may change the white space, and editors may add a byte order mark.
_START = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"producer":\s*"ir2onnx",')


def path_of(model: Path) -> Path:
    return model.with_name(f"{model.name}.json")


def is_ours(path: Path) -> bool:
    """Whether `path` is a metadata file that we wrote. Other tools use such names too."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return bool(_START.match(stream.read(64)))
    return False


def document(model: onnx.ModelProto, file: Path | None) -> bytes:
    """The model's metadata, with the types of its inputs and outputs, and the digest of `file`."""
    texts = {entry.key: entry.value for entry in model.metadata_props}
    facts = {"producer": "ir2onnx", **json.loads(texts.get(_KEY, "{}"))}
    for side, values in ("inputs", model.graph.input), ("outputs", model.graph.output):
        stated = {entry["name"]: entry for entry in facts.get(side, ())}
        facts[side] = [described(value) | stated.get(value.name, {}) for value in values]
    if file:
        with file.open("rb") as stream:
            facts["sha256"] = hashlib.file_digest(stream, "sha256").hexdigest()
    return json.dumps(facts, indent=2).encode() + b"\n"


def described(value: onnx.ValueInfoProto) -> dict[str, Any]:
    """The name, element type and shape of an input or output, as plain data."""
    tensor = value.type.tensor_type
    sizes = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    # The models of other tools may also have a sequence or a map.
    kind = (value.type.WhichOneof("value") or "unknown").removesuffix("_type")
    dtype = element_name(tensor.elem_type) if kind == "tensor" else kind
    return {"name": value.name, "dtype": dtype, "shape": sizes}


def element_name(element: int) -> str:
    if element not in onnx.helper.get_all_tensor_dtypes():
        return "unknown"
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    return "string" if dtype.kind == "O" else dtype.name
