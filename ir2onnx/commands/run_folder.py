"""`ir2onnx run` where one input is a folder: a run and a line for each of its files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ir2onnx.commands.array_summary import describe_array, top_labels, values_text
from ir2onnx.commands.failures import BAD_INPUT
from ir2onnx.commands.output_names import make_folder
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.commands.run_table import as_row, joined, save_table
from ir2onnx.commands.save_picture import FORMATS, save_picture
from ir2onnx.error_handling import user_errors
from ir2onnx.formatting import counted, names_text, shape_text, table
from ir2onnx.inputs.files import is_numbers, read_inputs
from ir2onnx.inputs.folders import INPUT_SUFFIXES, sample_files
from ir2onnx.inputs.reader import InputReader
from ir2onnx.inputs.tables import SUFFIXES
from ir2onnx.options import as_path
from ir2onnx.output_files import check_output, save_npz
from ir2onnx.sessions.feeds import checked_feeds, port_named
from ir2onnx.sessions.runner import Runner
from irsource.arrays import Array
from irsource.errors import Diagnostic, Diagnostics, SourceError, printable


@dataclass(frozen=True)
class FolderInput:
    """The input `name` takes each file of `folder`. The others are the same in every run."""

    name: str
    folder: Path
    others: Mapping[str, Array]


def folder_input(
    runner: Runner, archive: Path | None, files: Mapping[str, str], diagnostics: Diagnostics
) -> FolderInput | None:
    """None if no input is a folder. `--inputs FOLDER` is for the one input that lacks a value."""
    ports = runner.interface.inputs
    words = {port.name for port in ports if port.keys or port.dtype.kind in "OU"}
    named = {name: text for name, text in files.items() if name not in words}
    paths = {name: as_path(text, name) for name, text in named.items() if not is_numbers(text)}
    folders = {name: path for name, path in paths.items() if path.is_dir()}
    if archive and archive.is_dir():
        needed = [p.name for p in ports if p.kind != "state" and p.default_value is None]
        lacking = [name for name in needed if name not in files]
        if len(lacking) != 1:
            raise SourceError(
                f"{archive} is a folder, and it is not clear which input its files are for",
                hint=f"write --input NAME={archive}; the inputs are {names_text(needed)}",
            )
        folders[lacking[0]], archive = archive, None
    if not folders:
        return None
    (name, folder), *more = folders.items()
    if more:
        raise SourceError(
            f"{names_text(folders)} are folders, but only one input can be",
            hint="give the others one file each",
        )
    port = port_named({port.name: port for port in ports}, name)
    rest = {other: text for other, text in files.items() if other != name}
    others = read_inputs(ports, archive, rest, diagnostics)
    # A fault of the other inputs is reported once, rather than for each file.
    checked_feeds([other for other in ports if other is not port], _without(others, name))
    return FolderInput(name, folder, _without(others, name))


def run_folder(
    reporter: Reporter, runner: Runner, given: FolderInput, output: Path | None, provider: str
) -> Outcome:
    diagnostics, folder = reporter.diagnostics, given.folder
    hint = "give a folder of pictures, WAV files or .npy files"
    files = sample_files(folder, INPUT_SUFFIXES, "input", hint, diagnostics)
    sheet = output if output and output.suffix.lower() in SUFFIXES else None
    rows: list[dict[str, Array]] = []
    if sheet:
        check_output(sheet, runner.files)
    elif output:
        _prepare(output, folder)
    reader = InputReader(runner.interface.inputs)
    results: list[dict[str, Any]] = []
    errors: list[Diagnostic] = []
    for done, file in enumerate(files):
        reporter.progress("running", done, len(files))
        result: dict[str, Any] = {"input": str(file), "outputs": [], "top": [], "file": None}
        try:
            with user_errors():
                runner.reset()
                feeds = reader.read({**given.others, given.name: file}, diagnostics)
                arrays = runner.step(feeds, diagnostics)
                if sheet:
                    rows.append(as_row({"input file": np.array([printable(str(file))]), **arrays}))
                elif output:
                    # Later files would repeat the warnings of the first.
                    heard = Diagnostics() if done else diagnostics
                    result["file"] = _save(output / file.relative_to(folder), arrays, runner, heard)
        except SourceError as error:
            first = error.diagnostics[0]
            named = first.message if str(file) in first.message else f"{file}: {first.message}"
            errors.append(Diagnostic("error", named, hint=first.hint))
            results.append(result | {"error": first.message})
        else:
            outputs = [describe_array(name, array) for name, array in arrays.items()]
            top = top_labels(runner.interface.labels, arrays)
            results.append(result | {"outputs": outputs, "top": top, "error": None})
    lines = table(map(_row, results), indent="")
    lines.append(f"ran {len(files) - len(errors)} of {counted(len(files), 'file')} on {provider}")
    if sheet and rows:
        save_table(sheet, joined(rows), runner.interface.labels)
        lines.append(f"wrote {sheet}")
    document = {"provider": provider, "file": output and str(output), "results": results}
    return Outcome(document, lines, BAD_INPUT if errors else 0, errors)


def _without(arrays: Mapping[str, Array], name: str) -> dict[str, Array]:
    return {other: array for other, array in arrays.items() if other != name}


def _prepare(output: Path, folder: Path) -> None:
    if output.resolve().is_relative_to(folder.resolve()):
        raise SourceError(
            f"the output {output} lies in the folder of inputs, so a later run would read it",
            hint="name a folder outside it",
        )
    hint = "each input's results go to a file of their own in that folder"
    make_folder(output, "-o", {".npz", *FORMATS}, hint)


def _save(
    place: Path, arrays: Mapping[str, Array], runner: Runner, diagnostics: Diagnostics
) -> str:
    """`cat.jpg` gives `cat.jpg.npz`, or `cat.jpg.png` if the model's only output is an image."""
    interface = runner.interface
    is_picture = list(interface.output_colors) == list(arrays)
    path = place.with_name(place.name + (".png" if is_picture else ".npz"))
    path.parent.mkdir(parents=True, exist_ok=True)
    check_output(path, runner.files)
    if is_picture:
        save_picture(path, arrays, interface, diagnostics)
    else:
        save_npz(path, arrays.items())
    return str(path)


def _row(result: Mapping[str, Any]) -> tuple[str, str]:
    if result["error"]:
        return result["input"], "ERROR"
    if result["top"]:
        return result["input"], f"{result['top'][0]['score']:.4f}  {result['top'][0]['label']}"
    outputs = (f"{o['name']} {shape_text(o['shape'])} {values_text(o)}" for o in result["outputs"])
    return result["input"], "; ".join(outputs)
