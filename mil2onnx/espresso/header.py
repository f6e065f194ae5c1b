"""`coremldata.bin` of a compiled network or pipeline: inputs, outputs, labels and preprocessing."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import Any

from irsource.protobuf import damaged
from mil2onnx.proto.records import Record
from mil2onnx.proto.schema import OTHER_MODELS

# After the kind of model come the compiler's version, a name, and the model's own version.
_COMPILER_VERSION_BYTES, _MODEL_VERSION_BYTES = 24, 32
_STRING_LABELS, _INTEGER_LABELS = 100, 101
_PREPROCESSING = "is_image is_network_bgr is_gray bias_b bias_g bias_r bias_gray scale".split()  # noqa: SIM905


@dataclass(frozen=True)
class Header:
    """The contents of a compiled network's `coremldata.bin`.

    `probabilities` names the blob that a classifier's `labels` go with.
    """

    is_classifier: bool
    description: Record
    labels: list[Any] = field(default_factory=list)
    probabilities: str = ""
    preprocessing: dict[str, dict[str, float]] = field(default_factory=dict)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self._at:
            raise damaged("coremldata.bin ends too soon")
        self._at += count
        return self._data[self._at - count : self._at]

    def integer(self, size: int = 8) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def sized(self) -> bytes:
        return self.take(self.integer())

    def text(self) -> str:
        return self.sized().decode(errors="replace")


def read_preprocessing(data: bytes) -> dict[str, dict[str, float]]:
    """Read `model/coremldata.bin`, which has for each key in turn a value for each image."""
    cursor, images = _Cursor(data), dict[str, dict[str, float]]()
    for key in _PREPROCESSING:
        for _ in range(cursor.integer()):
            entry = images.setdefault(cursor.text(), {})
            (entry[key],) = struct.unpack("<f", cursor.take(4))
    return images


def read_header(data: bytes) -> Header:
    cursor = _Cursor(data)
    kind = cursor.integer(4)
    cursor.take(_COMPILER_VERSION_BYTES)
    if cursor.sized():
        cursor.take(_MODEL_VERSION_BYTES)
    else:  # The first compilers write the name after both versions.
        cursor.take(_MODEL_VERSION_BYTES - 8)
        cursor.sized()
    description = Record("Description", cursor.sized())
    if OTHER_MODELS.get(kind) != "NeuralNetworkClassifier":
        return Header(False, description)
    cursor.integer()  # The kind again.
    form = cursor.integer()
    if form not in (_STRING_LABELS, _INTEGER_LABELS):
        raise damaged("coremldata.bin has no class labels")
    label = cursor.text if form == _STRING_LABELS else cursor.integer
    labels = [label() for _ in range(cursor.integer())]
    return Header(True, description, labels, cursor.text())
