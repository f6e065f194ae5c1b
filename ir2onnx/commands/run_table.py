"""Runs a model on each row of a CSV file, and saves outputs as one."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ir2onnx.formatting import counted
from ir2onnx.inputs.tables import Table
from ir2onnx.output_files import replacing
from ir2onnx.sessions.features import has_batch
from ir2onnx.sessions.feeds import port_named
from ir2onnx.sessions.runner import Runner
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Keys, Port

# From so many rows on, a model without a batch is slow enough to say so.
_MANY_ROWS = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def run_table(
    runner: Runner, path: Path, constants: Mapping[str, str], diagnostics: Diagnostics
) -> dict[str, Array]:
    """Each output for all rows, which lie along its first axis. States go from row to row."""
    ports = {port.name: port for port in runner.interface.inputs}
    for name in constants:
        port_named(ports, name)
    table = Table(path, runner.interface.inputs, constants, diagnostics)
    is_batched = not runner.states and all(map(_takes_rows, ports.values()))
    if not (is_batched or runner.states) and len(table) >= _MANY_ROWS:
        hint = "it is much faster if converted with --free batch"
        diagnostics.warn("the model takes one row at a time", hint=hint)

    def results() -> Iterator[dict[str, Array]]:
        for chunk in table.chunks():
            if is_batched:
                yield runner.run(chunk, diagnostics)
                continue
            for row in zip(*chunk.values(), strict=True):
                pairs = zip(chunk, row, strict=True)
                feeds = {name: x[None] if has_batch(ports[name]) else x for name, x in pairs}
                yield as_row(runner.run(feeds, diagnostics))

    outputs = joined(list(results()))
    for name, y in outputs.items():
        if y.dtype.kind == "f" and (rows := np.isnan(y).reshape(len(y), -1).any(axis=1)).any():
            diagnostics.warn(
                f"`{name}` is NaN in {counted(int(rows.sum()), 'row')}, first in row "
                f"{rows.argmax() + 1} below the header; a label for such a row means nothing",
                hint="fill in the empty cells there: only trees and imputers take missing values",
            )
    return outputs


def _takes_rows(port: Port) -> bool:
    """Whether the first axis is a batch. Along any other kind, rows may affect each other."""
    return has_batch(port) and any((a.axis, a.kind) == (0, "batch") for a in port.dynamic_axes)


def as_row(outputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: y if y.shape[:1] == (1,) else y[None] for name, y in outputs.items()}


def joined(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """The rows of all parts, for each output."""
    for name in parts[0]:
        if len({part[name].shape[1:] for part in parts}) > 1:
            raise SourceError(
                f"the shape of `{name}` differs from run to run, so the results make no table",
                hint="give a folder with a file for each run, and save the results with -o FOLDER",
            )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def save_table(path: Path, outputs: Mapping[str, Array], labels: Keys) -> None:
    """Write a column for each element of each output, and a row for each index of the first axis.

    Outputs that do not all have the same first axis make one row.
    """
    lengths = {y.shape[:1] for y in outputs.values()}
    (count,) = (len(lengths) == 1 and lengths.pop()) or (1,)
    header, columns = list[str](), list[list[object]]()
    for name, y in outputs.items():
        elements = y.reshape(count, -1 if count else math.prod(y.shape[1:])).T.tolist()
        keys = labels if len(labels) == len(elements) else range(len(elements))
        header += [name] if len(elements) == 1 else [f"{name}[{key}]" for key in keys]
        is_text = y.dtype.kind in "OU"
        columns += [list(map(_as_text, column)) if is_text else column for column in elements]
    text = io.StringIO()
    writer = csv.writer(text, dialect="excel-tab" if path.suffix.lower() == ".tsv" else "excel")
    writer.writerow(map(_as_text, header))
    writer.writerows(zip(*columns, strict=True))
    with replacing(path) as stream:  # Excel reads UTF-8 only after a byte order mark.
        stream.write(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _as_text(word: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{word}" if word.lstrip(" ").startswith(_FORMULA_STARTS) else word
