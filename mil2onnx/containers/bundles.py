"""Reads the model in a file or a bundle: compiled, packaged, bare, or a pipeline."""

from __future__ import annotations

import posixpath
import re
import struct
from dataclasses import replace
from pathlib import Path

from irsource.errors import DAMAGED, SourceError
from irsource.protobuf import map_file
from irsource.text.unwrap import read_source
from mil2onnx.containers.files import (
    MODEL_PATH,
    inside,
    read_bytes,
    read_json,
    refuse_lfs_pointer,
)
from mil2onnx.containers.metadata_json import declared_outputs, with_metadata
from mil2onnx.containers.other_models import refusal
from mil2onnx.containers.specification import parse_protobuf
from mil2onnx.model import Function, Model, Request
from mil2onnx.pipeline_models import read_stages
from mil2onnx.program import Blob, Operand, Statement
from mil2onnx.proto.program import check_depth
from mil2onnx.proto.schema import OTHER_MODELS
from mil2onnx.text.parser import parse_text
from mil2onnx.traversal import map_operands

_STAGE = re.compile(r"model(\d{1,6})")
_LARGEST_PROTOBUF = 1 << 31
_GIVE_A_MODEL = "give a .mlmodelc or .mlpackage folder, or a model.mil or .mlmodel file"
# A protobuf model starts with its field 1, the specification's version.
_PROTOBUF_START = b"\x08"
# `coremldata.bin` starts with the kind of model. Where the compiler only copied the protobuf,
# a tag says so, and the protobuf fills the rest. The first compilers put that tag last.
_COMPILED_HEADER = struct.Struct("<I32x4s28x4s")


def open_model(path: Path, request: Request) -> tuple[Model, Path]:
    """Read a model file or a bundle. Returns it with the folder that `@model_path` stands for."""
    if not path.is_dir():
        return _file(path, request), path.parent
    manifest = path / "Manifest.json"
    if not manifest.exists():
        return _compiled(path, request, 0), path
    specification = _specification(manifest)
    model = _file(specification, request)
    return replace(model, files=(*model.files, manifest)), specification.parent


def _file(path: Path, request: Request) -> Model:
    refuse_lfs_pointer(path)
    head, diagnostics = read_bytes(path, 4096), request.diagnostics
    if path.name.startswith("model.espresso."):
        return _network(path.parent, request)
    if head.startswith(_PROTOBUF_START):
        if path.stat().st_size > _LARGEST_PROTOBUF:
            raise SourceError(f"{path} is larger than a protobuf model can be", hint=_GIVE_A_MODEL)
        return replace(parse_protobuf(map_file(path), str(path), request), files=(path,))
    model = replace(
        parse_text(read_source(path, diagnostics=diagnostics), request.partial), files=(path,)
    )
    return with_metadata(model, path.parent, diagnostics) if path.name == "model.mil" else model


def _specification(manifest: Path) -> Path:
    refuse_lfs_pointer(manifest)
    match read_json(manifest):
        case {"rootModelIdentifier": str(root), "itemInfoEntries": dict(entries)}:
            match entries.get(root):
                case {"path": str(relative)}:
                    return manifest.parent / "Data" / inside(relative)
    raise SourceError(f"{manifest} does not say where the model is", hint=DAMAGED)


def _compiled(folder: Path, request: Request, depth: int) -> Model:
    check_depth(depth)
    if (folder / "model.mil").exists():
        return _file(folder / "model.mil", request)
    if (folder / "model0").is_dir():
        return _pipeline(folder, request, depth)
    if (folder / "model.espresso.net").exists():
        return _network(folder, request)
    if len(renamed := list(folder.glob("[!.]*.mil"))) == 1:
        return _file(renamed[0], request)
    return _without_text(folder, request)


def _network(folder: Path, request: Request) -> Model:
    # Most of a conversion's start-up is imports, and an ML program does not need this one.
    from mil2onnx.containers.compiled_network import open_compiled_network

    return open_compiled_network(folder, request)


def _without_text(folder: Path, request: Request) -> Model:
    path = folder / "coremldata.bin"
    data = b""
    if path.exists():
        refuse_lfs_pointer(path)
        data = read_bytes(path)
    kind, *tags = _COMPILED_HEADER.unpack_from(data.ljust(_COMPILED_HEADER.size, b"\0"))
    if kind in OTHER_MODELS and b"spec" in tags:
        return replace(
            parse_protobuf(data[_COMPILED_HEADER.size :], str(path), request), files=(path,)
        )
    if (
        kind in OTHER_MODELS
        and request.is_followed
        and b"generic" in data[: _COMPILED_HEADER.size + 4]
    ):
        from mil2onnx.containers.compiled_network import skip_compiled_stage

        return skip_compiled_stage(folder, OTHER_MODELS[kind], request)
    if kind in OTHER_MODELS:
        raise refusal(str(folder), OTHER_MODELS[kind], list(request.fed)[-1:])
    raise SourceError(
        f"{folder} has no model.mil", hint="download the whole folder again, or use the .mlpackage"
    )


def _pipeline(folder: Path, request: Request, depth: int) -> Model:
    found = (_STAGE.fullmatch(child.name) for child in folder.iterdir())
    count = 1 + max((int(stage[1]) for stage in found if stage), default=0)
    files: list[Path] = []

    def read(index: int, request: Request) -> Model:
        name = f"model{index}"
        model = _compiled(folder / name, request, depth + 1)
        files.extend(model.files)
        return Model({"main": _seen_from_parent(model.functions[model.choose()], name)})

    inputs, outputs = list[str](), declared_outputs(folder)
    are_programs = any(folder.glob("model*/model.mil")) and not any(folder.glob("model*/*.net"))
    if not are_programs and (folder / "coremldata.bin").exists():
        from mil2onnx.containers.compiled_network import pipeline_names

        inputs, outputs = pipeline_names(folder)
    joined = read_stages(count, read, request, inputs, outputs)
    return with_metadata(Model({"main": joined}, files=tuple(files)), folder, request.diagnostics)


def _seen_from_parent(stage: Function, folder: str) -> Function:
    def move(_: Statement, __: str, operand: Operand) -> Operand:
        if not isinstance(operand, Blob):
            return operand
        moved = posixpath.join(folder, operand.path.removeprefix(MODEL_PATH))
        return replace(operand, path=moved if moved.startswith("/") else MODEL_PATH + moved)

    return replace(stage, body=map_operands(stage.body, move))
