"""Refuses a model whose data file was written for another model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ir2onnx import metadata
from irsource.errors import SourceError
from onnxgen.output.data_file import HEADER_BYTES, KEY, external_extents, stored_digest

_HINT = (
    "a model and its data file belong together, and the data file must keep its name; "
    "restore the one that was written with this model, or convert the source again"
)


def check_loaded_pair(path: Path, properties: Mapping[str, str]) -> None:
    """The quick check, from the metadata of a session: it reads 64 bytes unless in doubt."""
    if KEY in properties:
        digest, _, name = properties[KEY].partition(" ")
        in_doubt = stored_digest(path.parent / Path(name).name) != digest
    else:
        # Release 0.1.0 wrote no digest, and a later conversion may have replaced its data file.
        in_doubt = metadata.KEY in properties and any(
            map(stored_digest, path.parent.glob("*.data"))
        )
    if in_doubt:
        check_pair(path)


def check_pair(path: Path) -> None:
    """The full check, from the locations and offsets of the model's tensors."""
    from ir2onnx.onnx_files import load_model

    model = load_model(path)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    for name, (start, end) in external_extents(model.graph).items():
        data = path.parent / name
        if not data.is_file():
            raise SourceError(f"{path} needs its data file {data}, which is missing", hint=_HINT)
        # A tensor at offset 0 leaves no room for a header: 0.1.0 or another tool wrote that file.
        wanted = properties.get(KEY, "").partition(" ")[0] if start >= HEADER_BYTES else None
        if wanted != "" and stored_digest(data) != wanted:
            raise SourceError(f"{data} does not hold the weights of {path}", hint=_HINT)
        if data.stat().st_size < end:
            raise SourceError(f"{data} is cut off", hint="copy or convert the model again")
