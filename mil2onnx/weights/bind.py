"""Binds each blob of a function to its weight file, and lists the weights by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions, StoredWeight
from irsource.weights import LFS_HINT, Weight, is_lfs_pointer
from mil2onnx.containers.files import inside, read_bytes
from mil2onnx.program import Blob, Block, Operand, Ref, Statement, TensorType, walk
from mil2onnx.traversal import Names, map_operands, variables
from mil2onnx.weights.files import locate_files, read_blob, read_espresso_blob

# Another model's file is wrong at every offset, and a few of them say it all.
_FAULTS_PER_FILE = 3
_COMPRESSION = {
    "constexpr_affine_dequantize": "affine",
    "constexpr_blockwise_shift_scale": "blockwise",
    "constexpr_lut_to_dense": "palette",
    "constexpr_lut_to_sparse": "sparse palette",
    "constexpr_sparse_to_dense": "sparse",
    "constexpr_sparse_blockwise_shift_scale": "sparse blockwise",
}


def is_absent(operand: Operand) -> bool:
    return isinstance(operand, Blob) and operand.weight.state == "absent"


def blobs_of(body: Block) -> Iterator[tuple[Statement, str, Blob]]:
    for statement in walk(body.statements):
        for argument, operand in statement.operands():
            if isinstance(operand, Blob):
                yield statement, argument, operand


def bind_weights(body: Block, folder: Path, options: ReadOptions) -> tuple[Block, list[Path]]:
    """Bind blobs to their weight files. Return the new body and the files that it reads.

    Blobs of absent files stay absent, if that is allowed.
    """
    paths = dict.fromkeys(blob.path for _, _, blob in blobs_of(body) if is_absent(blob))
    binder = _Binder(folder, locate_files(paths, folder, options.weights), options)
    bound = map_operands(body, binder.bind)
    binder.diagnostics.raise_errors()
    return bound, list(dict.fromkeys(file for file in binder.files.values() if file))


class _Binder:
    def __init__(self, folder: Path, supplied: dict[str, Path], options: ReadOptions) -> None:
        self._folder = folder
        self._supplied = supplied
        self._policy = options.missing_weights
        self._weights: dict[tuple[Path, int, TensorType], tuple[str, Weight]] = {}
        self._faults: Counter[Path] = Counter()
        self.files: dict[str, Path | None] = {}
        self.diagnostics = Diagnostics()

    def bind(self, statement: Statement, argument: str, blob: Operand) -> Operand:
        if not isinstance(blob, Blob) or not is_absent(blob):
            return blob
        with self.diagnostics.collecting(blob.span):
            if blob.path not in self.files:
                self.files[blob.path] = None
                self.files[blob.path] = self._find(blob)
            file = self.files[blob.path]
            if file and self._faults[file] < _FAULTS_PER_FILE:
                return self._read(file, blob)
        return blob

    def _read(self, file: Path, blob: Blob) -> Blob:
        key = file, blob.offset, blob.type
        if key not in self._weights:
            try:
                is_espresso = blob.path.endswith(".espresso.weights")
                self._weights[key] = (read_espresso_blob if is_espresso else read_blob)(*key)
            except SourceError:
                self._faults[file] += 1
                raise
        element, weight = self._weights[key]
        return replace(blob, type=TensorType(element, blob.type.shape), weight=weight)

    def _find(self, blob: Blob) -> Path | None:
        file = self._supplied.get(blob.path) or self._folder / inside(blob.path)
        if not file.exists():
            problem, remedy = "is missing", "name it with --weights"
        elif is_lfs_pointer(read_bytes(file, 64)):
            problem, remedy = "is a Git LFS pointer", LFS_HINT
        else:
            return file
        if blob.type.shape is None and self._policy != "keep":
            raise SourceError(
                f"the weight file {file} {problem}, and this text has lost its types, so its "
                "sizes lie only in the weights",
                hint=f"{remedy}; --missing-weights cannot stand in for it",
            )
        if self._policy == "error":
            raise SourceError(
                f"the weight file {file} {problem}",
                hint=f"{remedy}, or pass --missing-weights random or --missing-weights inputs",
            )
        return None


def weight_name(statement: Statement, argument: str) -> str:
    owner = statement.results[0].name if statement.results else statement.op
    return owner if statement.op == "const" else f"{owner}_{argument}"


def list_weights(body: Block) -> list[StoredWeight]:
    """List the weights of a function, each once."""
    compressed = {
        operand.name: _compression(statement, argument)
        for statement in walk(body.statements)
        if statement.op in _COMPRESSION
        for argument, operand in statement.operands()
        if isinstance(operand, Ref)
    }
    names = Names(variable.name for variable in variables(body))
    listed: dict[tuple[str, int], StoredWeight] = {}
    for statement, argument, blob in blobs_of(body):
        if (blob.path, blob.offset) not in listed:
            name = weight_name(statement, argument)
            words = compressed.get(name) or _compression(statement, argument)
            if bits := blob.weight.bits:
                words = f"{bits}-bit {words}".strip()
            name = name if statement.op == "const" and argument == "val" else names.fresh(name)
            listed[blob.path, blob.offset] = StoredWeight(name, blob.weight, words)
    return list(listed.values())


def _compression(statement: Statement, argument: str) -> str:
    words = _COMPRESSION.get(statement.op, "")
    return f"{words} mask" if words and argument.endswith("mask") else words
