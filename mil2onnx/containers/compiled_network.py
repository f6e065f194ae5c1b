"""The files of a compiled NeuralNetwork: its graph, its shapes and its description."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from irsource.errors import SourceError, located
from irsource.source import Source
from irsource.text.decoding import read_text
from mil2onnx.containers.files import read_bytes, refuse_lfs_pointer
from mil2onnx.containers.other_models import read_unavailable
from mil2onnx.containers.specification import described_model
from mil2onnx.espresso.header import Header, read_header, read_preprocessing
from mil2onnx.espresso.reader import read_espresso
from mil2onnx.model import Model, Request
from mil2onnx.proto.description import by_name
from mil2onnx.proto.listing import Listing

_COMPRESSED = (b"pbze", b"bvx")


def open_compiled_network(folder: Path, request: Request) -> Model:
    paths = [_part(folder / name) for name in ("model.espresso.net", "model.espresso.shape")]
    net, shapes = (Source(str(path), read_text(path, str(path))) for path in paths)
    header, images = _header(folder), folder / "model" / "coremldata.bin"
    if images.exists():
        with located(None, str(images.parent)):
            header = replace(header, preprocessing=read_preprocessing(read_bytes(_part(images))))
    model = described_model(
        {"main": read_espresso(net, shapes, header, request)}, header.description
    )
    return replace(model, files=(*paths, folder / "coremldata.bin"))


def pipeline_names(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a pipeline's inputs and outputs, for bundles without metadata.json."""
    description = _header(folder).description
    return (
        list(by_name(description.input)),
        list(by_name(description.output)),
    )


def skip_compiled_stage(folder: Path, kind: str, request: Request) -> Model:
    """Refuse a stage that cannot be read, unless `--cut-inputs` leaves it out."""
    with closing(Listing(str(folder))) as listing:
        stage = read_unavailable(str(folder), kind, _header(folder).description, listing, request)
    return Model({"main": stage})


def _header(folder: Path) -> Header:
    data = read_bytes(_part(folder / "coremldata.bin"))
    with located(None, str(folder)):
        return read_header(data)


def _part(path: Path) -> Path:
    if not path.exists():
        raise SourceError(f"{path} is missing", hint="copy or download the whole .mlmodelc folder")
    refuse_lfs_pointer(path)
    if read_bytes(path, 4).startswith(_COMPRESSED):
        raise SourceError(
            f"{path} is compressed, as in the models of Apple's own systems",
            hint="decompress it with an LZFSE tool",
        )
    return path
