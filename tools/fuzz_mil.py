"""Fuzz the MIL readers: python -m tools.fuzz_mil [READER...] --seconds 600"""

from __future__ import annotations

import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from ir2onnx.conversion import convert_path
from ir2onnx.inputs.tables import Table
from ir2onnx.options import Settings
from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from mil2onnx.read import read
from tests.support import classical
from tests.support import mil_files as files
from tests.support import mil_samples as samples
from tests.support import network_samples as networks
from tests.support.networks import saved
from tools.fuzzing import Target, main

_LOADED_BYTES = 1 << 20
_OPTIONS = (
    ReadOptions(),
    ReadOptions(partial=True),
    ReadOptions(partial=True, input_shape={"x": (2, 3)}),
    ReadOptions(input_shape={"x": (2, 3)}, outputs=("b",)),
)
_WITHOUT_WEIGHTS = (
    ReadOptions(missing_weights="random"),
    ReadOptions(missing_weights="inputs"),
    ReadOptions(missing_weights="keep", partial=True),
)


def _read_fully(path: Path, options: ReadOptions) -> None:
    program = read(path, options, Diagnostics())
    for site in program.sites():
        site.span.excerpt()
    for stored in program.stored_weights():
        if stored.weight.state != "absent" and stored.weight.stored_bytes < _LOADED_BYTES:
            stored.weight.load()


def _reader(folder: Path, name: str, others: dict[str, str | bytes]) -> Callable[[bytes], None]:
    """Reads `folder` with the data as its file `name`. The data also picks the options."""
    files.write_tree(folder, others)

    def attempt(data: bytes) -> None:
        files.write_tree(folder, {name: data})
        choice = zlib.crc32(data) % (len(_OPTIONS) + len(_WITHOUT_WEIGHTS))
        if choice >= len(_OPTIONS) and name in ("model.mil", "model.mlmodel"):
            bare = files.write_tree(folder.with_suffix(".bare"), {name: data})
            _read_fully(bare, _WITHOUT_WEIGHTS[choice - len(_OPTIONS)])
        else:
            _read_fully(folder, _OPTIONS[choice % len(_OPTIONS)])

    return attempt


def _converter(folder: Path) -> Callable[[bytes], None]:
    """Only the reader checks the operands of a classical model, so this converts it too."""

    def attempt(data: bytes) -> None:
        source, choice = (
            files.write_tree(folder, {"c.mlmodel": data}) / "c.mlmodel",
            zlib.crc32(data),
        )
        target = ("cpu", "portable")[choice & 1]
        options = Settings.of({"target": target, "free": ["batch"] * (choice >> 1 & 1)})
        convert_path(source, folder / "c.onnx", options, Diagnostics())

    return attempt


def _table_reader(folder: Path) -> Callable[[bytes], None]:
    ports = read(saved(folder, classical.tabular()), ReadOptions(), Diagnostics()).interface.inputs

    def attempt(data: bytes) -> None:
        path = files.write_tree(folder, {"rows.csv": data}) / "rows.csv"
        list(Table(path, ports, {}, Diagnostics()).chunks())

    return attempt


def targets(scratch: Path) -> dict[str, Target]:
    texts = [samples.DENSE, samples.COMPRESSED, samples.FLEXIBLE, samples.LOOP, samples.PIXELS]
    texts += map(samples.stripped, texts[:3])
    stages = samples.dense_model(target="boxes"), samples.suppression()
    models = samples.dense_model(), samples.classifier(), samples.branching()
    protobufs = [files.message(model) for model in (*models, samples.pipeline(*stages))]
    weights: dict[str, str | bytes] = {"weights/weight.bin": samples.WEIGHTS}
    package = files.package(scratch, protobufs[0], samples.WEIGHTS)

    def target(name: str, seeds: list[bytes], others: dict[str, str | bytes], text: bool) -> Target:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        return Target(seeds, _reader(folder, name, others), text)

    blobs, metadata = [samples.WEIGHTS], [samples.METADATA.encode()]
    manifest = (package / "Manifest.json").read_bytes()
    sources = networks.classifier(), networks.counting("loopBreak"), networks.reshaping()
    layers = [files.message(model) for model in (*sources, networks.lstm([[1, 2, 3]] * 4))]
    bundle = networks.compiled_classifier()

    def compiled(name: str) -> Target:
        seed = bundle[name]
        is_text = isinstance(seed, str)
        return target(name, [seed.encode() if is_text else seed], bundle, is_text)

    return {
        "classical": Target(
            [files.message(model) for model in classical.samples()], _converter(scratch), False
        ),
        "csv": Target([classical.CSV.encode()], _table_reader(scratch)),
        "network": target("network.mlmodel", layers, {}, False),
        "espresso": compiled("model.espresso.net"),
        "espresso-shapes": compiled("model.espresso.shape"),
        "espresso-weights": compiled("model.espresso.weights"),
        "espresso-header": compiled("coremldata.bin"),
        "text": target("model.mil", [text.encode() for text in texts], weights, True),
        "protobuf": target("model.mlmodel", protobufs, weights, False),
        "blobs": target("weights/weight.bin", blobs, {"model.mil": samples.COMPRESSED}, False),
        "untyped-blobs": target("weights/weight.bin", blobs, {"model.mil": texts[6]}, False),
        "metadata": target("metadata.json", metadata, {"model.mil": texts[0], **weights}, True),
        "manifest": Target([manifest], _reader(package, "Manifest.json", {})),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(targets(Path(temporary)), __doc__))
