"""Reading the files of a model's folder, and keeping paths inside it."""

from __future__ import annotations

import json
import posixpath
from pathlib import Path

from irsource.errors import DAMAGED, SourceError
from irsource.weights import LFS_HINT, is_lfs_pointer

MODEL_PATH = "@model_path/"


def inside(path: str) -> str:
    """Normalize a path and refuse one that leaves the model's folder.

    Only its text is judged, so that the links of a download cache work.
    """
    plain = posixpath.normpath(path.removeprefix(MODEL_PATH).replace("\\", "/"))
    if plain.split("/")[0] in ("", "..") or ":" in plain or not plain.isprintable():
        raise SourceError(
            f"the path `{path}` leads outside the model's folder",
            hint="give the folder of the whole model, or name the weight file with --weights",
        )
    return plain


def read_bytes(path: Path, count: int = -1, offset: int = 0) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise SourceError(f"{path} is not a regular file", hint=DAMAGED)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(count)
    except OSError as error:
        raise SourceError(
            f"cannot read {path}: {error.strerror}", hint="check the path and its permissions"
        ) from None


def refuse_lfs_pointer(path: Path) -> None:
    if is_lfs_pointer(read_bytes(path, 64)):
        raise SourceError(f"{path} is a Git LFS pointer, not the real file", hint=LFS_HINT)


def read_json(path: Path) -> object:
    """Parse a JSON file, or return None if it is not JSON."""
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError):
        return None
