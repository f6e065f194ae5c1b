"""Finds the model that a path stands for: a file, a bundle, or one inside a folder or archive."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from ir2onnx.sources.detect import kind_of, refuse_compiled, refuse_core_ai
from irsource.archive import unpacked
from irsource.errors import SourceError, suggest

_BUNDLE_FILES = {"model.mil", "Manifest.json", "coremldata.bin", "model.espresso.net"}
_MODEL_SUFFIXES = (".mil", ".mlmodel", ".relay", "relay.txt")
_DEEPEST_FOLDER = 6
_MOST_ENTRIES = 2000
_MOST_NESTED_ARCHIVES = 2


@dataclass(frozen=True)
class Located:
    """A model's format and path.

    `weights` is the parameter file that lies beside a Relay module, or in its archive.
    """

    format: Literal["mil", "relay", "onnx"]
    path: Path
    weights: Path | None = None


def locate(path: Path, cleanup: ExitStack) -> Located:
    """Find the model at a path. Archives stay unpacked until `cleanup` closes."""
    for _ in range(_MOST_NESTED_ARCHIVES + 1):
        if not path.exists():
            path = _archive_member(path, cleanup)
        refuse_core_ai(path)
        if path.is_dir() and not _is_bundle(path):
            path = _only_model_in(path)
        if path.is_dir():
            return Located("mil", path)
        if not path.is_file():
            raise SourceError(f"{path} is a pipe or a device", hint="save it to a file first")
        if path.name in _BUNDLE_FILES and path.suffix != ".mil":
            return Located("mil", path.parent)
        kind = kind_of(path)
        if kind != "archive":
            return Located(kind, path, _weights_beside(path) if kind == "relay" else None)
        path = cleanup.enter_context(unpacked(path))
    raise SourceError(f"{path.name} is nested in too many archives", hint="unpack it yourself")


def _archive_member(path: Path, cleanup: ExitStack) -> Path:
    """Resolve a path of the form ARCHIVE/MEMBER, which chooses one model of several."""
    holder = next((parent for parent in path.parents if parent.exists()), None)
    if holder and holder.is_file() and ".." not in path.parts and kind_of(holder) == "archive":
        path = cleanup.enter_context(unpacked(holder)) / path.relative_to(holder)
        if path.exists():
            return path
    neighbours = sorted(entry.name for entry in _children(path.parent))
    hint = suggest(path.name, neighbours, "files there")
    raise SourceError(f"{path} does not exist", hint=hint if "?" in hint else "check the path")


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        entries = islice(folder.iterdir(), _MOST_ENTRIES)
        return sorted(e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX")
    return []


def _is_bundle(folder: Path) -> bool:
    names = {entry.name for entry in _children(folder)}
    return bool(names & _BUNDLE_FILES) or (folder / "model0" / "model.mil").exists()


def _entries(folder: Path, depth: int = 0) -> Iterator[Path]:
    """The files and bundles under a folder."""
    for entry in _children(folder):
        if not entry.is_dir() or _is_bundle(entry):
            yield entry
        elif depth < _DEEPEST_FOLDER and not entry.is_symlink():
            yield from _entries(entry, depth + 1)


def _only_model_in(folder: Path) -> Path:
    entries = list(islice(_entries(folder), _MOST_ENTRIES))
    named = [e for e in entries if e.is_dir() or e.name.lower().endswith(_MODEL_SUFFIXES)]
    models = named or list(filter(_holds_program, entries if len(entries) > 1 else []))
    if not models:
        for entry in entries:
            refuse_core_ai(entry.parent)
        refuse_compiled(folder, entries)
        models = entries if len(entries) == 1 else []
    if len(models) == 1:
        return models[0]
    if not models:
        raise SourceError(
            f"{folder} holds no MIL program or Relay module" if entries else f"{folder} is empty",
            hint="give an .mlmodelc or .mlpackage folder, or the file that holds the program",
        )
    listed = ", ".join(model.relative_to(folder).as_posix() for model in models[:8])
    raise SourceError(
        f"{folder} holds {len(models)} models: {listed}" + (", ..." if len(models) > 8 else ""),
        hint=f"name the one you want, as in {models[0]}",
    )


def _holds_program(path: Path) -> bool:
    with suppress(SourceError, OSError):
        return path.is_file() and kind_of(path) in ("mil", "relay")
    return False


def _weights_beside(text: Path) -> Path | None:
    """The parameter file of a Relay module: NAME.params beside NAME.json or NAME.relay.txt.

    Model Library Format has src/NAME.relay (once relay.txt) and parameters/NAME.params.
    """
    for stem in (text.stem, text.stem.removesuffix(".relay"), text.name):
        if (beside := text.with_name(f"{stem}.params")).is_file() and beside != text:
            return beside
    root = text.parent.parent if text.parent.name == "src" else text.parent
    if not (root / "metadata.json").is_file():
        return None
    files = sorted((root / "parameters").glob("*.params"))
    fitting = [file for file in files if file.stem == text.stem] or files
    return fitting[0] if len(fitting) == 1 else None
