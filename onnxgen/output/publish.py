"""Moves finished files into place, so that a model never stands beside another's weights."""

from __future__ import annotations

import mmap
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from irsource.errors import SourceError
from onnxgen.output import metadata_file
from onnxgen.output.data_file import KEY, data_path, external_extents, stored_digest

_LOCK_SECONDS = 60
# A serialized model starts with the tag of its IR version.
_MODEL_START = b"\x08"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Not `mkdtemp`: on Windows, files keep its owner-only rights when they are moved out."""
    folder = parent / f".ir2onnx-{secrets.token_hex(6)}"
    try:
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish_single(draft: Path, path: Path, sync: bool) -> None:
    """Move a model without a data file into place."""
    with _dropping_unread_data(path.parent, _own_data_files(path)):
        _move(draft, path, sync)


def publish_with_data(data: Path, models: Mapping[Path, onnx.ModelProto], sync: bool) -> Path:
    """Move the staged `data` and the models that read it into place. Returns the data file.

    An app may open a model between any two renames. So where a data file of the usual name
    exists, the models first read a spare one that is named after its digest. They move on to the
    usual name unless another model still reads the old weights under it.
    """
    first = next(iter(models))
    usual, digest = data_path(first), stored_digest(data) or ""
    spare = first.with_name(f"{first.name}.{digest[:12]}.data")

    def install(target: Path) -> Path:
        link, draft = data.with_name(".link"), data.with_name(".draft")
        try:
            os.link(data, link)
        except OSError:  # The file system has no hard links.
            shutil.copyfile(data, link)
        _move(link, target, sync)
        for path, model in models.items():
            _point_at(model, digest, target.name)
            draft.write_bytes(model.SerializeToString(deterministic=True))
            _move(draft, path, sync)
        return target

    with _dropping_unread_data(first.parent, {spare}) as suspects:
        suspects |= _own_data_files(first)
        if not usual.exists():
            suspects.add(usual)
            return install(usual)
        if stored_digest(usual) == digest:  # Whatever reads it now goes on to get the same weights.
            with suppress(PermissionError):
                return install(usual)
        install(spare)
        if not _is_read(usual):
            suspects.add(usual)
            with suppress(PermissionError):  # Windows refuses while the old file is mapped.
                return install(usual)
        return spare


@contextmanager
def replacing_metadata_files(
    stage: Path, models: Iterable[Path], documents: Mapping[Path, bytes], sync: bool
) -> Iterator[None]:
    """Put the `documents` beside their models, around the moving of the models themselves.

    A model without a document loses that of the model which it replaces. If a model is not
    replaced after all, its earlier document comes back.
    """
    earlier: dict[Path, tuple[int | None, Path]] = {}
    try:
        for model in models:
            path = metadata_file.path_of(model)
            kept, draft = stage / f".old-{len(earlier)}", stage / path.name
            if metadata_file.is_ours(path):
                shutil.copyfile(path, kept)
            elif model not in documents:
                continue
            earlier[model] = _identity(model), kept
            if model in documents:
                draft.write_bytes(documents[model])
                _move(draft, path, sync)
            else:
                path.unlink()
        yield
    except BaseException:
        for model, (identity, kept) in earlier.items():
            with suppress(OSError):
                if _identity(model) == identity and kept.exists():
                    kept.replace(metadata_file.path_of(model))
                elif _identity(model) == identity:
                    metadata_file.path_of(model).unlink()
        raise


def _identity(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None


def _move(draft: Path, path: Path, sync: bool) -> None:
    if sync:  # Otherwise a power cut can leave an empty file in place of the old one.
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
    draft.replace(path)


def _point_at(model: onnx.ModelProto, digest: str, name: str) -> None:
    for tensor in model.graph.initializer:
        if tensor.external_data:
            tensor.external_data[0].value = name
    properties = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, properties | {KEY: f"{digest} {name}"})


def _model_naming(path: Path, text: str) -> onnx.ModelProto | None:
    """The model in `path`, whatever the file is called, if `text` occurs in it."""
    with suppress(OSError, ValueError, DecodeError):
        if path.is_file() and path.stat().st_size <= onnx.checker.MAXIMUM_PROTOBUF:
            with (
                path.open("rb") as stream,
                mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                if content[:1] == _MODEL_START and content.find(text.encode()) >= 0:
                    return onnx.load(path, format="protobuf", load_external_data=False)
    return None


def _own_data_files(path: Path) -> set[Path]:
    """The data file that we wrote for the model now at `path`. Any other is left alone."""
    model = _model_naming(path, path.name)
    if model is None or model.producer_name != "ir2onnx":
        return set()
    names = (Path(name).name for name in external_extents(model.graph))
    return {path.with_name(name) for name in names if name.startswith(f"{path.name}.")}


def _is_read(data: Path) -> bool:
    """Whether any model in the folder has its weights in `data`."""
    for path in data.parent.iterdir():
        model = _model_naming(path, ".data")
        names = external_extents(model.graph) if model else {}
        if data.name.casefold() in (Path(name).name.casefold() for name in names):
            return True
    return False


@contextmanager
def _dropping_unread_data(folder: Path, suspects: set[Path]) -> Iterator[set[Path]]:
    """Lock the folder, and at the end delete those of the `suspects` that no model reads."""
    if not suspects:
        yield suspects
        return
    from filelock import SoftFileLock, Timeout

    lock = folder / ".ir2onnx.lock"
    try:
        with SoftFileLock(lock, timeout=_LOCK_SECONDS):
            try:
                yield suspects
            finally:
                for data in suspects:
                    if data.exists() and not _is_read(data):
                        with suppress(OSError):
                            data.unlink()
    except Timeout:
        raise SourceError(
            f"another conversion is writing to {folder}",
            hint=f"if none is running, delete {lock.name} there",
        ) from None
