"""Inputs from the user's files, each told by its content."""

from __future__ import annotations

import json
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ir2onnx.formatting import names_text
from ir2onnx.inputs.audio import read_sound
from ir2onnx.inputs.images import read_picture, warn_of_unit_range
from ir2onnx.inputs.samples import first_that_runs
from ir2onnx.inputs.tables import Table, is_table
from ir2onnx.options import as_path
from ir2onnx.sessions.features import dense, has_batch
from ir2onnx.sessions.feeds import checked_feeds, port_named
from ir2onnx.sessions.runner import Runner
from ir2onnx.sources.renaming import Renaming
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Port
from irsource.text.decoding import read_text

_PICTURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM|II\*\0|MM\0\*|RIFF....WEBP|P[1-6]\s", re.DOTALL
)
_WAV = re.compile(rb"RIFF....WAVE", re.DOTALL)
_NUMBERS = re.compile(r"[-+.,\deE\[\] ]*\d[\] ]*")
_DAMAGE = (ValueError, EOFError, RuntimeError, OverflowError, TypeError, SyntaxError)


@contextmanager
def _numpy_file(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        raise SourceError(
            f"cannot read {path}: {error}",
            hint="save plain arrays with numpy.save or numpy.savez; pickled objects are not read",
        ) from None


def read_npz(path: Path) -> dict[str, Array]:
    arrays = {}
    with _numpy_file(path), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.load(member, allow_pickle=False)
    return arrays


def inputs_for(
    runner: Runner, archive: Path | None, files: Mapping[str, str], diagnostics: Diagnostics
) -> dict[str, Array]:
    """The user's inputs, or samples if there are none. The two are never mixed."""
    if archive or files:
        ports = runner.interface.inputs
        return checked_feeds(ports, read_inputs(ports, archive, files, diagnostics))
    return first_that_runs(runner, diagnostics)


def read_inputs(
    ports: Sequence[Port],
    archive: Path | None,
    files: Mapping[str, str],
    diagnostics: Diagnostics,
    renaming: Renaming | None = None,
) -> dict[str, Array]:
    """`files` gives one input each, by a path or by numbers, and overrides the .npz `archive`.

    With `renaming`, the archive may have the source's names.
    """
    by_name = {port.name: port for port in ports}
    if archive and is_table(archive):
        chunks = list(Table(archive, ports, files, diagnostics).chunks())
        rows = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return {
            n: x[0] if len(x) == 1 and not has_batch(by_name[n]) else x for n, x in rows.items()
        }
    arrays = read_npz(archive) if archive else {}
    arrays = renaming.accepting_old_names(arrays, by_name) if renaming else arrays
    if unused := [name for name in arrays if name not in by_name]:
        diagnostics.warn(
            f"{archive} holds {names_text(unused)}, which the model does not take",
            hint=suggest(unused[0], by_name, "inputs"),
        )
    inputs = {name: array for name, array in arrays.items() if name in by_name}
    for name, array in inputs.items():
        if name not in files:
            warn_of_unit_range(by_name[name], array, diagnostics)
    for name, text in files.items():
        port = port_named(by_name, name)
        if port.is_feature and (value := _feature(text, port, diagnostics)) is not None:
            inputs[name] = value
        elif is_numbers(text):
            inputs[name] = _numbers(text, port)
        else:
            inputs[name] = read_file(as_path(text, name), port, diagnostics)
    return inputs


def is_numbers(text: str) -> bool:
    """Whether the value of `--input` is a list of numbers rather than a path."""
    return bool(_NUMBERS.fullmatch(text)) and not Path(text[:200]).exists()


def _feature(text: str, port: Port, diagnostics: Diagnostics) -> Array | None:
    """A string, `nan`, or a dictionary as JSON in the text or in a file. None for anything else."""
    if text.lower().endswith(".npy"):
        return None
    if port.dtype.kind in "OU":
        return np.array(text)
    if port.keys and text.lower().endswith(".json"):
        text = read_text(Path(text), text, diagnostics, "JSON", "save it as UTF-8")
    elif not (port.keys and text.lstrip().startswith("{")):
        return np.array(np.nan) if text.lower() == "nan" else None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'put each key in double quotes, as in {"word": 1}'
        raise SourceError(f"`{port.name}` is not JSON: {error}", hint=hint) from None
    return dense(port, value if isinstance(value, list) else [value])


def _numbers(text: str, port: Port) -> Array:
    try:
        array = np.array(json.loads(f"[{text}]" if "," in text and "[" not in text else text))
    except (ValueError, RecursionError):
        raise SourceError(f"`{text}` is neither a file nor a list of numbers") from None
    return array.reshape((1,) * (len(port.shape) - array.ndim) + array.shape)


def read_file(path: Path, port: Port, diagnostics: Diagnostics) -> Array:
    with path.open("rb") as stream:
        head = stream.read(16)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        with _numpy_file(path):
            array = np.asarray(np.load(path, allow_pickle=False))
        warn_of_unit_range(port, array, diagnostics)
        return array
    if _WAV.match(head):
        return read_sound(path, port, diagnostics)
    if _PICTURE.match(head):
        return read_picture(path, port, diagnostics)
    raise SourceError(
        f"{path} is not a .npy array, a picture or a WAV file",
        hint="an .npz goes with --inputs; save other sounds as WAV and other pictures as PNG",
    )
