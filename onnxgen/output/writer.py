"""Checks and writes a model, with an external data file if it is large."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.paths import native_path
from irsource.weights import Weight
from onnxgen.output import data_file, metadata_file
from onnxgen.output.data_file import DataFile, data_path, point_into_file
from onnxgen.output.export import Export
from onnxgen.output.publish import (
    publish_single,
    publish_with_data,
    replacing_metadata_files,
    staging_folder,
)

# Called with the bytes of weights written so far, and their total.
Progress = Callable[[int, int], None]

# Above this, weights go to a data file: serializing one protobuf takes three times its size.
SINGLE_FILE_BYTES = 64 << 20
# What one protobuf can hold, less room for the tags and lengths of the weights.
PROTOBUF_BYTES = onnx.checker.MAXIMUM_PROTOBUF - (1 << 20)


def write(
    compiled: Export,
    path: Path,
    metadata: Mapping[str, str] | None = None,
    progress: Progress | None = None,
    *,
    sync: bool = False,
) -> list[Path]:
    """Check the model and put it at `path`. Returns the files that make it up.

    `sync` waits for the disk before an earlier file is replaced; temporary files do without.
    """
    return write_together({path: (compiled, metadata or {})}, progress, sync=sync)


def write_together(
    exports: Mapping[Path, tuple[Export, Mapping[str, str]]],
    progress: Progress | None = None,
    *,
    sync: bool = False,
    prefers_one_file: bool = False,
    has_metadata_file: bool = False,
) -> list[Path]:
    """Write models and their metadata into one folder. Several share the first's data file.

    With `prefers_one_file`, each model holds its own weights if protobuf allows.
    """
    models = {path: _with_metadata(*entry) for path, entry in exports.items()}
    first, *others = models
    tensors = [
        (tensor, weight)
        for path, (compiled, _) in exports.items()
        for tensor in models[path].graph.initializer
        if (weight := compiled.weights.get(tensor.name))
    ]
    total = sum(compiled.weight_bytes for compiled, _ in exports.values())
    if prefers_one_file:
        sizes = (models[path].ByteSize() + exports[path][0].weight_bytes for path in models)
        needs_data_file = max(sizes) > PROTOBUF_BYTES
    else:
        needs_data_file = total > SINGLE_FILE_BYTES or bool(others)
    data = data_path(first) if needs_data_file else None
    with staging_folder(first.parent) as stage:
        if data:
            with (stage / data.name).open("wb") as stream:
                file = DataFile(stream)
                add = _once_each(file) if others else file.add
                _stream_weights(tensors, add, data.name, total, progress)
                digest = file.finish()
        else:
            for tensor, weight in tensors:
                tensor.raw_data = weight.load().tobytes()
            digest = ""
        if others:
            _mark_as_group(list(models.values()), digest)
        for path, model in models.items():
            (stage / path.name).write_bytes(model.SerializeToString(deterministic=True))
            _check(stage / path.name)
        documents = {
            path: metadata_file.document(model, None if data else stage / path.name)
            for path, model in models.items()
            if has_metadata_file
        }
        with replacing_metadata_files(stage, models, documents, sync):
            if data:
                extra = [publish_with_data(stage / data.name, models, sync)]
            else:
                extra = []
                for path in models:
                    publish_single(stage / path.name, path, sync)
    return [*models, *map(metadata_file.path_of, documents), *extra]


def _with_metadata(compiled: Export, metadata: Mapping[str, str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(compiled.model)
    for key, text in metadata.items():
        model.metadata_props.add(key=key, value=text)
    return model


def _mark_as_group(models: Sequence[onnx.ModelProto], weights_digest: str) -> None:
    """Let a session tell whether the files of two functions come from one conversion."""
    digest = hashlib.sha256(weights_digest.encode())
    for model in models:
        digest.update(model.SerializeToString(deterministic=True))
    for model in models:
        model.metadata_props.add(key=data_file.GROUP_KEY, value=digest.hexdigest())


def _once_each(file: DataFile) -> Callable[[Array], int]:
    """Functions name and derive their weights apart, so equal ones are found by their bytes."""
    offsets: dict[bytes, int] = {}

    def add(array: Array) -> int:
        key = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        if key not in offsets:
            offsets[key] = file.add(array)
        return offsets[key]

    return add


def _stream_weights(
    tensors: Sequence[tuple[onnx.TensorProto, Weight]],
    add: Callable[[Array], int],
    location: str,
    total: int,
    progress: Progress | None,
) -> None:
    done = 0
    for tensor, weight in tensors:
        array = weight.load()
        point_into_file(tensor, location, add(array), array.nbytes)
        done += array.nbytes
        if progress:
            progress(done, total)


def _check(path: Path) -> None:
    try:
        onnx.checker.check_model(native_path(path), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise SourceError(
            f"the converted model fails the ONNX checker, so it was not written: {error}",
            hint="a node's name is its source value and line; if that statement is valid, "
            "this is a bug in ir2onnx, and --no-optimize may avoid it",
        ) from None
