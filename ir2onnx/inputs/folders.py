"""Lists the files of a folder of inputs."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ir2onnx.formatting import names_text
from irsource.errors import Diagnostics, SourceError

# The files that hold one input each.
INPUT_SUFFIXES = {
    *(".npy", ".wav"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm"),
}


def sample_files(
    folder: Path, suffixes: Collection[str], use: str, hint: str, diagnostics: Diagnostics
) -> list[Path]:
    """The files in a folder and in those below it, without hidden ones. `use` is for messages."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise SourceError(f"the {use} folder {folder} {problem}", hint=hint)
    visible = [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: path.parts)
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]
    files = [path for path in visible if path.suffix.lower() in suffixes]
    if not files:
        problem = "holds no samples" if visible else "is empty"
        raise SourceError(f"the {use} folder {folder} {problem}", hint=hint)
    if others := [path.name for path in visible if path.suffix.lower() not in suffixes]:
        diagnostics.warn(f"{folder} holds {names_text(others, 3)}, which ir2onnx does not read")
    return files
