"""Reads and checks calibration samples, from a folder or from Python."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path

import numpy as np

from ir2onnx.formatting import counted, names_text
from ir2onnx.inputs.files import read_file, read_inputs
from ir2onnx.inputs.folders import INPUT_SUFFIXES, sample_files
from ir2onnx.inputs.reader import InputReader
from ir2onnx.progress import Progress
from ir2onnx.sessions.feeds import checked_feeds
from ir2onnx.sources.renaming import Renaming
from irsource.array_spool import ArraySpool
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError, located
from irsource.frontend import Port
from onnxgen.calibration.samples import LEAST_SAMPLES
from onnxgen.options import Calibrate

_SUFFIXES = {".npz", *INPUT_SUFFIXES}
_VARIETY_HINT = "give real inputs that are as varied as those the model will see; 32 are enough"
_FOLDER_HINT = (
    "give a folder with one .npz of named inputs for each sample or, "
    "for a model with one input, with .npy files, pictures or WAV files"
)


def read_samples(
    given: Calibrate,
    ports: Sequence[Port],
    renaming: Renaming,
    diagnostics: Diagnostics,
    progress: Progress,
) -> ArraySpool:
    """The samples in the model's types, with the defaults of the inputs that they leave out.

    They may have the names from before --rename. A repeated one is read once, or the model would
    be checked on a sample that it was fitted on.
    """
    if isinstance(given, Path):
        files = sample_files(given, _SUFFIXES, "calibration", _FOLDER_HINT, diagnostics)
        named, total = _from_files(files, ports, renaming, diagnostics), len(files)
    else:
        reader, total = InputReader(ports), len(given) if isinstance(given, Sized) else 0
        inputs = [port.name for port in ports]
        named = (
            (name, reader.read(renaming.accepting_old_names(sample, inputs), diagnostics))
            for name, sample in _numbered(given)
        )
    samples, seen, count = ArraySpool(), set(), 0
    for count, (name, arrays) in enumerate(named, 1):
        progress("reading samples", count - 1, total or None)
        with located(None, name):
            feeds = checked_feeds(ports, arrays)
            _check_finite(feeds)
        if (digest := _digest(feeds)) not in seen:
            seen.add(digest)
            samples.append(feeds)
    if len(samples) == 1 < count:
        diagnostics.warn(
            f"the {count} calibration samples are all the same, so other inputs may give far less "
            "accuracy than is reported",
            hint=_VARIETY_HINT,
        )
        samples.append(samples[0])
    if len(samples) < LEAST_SAMPLES:
        place = given if isinstance(given, Path) else "`calibrate`"
        raise SourceError(
            f"{place} holds {counted(len(samples), 'sample')}, which is too few: calibration "
            f"needs at least {LEAST_SAMPLES}, since it checks on samples that it has not fitted on",
            hint=_VARIETY_HINT,
        )
    return samples


def _digest(feeds: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(feeds.items()):
        digest.update(repr((name, array.shape)).encode())
        digest.update((array.astype(str) if array.dtype == object else array).tobytes())
    return digest.digest()


def _from_files(
    files: Sequence[Path], ports: Sequence[Port], renaming: Renaming, diagnostics: Diagnostics
) -> Iterator[tuple[str, Mapping[str, object]]]:
    """The warnings of one file stand for those of the others, which are mostly alike."""
    inputs = [port for port in ports if port.kind != "state"]
    required = [port for port in inputs if port.default_value is None] or inputs
    warnings = len(diagnostics.warnings)
    for path in files:
        heard = diagnostics if len(diagnostics.warnings) == warnings else Diagnostics()
        if path.suffix.lower() == ".npz":
            yield str(path), read_inputs(ports, path, {}, heard, renaming)
        elif len(required) == 1:
            yield str(path), {required[0].name: read_file(path, required[0], heard)}
        else:
            raise SourceError(
                f"{path} is one input, but the model takes {names_text(p.name for p in required)}",
                hint="save each sample with numpy.savez, as one .npz of named inputs",
            )


def _numbered(samples: Iterable[object]) -> Iterator[tuple[str, Mapping[str, object]]]:
    for index, sample in enumerate(samples):
        name = f"calibration sample {index}"
        if not isinstance(sample, Mapping):
            raise SourceError(
                f"{name} must be a mapping from input names to arrays, "
                f"but is of the type {type(sample).__name__}"
            )
        yield name, sample


def _check_finite(feeds: Mapping[str, Array]) -> None:
    """Minus infinity is allowed, since it is how masks hide a position."""
    for name, array in feeds.items():
        if array.dtype.kind == "f" and (bad := np.isnan(array) | np.isposinf(array)).any():
            place = tuple(map(int, np.argwhere(bad)[0]))
            found = "a NaN" if np.isnan(array[place]) else "an infinity"
            raise SourceError(
                f"`{name}` has {found} at {list(place)}", hint="mend this sample, or remove it"
            )
